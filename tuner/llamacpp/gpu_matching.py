"""Which of the system's GPUs is which of llama.cpp's devices. Their orders and their names differ."""

import functools
from collections.abc import Mapping, Sequence

from tuner.hardware.gpu import Gpu
from tuner.hardware.machine import Machine
from tuner.hardware.names import model_numbers, plain, sounds_integrated, vendor_of
from tuner.llamacpp.placement import is_remote
from tuner.records.engine_info import Device

_SAME_SIZE, _LIKE_SIZE = 0.005, 0.15  # a back end may leave out what the driver keeps


def match_gpus(devices: Sequence[Device], gpus: Sequence[Gpu], pci: Mapping[str, str] | None = None) -> dict[str, Gpu]:
    """By the PCI address that llama.cpp logs when it loads; before that, by name, size and order."""
    local, by_address = [device for device in devices if not is_remote(device)], {gpu.pci: gpu for gpu in gpus}
    matched = {name: by_address[address] for name, address in (pci or {}).items() if address in by_address}
    pairs = [(likeness, device, gpu) for device in local for gpu in gpus if (likeness := _likeness(device, gpu))]
    for _, device, gpu in sorted(pairs, key=lambda pair: pair[0], reverse=True):
        if device.name not in matched and gpu not in matched.values():
            matched[device.name] = gpu
    return {device.name: matched[device.name] for device in local if device.name in matched}


def watched_gpus(devices: Sequence[Device], gpus: Sequence[Gpu]) -> dict[str, Gpu]:
    """Those whose free memory a trial measures."""
    return {name: gpu for name, gpu in match_gpus(devices, gpus).items() if gpu.tells_free}


def shares_ram(device: Device, machine: Machine) -> bool:
    """Whether its buffers come out of this machine's RAM, once they exceed `set_aside_mib`."""
    gpu = _gpu_of(device, machine.gpus)
    return gpu.unified if gpu else not is_remote(device) and sounds_integrated(device.description)


def set_aside_mib(device: Device, machine: Machine) -> float:
    """What the firmware keeps for a device that shares RAM. It is not in Machine.ram_mib, and can be most of it."""
    gpu = _gpu_of(device, machine.gpus)
    return gpu.set_aside_mib if gpu else 0.0


@functools.lru_cache(64)
def _gpu_of(device: Device, gpus: tuple[Gpu, ...]) -> Gpu | None:
    return match_gpus([device], gpus).get(device.name)


def _likeness(device: Device, gpu: Gpu) -> tuple[bool, ...] | None:
    """The signs that they are one, the strongest first. None if they cannot be."""
    theirs, ours = plain(device.description), plain(gpu.name)
    named = f" {ours} " in f" {theirs} "
    numbers = model_numbers(device.description), model_numbers(gpu.name)
    same_model = bool(numbers[0] & numbers[1])
    same_name = same_model and ours == theirs
    # Each back end counts unified memory in its own way, so there the size tells nothing.
    off = abs(device.total_mib / gpu.total_mib - 1) if gpu.total_mib and not gpu.unified else None
    vendor = vendor_of(gpu.name)
    may_be = vendor and vendor == vendor_of(device.description) and (same_model or not all(numbers))
    if not named and not (may_be and (off or 0) < _LIKE_SIZE):
        return None
    same_size, like_size = (off is not None and off < most for most in (_SAME_SIZE, _LIKE_SIZE))
    same_kind = gpu.unified == sounds_integrated(device.description)
    # "AMD Radeon Graphics" is any GPU that a driver's list lacks, so a name without a number ranks below the size.
    return same_name, same_model, same_size and not same_name, named, same_kind, like_size
