"""Checks on llama.cpp's memory: what ran out or spilled. And a finding on where the memory goes."""

from tuner.core.log_text import LogText, parse_decimal
from tuner.core.units import MIB, size_text
from tuner.features.explain import ollama_log
from tuner.features.explain.findings import Chart, Finding, Series
from tuner.features.explain.starts import Evidence, Fact, Start, has_loaded
from tuner.llamacpp.log.failures import Allocation, FitObstacle, OutOfMemory
from tuner.records.trials import HOST, Buffers

_ALLOCATION_NAMES: dict[Allocation, str] = {
    "compute": "the compute buffer",
    "cache": "the cache",
    "weights": "the weights",
}
_FIT_REASONS: dict[FitObstacle, str] = {
    "ngl": "-ngl was set",
    "tensor_overrides": "-ot, --cpu-moe or --n-cpu-moe was set",
    "tensor_split": "-ts was set",
    "split_mode": "it cannot work with this --split-mode",
    "ram": "the model does not fit the RAM even with a smaller context",
}
_PLACEMENT_FLAGS: tuple[FitObstacle, ...] = ("ngl", "tensor_overrides", "tensor_split")
_METAL_DEVICES = ("Metal", "MTL")
_NEARLY_ALL = 0.9  # of Metal's working set, since other programs use it too
_SPILL_MARGIN_MIB = 256  # the free memory that Windows reports is only an estimate
_CONTEXT_STEP = 1024
_LEAST_USEFUL_CONTEXT = 2048
_KILLED_FOR_RAM = (
    "killed by the OOM killer",
    "ut of memory: Kill(?:ed)? process",
    "oom-kill",
    r'OOMKilled(?!"?:? ?false)',
    "systemd-oomd killed",
)
_KILLED = (
    r"Killed(?:\n|$| \S{0,200}llama)",
    "zsh: killed",
    "status=9/KILL",
    r"[Ee]xit(?:ed with|ed)? ?(?:[Cc]ode|status)?:? \(?137\b",
)
_STOPPED_ON_PURPOSE = ("cleaning up before exit", "Stopping", "Gracefully stopping", "timed out", "Received second")


def out_of_memory(start: Start) -> Evidence | None:
    log = start.llama
    failure = log.out_of_memory
    if not failure or not (log.is_from_llama_cpp or start.program.name != "llama.cpp"):
        return None
    before, _, after = start.log.text.partition(failure.line)
    during_request = failure.during_request or has_loaded(before)
    has_recovered = not during_request and has_loaded(after)
    device = failure.device or "the GPU"
    refused_mib = failure.refused_mib
    free_mib = log.free_mib.get(device)
    held_mib = log.buffers.get(device, Buffers()).total_mib
    short_mib = None
    if refused_mib and free_mib and held_mib + refused_mib > free_mib:
        short_mib = held_mib + refused_mib - free_mib

    chart = None
    if refused_mib:
        series = _buffer_series([log.buffers.get(device, Buffers())])
        series.append(Series("Refused", "measured", [refused_mib / 1024], is_lacking=True))
        limit = ("Free", free_mib / 1024) if free_mib else None
        chart = Chart("bars", "Memory when it ran out", "GiB", [device], series, limit=limit)
    return Evidence(
        start.line_with_text(failure.line),
        measured={"refused_mib": refused_mib, "free_mib": free_mib, "held_mib": held_mib or None},
        calculated={"short_by_at_least_mib": short_mib},
        words={
            "what_happened": _what_ran_out(failure, device, during_request),
            "during_request": during_request,
            "has_recovered": has_recovered,
            "is_ram": device == HOST,
            "may_be_uneven": failure.allocation == "weights" and not log.free_mib and device[-1] in "123456789",
            **_allocation_words(failure),
        },
        chart=chart,
        is_over=has_recovered,
    )


def refused_buffer(start: Start) -> Evidence:
    """Says what the buffer was for that a driver found too large."""
    failure = start.llama.out_of_memory
    if not failure:
        return Evidence("")
    figures = {"refused_mib": failure.refused_mib, "free_mib": start.llama.free_mib.get(failure.device or "")}
    return Evidence("", measured=figures, words=_allocation_words(failure), is_over=failure.has_recovered)


def _allocation_words(failure: OutOfMemory) -> dict[str, Fact]:
    if not failure.allocation:
        return {}
    return {"allocation": _ALLOCATION_NAMES[failure.allocation], f"is_{failure.allocation}": True}


def _what_ran_out(failure: OutOfMemory, device: str, during_request: bool) -> str:
    if device == HOST:
        opening = "The machine ran out of RAM"
    else:
        opening = f"{device[0].upper()}{device[1:]} ran out of memory"
    if failure.allocation:
        return f"{opening} while making room for {_ALLOCATION_NAMES[failure.allocation]}."
    if during_request:
        return f"{opening} during a request."
    return f"{opening}."


def vram_spill(start: Start) -> Evidence | None:
    """Finds buffers that were granted although they exceed the GPU's free memory."""
    log = start.llama
    if log.out_of_memory or start.log.has("uma: 1"):  # an integrated GPU has nothing but system memory
        return None
    free = _free_by_gpu(start)
    excess = {
        device: sizes.total_mib - free[device]
        for device, sizes in start.gpu_buffers.items()
        if free.get(device) and not device.startswith(_METAL_DEVICES)
    }
    if not excess:
        return _spill_foreseen_by_fit(start)
    device = max(excess, key=lambda name: excess[name])
    if excess[device] <= _SPILL_MARGIN_MIB:
        return None

    sizes = start.buffers[device]
    fitting_tokens = None
    if sizes.cache_mib and (context := start.setting("ctx")):
        kept_share = 1 - (excess[device] + _SPILL_MARGIN_MIB) / sizes.cache_mib
        tokens = int(context * kept_share) // _CONTEXT_STEP * _CONTEXT_STEP
        fitting_tokens = tokens if tokens >= _LEAST_USEFUL_CONTEXT else None
    return Evidence(
        start.line_with(rf"using device {device}\b", rf"- {device} ?:", rf"{device} model buffer", "available="),
        measured={"free_mib": free[device], "generation_speed_tokens_per_s": _generation_speed(start)},
        calculated={"needed_mib": sizes.total_mib, "spilled_mib": excess[device]},
        predicted={"fitting_context_tokens": fitting_tokens},
        words={"device": device},
        chart=Chart("bars", "Memory", "GiB", [device], _buffer_series([sizes]), limit=("Free", free[device] / 1024)),
    )


def _free_by_gpu(start: Start) -> dict[str, float]:
    """Returns each GPU's free memory, or else its whole memory, which is at least as much."""
    whole = start.log.find_all(r"Device <int>: [^\n]{1,200}VRAM: <int> MiB")
    free: dict[str, float] = {f"{name}{match[1]}": int(match[2]) for match in whole for name in ("CUDA", "ROCm")}
    ollama_free_mib = ollama_log.read_placement(start.log).free_mib if start.program.name == "ollama" else None
    if ollama_free_mib and len(start.gpu_buffers) == 1:
        free |= dict.fromkeys(start.gpu_buffers, ollama_free_mib)
    return free | start.llama.free_mib


def _spill_foreseen_by_fit(start: Start) -> Evidence | None:
    """A log without buffer sizes may still have the total that --fit expected."""
    fit = start.llama.fit_failure
    if not (fit and fit.needed_mib and fit.free_mib and has_loaded(start.log.text)):
        return None
    if fit.needed_mib - fit.free_mib <= _SPILL_MARGIN_MIB or start.log.has(*_METAL_DEVICES):
        return None
    return Evidence(
        start.line_with("projected to use"),
        measured={"free_mib": fit.free_mib, "generation_speed_tokens_per_s": _generation_speed(start)},
        predicted={"needed_mib": fit.needed_mib, "spilled_mib": fit.needed_mib - fit.free_mib},
        words={"device": "the GPU"},
    )


def _generation_speed(start: Start) -> float | None:
    seconds = sum(request.generation_seconds for request in start.llama.requests)
    return sum(request.generated_tokens for request in start.llama.requests) / seconds if seconds else None


def metal_working_set(start: Start) -> Evidence | None:
    log = start.log
    warning = start.line_with(
        "greater than the recommended max working set size",
        "kIOGPUCommandBufferCallbackErrorOutOfMemory",
        r"Insufficient Memory \(0",
    )
    failure = start.line_with(r"command buffer \d{1,3} failed with status 5")
    if not (warning or failure):
        return None

    # Metal's own tally has both what is allocated so far and the limit.
    tallies = [
        (parse_decimal(match[1]), parse_decimal(match[2])) for match in log.find_all(r"MiB, \( ?<number> / <number>\)")
    ]
    tallied_mib, limit_mib = max(tallies, default=(0, 0))
    needed_mib = max(tallied_mib, sum(sizes.total_mib for sizes in start.gpu_buffers.values()))
    limit_mb = log.number("recommendedMaxWorkingSetSize = <number> MB") or 0
    limit_mib = limit_mib or limit_mb * 1e6 / MIB or max(start.llama.free_mib.values(), default=0)
    is_tight = needed_mib > _NEARLY_ALL * limit_mib
    if not warning and (log.has("kIOGPUCommandBufferCallbackError") or (needed_mib and not is_tight)):
        return None  # status 5 is any error
    return Evidence(
        warning or failure,
        measured={"limit_mib": limit_mib or None},
        calculated={"needed_mib": needed_mib if needed_mib and is_tight else None},
        words={"has_failed": bool(failure)},
    )


def killed(start: Start) -> Evidence | None:
    """Finds a server that the system killed, and what had grown in its RAM."""
    log = start.log
    quote = certain = start.line_with(*_KILLED_FOR_RAM)
    if not certain and not log.has(*_STOPPED_ON_PURPOSE):
        # Ollama itself kills the runner of each model that it unloads.
        by_signal = "terminated: signal: killed" if start.program.name == "ollama" else "signal: killed"
        quote = start.line_with(*_KILLED, by_signal)
    if not quote:
        return None

    cache_sizes = [parse_decimal(match[1]) for match in log.find_all(r"cache state: \d{1,9} prompts, <number> MiB")]
    checkpoints = log.find_all(r"created context checkpoint <int> of [^\n]{1,120}?size = <number> MiB")
    checkpoint_sizes = [int(match[1]) * parse_decimal(match[2]) for match in checkpoints]
    return Evidence(
        quote,
        measured={"prompt_cache_mib": max(cache_sizes, default=0) or None, "peak_mib": _peak_mib(log)},
        calculated={"checkpoints_mib": max(checkpoint_sizes, default=None)},
        words={"is_certain": bool(certain), "was_serving": bool(cache_sizes) or has_loaded(log.text)},
    )


def _peak_mib(log: LogText) -> float | None:
    if peak := log.find("time, (?:[^,\n]{1,60}, )?<number>([MG]) memory peak"):
        return parse_decimal(peak[1]) * (1024 if peak[2] == "G" else 1)
    resident_kib = log.integer("anon-rss:<int>kB")
    return resident_kib / 1024 if resident_kib else None


def fit_gave_up(start: Start) -> Evidence | None:
    failure = start.llama.fit_failure
    if not failure:
        return None
    needed_mib, free_mib = failure.needed_mib, failure.free_mib
    short_mib = chart = None
    if needed_mib and free_mib and needed_mib > free_mib:
        short_mib = needed_mib - free_mib
        series = [Series("Needed", "predicted", [needed_mib / 1024])]
        chart = Chart("bars", "What --fit expected", "GiB", ["As started"], series, limit=("Free", free_mib / 1024))
    has_own_flags = start.program.name == "llama.cpp"
    return Evidence(
        start.line_with("failed to fit params"),
        measured={"free_mib": free_mib},
        predicted={"needed_mib": needed_mib, "short_by_mib": short_mib},
        words={
            "because": f" because {_FIT_REASONS[failure.obstacle]}" if failure.obstacle and has_own_flags else "",
            "has_several_gpus": bool(needed_mib) and len(start.llama.free_mib) > 1,
            "is_placed_by_hand": failure.obstacle in _PLACEMENT_FLAGS,
        },
        chart=chart,
    )


def memory_use(start: Start) -> Finding | None:
    log = start.llama
    used = {device: sizes for device, sizes in start.buffers.items() if sizes.total_mib}
    if not used:
        return None
    places = []
    figures = {}
    for device, sizes in used.items():
        place = "of RAM" if device == HOST else f"on {device}"
        places.append(f"{size_text(sizes.total_mib)} {place}")
        figures[f"{device}_weights_mib"] = sizes.weights_mib or None
        figures[f"{device}_cache_mib"] = sizes.cache_mib or None
        figures[f"{device}_compute_mib"] = sizes.compute_mib or None

    text = f"Weights, cache and compute buffers take {', '.join(places)}."
    if log.offloaded_layers and log.gpu_weights_mib:
        on_gpu, layers = log.offloaded_layers
        if on_gpu < layers:
            text += f" Only {on_gpu} of {layers} layers are on the GPU; the rest slow generation."
    return Finding(
        "memory",
        "Where the memory goes",
        text,
        measured=figures,
        calculated={"total_mib": sum(sizes.total_mib for sizes in used.values())},
        chart=Chart("bars", "Memory", "GiB", list(start.buffers), _buffer_series(list(start.buffers.values()))),
    )


def _buffer_series(devices: list[Buffers]) -> list[Series]:
    """Returns a series in GiB for each kind of buffer that any of the devices has."""
    gib_by_kind = {
        "Weights": [sizes.weights_mib / 1024 for sizes in devices],
        "Cache": [sizes.cache_mib / 1024 for sizes in devices],
        "Compute": [sizes.compute_mib / 1024 for sizes in devices],
    }
    return [Series(kind, "measured", values) for kind, values in gib_by_kind.items() if any(values)]
