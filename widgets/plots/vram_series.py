"""Which GPUs the VRAM graph draws, and what it must say about them."""

from tuner.hardware.names import short
from tuner.llamacpp.gpu_matching import match_gpus
from widgets.plots.strip import Series
from widgets.plots.traces import Traces, gib


def readable_gpus(traces: Traces) -> list[int]:
    """Places in Machine.gpus. A GPU drops out if it was sampled and gave nothing, and returns with a reading."""
    gpus = zip(traces.session.setup.machine.gpus, traces.vram, strict=True)
    return [
        place
        for place, (gpu, trace) in enumerate(gpus)
        if (gpu.total_mib or not gpu.tells_free) and (trace.peak is not None or not trace.times)
    ]


def vram_series(traces: Traces) -> tuple[list[Series], list[str]]:
    """The curves, and sentences on what they leave out. An integrated GPU that the engine leaves idle has neither."""
    setup = traces.session.setup
    matched = match_gpus(setup.engine.devices, setup.machine.gpus)
    unread = dict(zip(setup.engine.devices, setup.reserve_mib, strict=True))
    series, notes = [], []
    for place in readable_gpus(traces):
        gpu = setup.machine.gpus[place]
        device = next((device for device in unread if matched.get(device.name) == gpu), None)
        if gpu.unified and not device:
            continue
        reserve = unread.pop(device) if device else None
        name = short(device.description if device and not gpu.total_mib else gpu.name)
        total = gpu.total_mib or (device.total_mib if device else None)
        limit = total - reserve if total and reserve is not None and gpu.tells_free else None
        series.append(Series(name, traces.vram[place], gib(total), gib(limit)))
        if gpu.unified:
            notes.append(f"{name} shares the RAM.")
        elif not gpu.total_mib:
            notes.append(f"{name}: your programs only.")
    if unread:
        notes.append(f"The VRAM of {', '.join(device.description for device in unread)} cannot be read.")
    return series, notes
