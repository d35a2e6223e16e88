"""Sharing layers among devices. Each takes one unbroken run of them, and they differ in size."""

import bisect
import itertools
from collections.abc import Sequence

from tuner.llamacpp.placement import NO_DEVICES, is_remote
from tuner.records.engine_info import Device


def kind_of(device: Device) -> tuple[str, float]:
    """Equal for devices that should be equally fast."""
    return "remote" if is_remote(device) else device.description, 0 if is_remote(device) else device.total_mib


def line_ups(devices: Sequence[Device]) -> list[str]:
    """The values of -dev worth trying. Which kind of GPU is the fastest is not known, so each gets to lead."""
    local = sorted((device for device in devices if not is_remote(device)), key=lambda device: -device.total_mib)
    remote = [device for device in devices if is_remote(device)]
    found = [] if local else [remote, []]
    for kind in dict.fromkeys(map(kind_of, local)):
        alike = [device for device in local if kind_of(device) == kind]
        led = alike + [device for device in local if device not in alike]
        # Remote devices come first, as in llama.cpp, so that the logits need not cross the network.
        found += [remote + led, led, alike, [max(alike, key=lambda device: device.free_mib)]]
    return list(dict.fromkeys(",".join(device.name for device in each) or NO_DEVICES for each in found))


def share_layers(sizes: Sequence[float], devices: Sequence[Device], rooms: Sequence[float]) -> list[int]:
    """How many layers each device takes. What fits nowhere goes to the last, or to the last remote one."""
    remotes = sum(1 for _ in itertools.takewhile(is_remote, devices))
    if 0 < remotes < len(devices):
        near = sum(_filled(sizes[::-1], rooms[remotes:][::-1]))
        cut = len(sizes) - near
        far = share_layers(sizes[:cut], devices[:remotes], rooms[:remotes])
        return far + share_layers(sizes[cut:], devices[remotes:], rooms[remotes:])
    spare = 0
    if len(set(map(kind_of, devices))) == 1:  # filling one gains nothing, so leave each the same room
        spare = bisect.bisect_left(
            range(1, int(max(rooms))), True, key=lambda mib: sum(_filled(sizes, [r - mib for r in rooms])) < len(sizes)
        )
    *first, _ = _filled(sizes, [room - spare for room in rooms])
    return [*first, len(sizes) - sum(first)]


def _filled(sizes: Sequence[float], rooms: Sequence[float]) -> list[int]:
    ends, start, counts = [0.0, *itertools.accumulate(sizes)], 0, []
    for room in rooms:
        end = max(start, bisect.bisect_right(ends, ends[start] + room) - 1)
        counts.append(end - start)
        start = end
    return counts
