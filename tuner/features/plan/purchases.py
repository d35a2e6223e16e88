"""What more memory, or faster memory, would and would not do."""

import math
from dataclasses import replace

from tuner.core.estimate import Estimate
from tuner.core.units import size_text
from tuner.features.plan.assumptions import Kind
from tuner.features.plan.figures import Purchase
from tuner.features.plan.rounding import rate_text, rough_text
from tuner.features.plan.situation import Situation
from tuner.features.plan.sizing import Layout, Sizer
from tuner.features.plan.speed import Speedometer
from tuner.features.plan.what_if import WhatIf
from tuner.records.setup import Survey
from tuner.records.trials import HOST

_WORTH_SAVING = 0.05  # of all that is needed
_LARGEST_CARD_GIB = 1000
_WORTH_BUYING = 1.05
FASTER_PARTS: dict[Kind, tuple[str, str]] = {
    "vram": ("vram_bandwidth", "VRAM with twice the bandwidth"),
    "ram": ("ram_bandwidth", "RAM with twice the bandwidth"),
    "gpu": ("gpu_arithmetic", "A GPU that computes twice as fast"),
    "cores": ("cores", "A CPU with twice the physical cores"),
    "bus": ("bus", "A PCIe link of twice the speed"),
}


def purchases(situation: Situation, sizer: Sizer, speedometer: Speedometer | None) -> list[Purchase]:
    layout = sizer.lay_out()

    def rate(of: Layout, faster: Kind | None = None) -> Estimate | None:
        return speedometer.rate(of.setup, of.config, "tg", faster)[0] if speedometer else None

    now = rate(layout)
    found = [*_for_own_flags(sizer, layout), _more_ram(situation, layout, now)]
    if layout.in_ram_mib and (whole := all_on_gpu(sizer)):
        found.append(_more_vram(layout, whole, rate(whole)))
    if now:
        doubled = {kind: rate(layout, kind) or now for kind in FASTER_PARTS}
        kind = max(doubled, key=lambda kind: doubled[kind].value)
        (name, part), gain = FASTER_PARTS[kind], doubled[kind].value / now.value
        text = f"{part} is predicted to make generation {gain:.1f} times as fast: {rate_text(doubled[kind])}."
        found += [Purchase(name, text, tg=doubled[kind])] * (gain >= _WORTH_BUYING)
    return [*found, *_smaller_cache(sizer, layout)]


def all_on_gpu(sizer: Sizer) -> Layout | None:
    """On the cards that are there, or else on one just large enough. None if the user's flags keep a part in RAM."""
    if not sizer.setup.engine.devices:
        needed = sizer.lay_out().total(lambda use: use.needed_mib)
        card = WhatIf(vram_gib=(min(_LARGEST_CARD_GIB, math.ceil(needed / 1024) + 2),))
        setup = sizer.setup
        found = card.applied_to(Survey(setup.machine, setup.engine))
        fixed = replace(setup.fixed, pinned=replace(setup.fixed.pinned, devices=None))
        sizer = sizer.changed(machine=found.machine, engine=found.engine, reserve_mib=(1024,), fixed=fixed)
    whole = sizer.unfixed().lay_out(on_gpu=True)
    return None if whole.in_ram_mib else whole


def _for_own_flags(sizer: Sizer, layout: Layout) -> list[Purchase]:
    missing = sum(use.missing_mib for use in layout.gpus.values())
    if not (sizer.is_fixed and missing):
        return []
    text = f"These flags need {size_text(max(1, missing))} more VRAM."
    if (placed := sizer.unfixed().lay_out()).fits:
        text += f" With {placed.config.placement().describe()} instead, it fits as it is."
    return [Purchase("vram_for_flags", text, missing)]


def _more_ram(situation: Situation, layout: Layout, now: Estimate | None) -> Purchase:
    host, real = layout.devices[HOST], situation.found.machine
    stays = f"generation stays at about {rough_text(now.value)} tokens/s for each user, since " if now else ""
    why = f"{stays}the size of RAM does not set the speed"
    if host.missing_mib:
        text = f"{size_text(max(1, host.missing_mib))} more RAM would make it fit, but not make it faster: {why}."
        if host.host_caches_mib:
            text += f" The host caches would take up to {size_text(host.host_caches_mib)} more, unless limited."
        if not situation.what_if.ram_gib and host.others_mib > 2 * host.missing_mib:
            text += f" Other programs hold {size_text(host.others_mib)}, so closing some may do instead."
        return Purchase("ram", text, host.missing_mib, now)
    if host.needed_mib > real.ram_available_mib:
        lacks = size_text(max(1, host.needed_mib - real.ram_available_mib))
        text = f"This machine has {lacks} too little RAM. The larger RAM makes it fit, but not faster: {why}."
        return Purchase("ram", text, 0, now)
    reason = "all that belongs there fits already" if layout.in_ram_mib else "the model does not run from it"
    return Purchase("ram", f"More RAM would not make it faster: {reason}.", 0, now)


def _more_vram(layout: Layout, whole: Layout, rate: Estimate | None) -> Purchase:
    gpus = whole.gpus.values()
    total = sum(use.others_mib + use.needed_mib + use.reserve_mib for use in gpus)
    more = total - sum(use.total_mib for use in gpus) * bool(layout.setup.engine.devices)
    if not layout.setup.engine.devices:
        text = f"A GPU with {size_text(total)} of VRAM would hold everything"
    elif whole.fits:
        text, more = "The VRAM that is there would hold everything, with other flags", 0
    else:
        more = more if more > 0 else sum(use.missing_mib for use in gpus)  # layers cannot be cut
        text = f"{size_text(max(1, more))} more VRAM would hold everything on the GPU"
    speed = f", and is predicted to give each user {rate_text(rate)}" if rate else ""
    return Purchase("vram", f"{text}{speed}.", more, rate)


def _smaller_cache(sizer: Sizer, layout: Layout) -> list[Purchase]:
    config, cache = layout.config, layout.total(lambda use: use.buffers.cache_mib)
    is_short = not layout.fits or (layout.gpus and layout.in_ram_mib)
    if not is_short or config.flash_attn == "off":
        return []
    smaller = sizer.with_knobs(cache_type_k="q8_0", cache_type_v="q8_0").lay_out()
    saved = cache - smaller.total(lambda use: use.buffers.cache_mib)
    if saved < _WORTH_SAVING * layout.total(lambda use: use.needed_mib):
        return []
    enough = ", which makes it fit" if smaller.fits and not layout.fits else ""
    enough = ", which keeps everything on the GPU" if smaller.fits and not smaller.in_ram_mib else enough
    text = f"At no cost, -ctk q8_0 -ctv q8_0 saves {size_text(saved)}{enough}. It can lower the quality of answers."
    return [Purchase("cache_type", text)]
