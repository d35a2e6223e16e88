"""A plan's findings as sentences."""

from tuner.core.units import counted, size_text
from tuner.core.workload import MAX_USERS
from tuner.features.plan.assumptions import bandwidths
from tuner.features.plan.figures import Limits, Speed
from tuner.features.plan.rounding import rate_text
from tuner.features.plan.sizing import Layout
from tuner.features.plan.speed import Speedometer
from tuner.features.plan.what_if import WhatIf
from tuner.records.trials import HOST


def verdict(layout: Layout) -> str:
    workload, gpus = layout.setup.workload, layout.gpus
    need = (
        f"{counted(workload.users, 'user')} at {workload.ctx:,} tokens need{'s' * (workload.users == 1)} "
        f"{size_text(layout.total(lambda use: use.needed_mib))}"
    )
    if not layout.fits:
        lacking = [
            f"{size_text(max(1, use.missing_mib))} of {'RAM' if name == HOST else f'VRAM on {name}'}"
            for name, use in layout.devices.items()
            if use.missing_mib
        ]
        return f"Does not fit: {need}, and {' and '.join(lacking)} {'is' if len(lacking) == 1 else 'are'} missing."
    cards = "GPU" if len(gpus) == 1 else "GPUs"
    if not any(use.buffers.weights_mib for use in gpus.values()):
        return f"Fits in RAM: {need}."
    if not layout.in_ram_mib:
        return f"Fits entirely on the {cards}: {need}."
    return f"Fits, with {size_text(layout.in_ram_mib)} in RAM and the rest on the {cards}: {need}."


def capacity(layout: Layout, limits: Limits, on_gpu: Limits | None, is_fixed: bool) -> str:
    workload, trained = layout.setup.workload, layout.setup.model.trained_context

    def users(count: int) -> str:
        return "no user at all" if not count else counted(count, "user") + " (llama.cpp's limit)" * (count == MAX_USERS)

    def tokens(count: int) -> str:
        return "no context at all" if not count else f"{count:,} tokens" + " (the model's limit)" * (count == trained)

    def part(most: int, most_on_gpu: int | None) -> str:
        if not most or most_on_gpu is None:
            return ""
        if most_on_gpu in (0, most):
            return ", entirely on the GPU" if most_on_gpu else ", though never entirely on the GPU"
        return f", or {most_on_gpu:,} entirely on the GPU"

    return (
        f"{'With these flags, at' if is_fixed else 'At'} {workload.ctx:,} tokens there is room for "
        f"{users(limits.users)}{part(limits.users, on_gpu.users if on_gpu else None)}. "
        f"For {counted(workload.users, 'user')} there is room for "
        f"{tokens(limits.ctx)}{part(limits.ctx, on_gpu.ctx if on_gpu else None)}."
    )


def speed_text(layout: Layout, speed: Speed) -> str:
    workload = layout.setup.workload
    users = workload.users
    who = f"each of {users} users, all at once," if users > 1 else "one user"
    return (
        f"Predicted{'' if layout.fits else ', once it fits'}: {who} gets {rate_text(speed.tg)} of generation, "
        f"and {rate_text(speed.pp)} of prompt, on requests of up to {workload.requests[-1].length:,} tokens. "
        f"With {'every' if users > 1 else 'the'} context full, generation gives {rate_text(speed.tg_when_full)}."
    )


def basis(layout: Layout, speedometer: Speedometer, what_if: WhatIf, sessions: tuple[str, ...]) -> str:
    """Where the predictions come from."""
    if sessions:
        own = any(source.same_model for source in speedometer.sources)
        exchanged = what_if.vram_gib is not None or what_if.cores or what_if.ram_bandwidth or what_if.vram_bandwidth
        return (
            f"Calibrated by saved session{'s' * (len(sessions) > 1)} {', '.join(sessions)}"
            f"{'' if own else ' of another model'}{', for the parts that stay the same' if exchanged else ''}."
        )
    vram, ram = bandwidths(layout.setup, what_if)
    memories = [("VRAM", vram, what_if.vram_bandwidth)] * bool(layout.gpus)
    memories += [("RAM", ram, what_if.ram_bandwidth)] * bool(layout.in_ram_mib)
    parts = [f"{name} at {'' if given else 'a guessed '}{gbs:,.0f} GB/s" for name, gbs, given in memories]
    parts += [f"{layout.setup.machine.cpu.cores} CPU cores"] * bool(layout.in_ram_mib)
    rates = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    remedies = ["give the real bandwidth"] * (not all(given for *_, given in memories))
    remedies += ["tune this model here"] * (what_if == WhatIf())
    remedy = f" To narrow the ranges, {' or '.join(remedies)}." if remedies else ""
    return f"No saved session tells of this, so it assumes {rates}.{remedy}"
