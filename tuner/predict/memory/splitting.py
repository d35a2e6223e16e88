"""Sharing layers among devices. Each device takes one unbroken run of layers, and the layers differ in size."""

import bisect
import itertools
from collections.abc import Sequence

from tuner.llamacpp.placement import NO_DEVICES, is_remote
from tuner.records.engine_info import Device


def kind_of(device: Device) -> tuple[str, float]:
    """Return a key that is equal for devices that should be equally fast."""
    if is_remote(device):
        return "remote", 0
    return device.description, device.total_mib


def line_ups(devices: Sequence[Device]) -> list[str]:
    """Return the values of -dev worth trying. Which kind of GPU is the fastest is not known, so each gets to lead."""
    remote = [device for device in devices if is_remote(device)]
    local = [device for device in devices if not is_remote(device)]
    local.sort(key=lambda device: device.total_mib, reverse=True)
    found = [] if local else [remote, []]
    for kind in dict.fromkeys(kind_of(device) for device in local):
        leaders = [device for device in local if kind_of(device) == kind]
        all_local = leaders + [device for device in local if device not in leaders]
        roomiest_leader = max(leaders, key=lambda device: device.free_mib)
        # Remote devices come first, as in llama.cpp, so that the logits need not cross the network.
        found += [remote + all_local, all_local, leaders, [roomiest_leader]]
    values = [",".join(device.name for device in line_up) or NO_DEVICES for line_up in found]
    return list(dict.fromkeys(values))


def share_layers(sizes: Sequence[float], devices: Sequence[Device], rooms: Sequence[float]) -> list[int]:
    """Return how many layers each device takes, given the layers' sizes and the devices' rooms in MiB.

    What fits nowhere goes to the last device, or to the last remote one.
    """
    remotes = len(list(itertools.takewhile(is_remote, devices)))
    if 0 < remotes < len(devices):
        # The local GPUs are faster, so they take all that they can. They hold the last layers, so count backwards.
        local_layers = sum(_fill_in_order(sizes[::-1], rooms[remotes:][::-1]))
        cut = len(sizes) - local_layers
        on_remote = share_layers(sizes[:cut], devices[:remotes], rooms[:remotes])
        on_local = share_layers(sizes[cut:], devices[remotes:], rooms[remotes:])
        return on_remote + on_local
    if len({kind_of(device) for device in devices}) == 1:  # filling one gains nothing, so leave each the same room
        spare = _most_to_spare(sizes, rooms)
        rooms = [room - spare for room in rooms]
    all_but_last = _fill_in_order(sizes, rooms)[:-1]
    return [*all_but_last, len(sizes) - sum(all_but_last)]


def _most_to_spare(sizes: Sequence[float], rooms: Sequence[float]) -> int:
    """Return the most MiB that every device can leave free while all the layers still fit."""

    def is_too_much(spare: int) -> bool:
        return sum(_fill_in_order(sizes, [room - spare for room in rooms])) < len(sizes)

    return bisect.bisect_left(range(1, int(max(rooms))), True, key=is_too_much)


def _fill_in_order(sizes: Sequence[float], rooms: Sequence[float]) -> list[int]:
    """Return how many layers each room holds, if each takes as many of the next layers as it can."""
    offsets = [0.0, *itertools.accumulate(sizes)]
    counts = []
    start = 0
    for room in rooms:
        end = max(start, bisect.bisect_right(offsets, offsets[start] + room) - 1)
        counts.append(end - start)
        start = end
    return counts
