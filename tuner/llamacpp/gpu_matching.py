"""Works out which of the system's GPUs is which of llama.cpp's devices. Their orders and their names differ."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tuner.hardware.gpu import Gpu
from tuner.hardware.machine import Machine
from tuner.hardware.names import model_numbers, plain, sounds_integrated, vendor_of
from tuner.llamacpp.placement import is_remote
from tuner.records.engine_info import Device

# These are relative differences in total memory. A back end may leave out what the driver keeps for itself.
_SAME_SIZE = 0.005
_SIMILAR_SIZE = 0.15


class _Evidence(NamedTuple):
    """The signs that a device is a certain GPU. The strongest comes first, so better evidence compares as greater."""

    same_name: bool
    same_model: bool
    same_size: bool  # it is not counted where the names are the same, so that equal cards stay in their order
    holds_name: bool  # "AMD Radeon Graphics" is any GPU that a driver's list lacks, so this ranks below the size
    same_kind: bool  # both are integrated, or neither is
    similar_size: bool


def match_gpus(devices: Sequence[Device], gpus: Sequence[Gpu], pci: Mapping[str, str] | None = None) -> dict[str, Gpu]:
    """Returns the GPU of each local device that has one, by the device's name.

    `pci` has the addresses that llama.cpp logged in a load. For a device with no address, name, size and order decide.
    """
    local = [device for device in devices if not is_remote(device)]
    matched = {}
    candidates = []
    for device in local:
        address = (pci or {}).get(device.name, device.pci)
        for gpu in gpus:
            if _is_a_slice(device, gpu):
                continue
            if address and address == gpu.pci:
                matched[device.name] = gpu
            if evidence := _evidence(device, gpu):
                candidates.append((evidence, device, gpu))
    for _, device, gpu in sorted(candidates, key=lambda candidate: candidate[0], reverse=True):
        if device.name not in matched and gpu not in matched.values():
            matched[device.name] = gpu
    return {device.name: matched[device.name] for device in local if device.name in matched}


def possible_gpus(device: Device, devices: Sequence[Device], gpus: Sequence[Gpu]) -> list[Gpu]:
    """Returns the GPU of one of the devices, together with its twins if no address tells them apart."""
    likeliest = match_gpus(devices, gpus).get(device.name)
    if not likeliest:
        return []
    if device.pci and device.pci == likeliest.pci:
        return [likeliest]
    return [gpu for gpu in gpus if (gpu.name, gpu.total_mib) == (likeliest.name, likeliest.total_mib)]


def watched_gpus(devices: Sequence[Device], gpus: Sequence[Gpu]) -> dict[str, Gpu]:
    """Returns the GPUs whose free memory a trial can measure, by their devices' names."""
    return {name: gpu for name, gpu in match_gpus(devices, gpus).items() if gpu.tells_free}


def shares_ram(device: Device, machine: Machine) -> bool:
    """Returns whether the device's buffers come out of this machine's RAM, once they exceed `set_aside_mib`."""
    if gpu := _gpu_of(device, machine.gpus):
        return gpu.unified
    return not is_remote(device) and sounds_integrated(device.description)


def set_aside_mib(device: Device, machine: Machine) -> float:
    """Returns the RAM that the firmware keeps for an integrated GPU. Machine.ram_mib does not count it."""
    gpu = _gpu_of(device, machine.gpus)
    return gpu.set_aside_mib if gpu else 0.0


@functools.lru_cache(64)
def _gpu_of(device: Device, gpus: tuple[Gpu, ...]) -> Gpu | None:
    return match_gpus([device], gpus).get(device.name)


def _is_a_slice(device: Device, gpu: Gpu) -> bool:
    """A part of a card, as MIG makes, has the card's name and address. The card's free memory says nothing of it."""
    if gpu.unified or not gpu.total_mib:
        return False
    return device.total_mib < (1 - _SIMILAR_SIZE) * gpu.total_mib


def _evidence(device: Device, gpu: Gpu) -> _Evidence | None:
    """Returns None if the device cannot be that GPU."""
    device_name = plain(device.description)
    gpu_name = plain(gpu.name)
    holds_name = f" {gpu_name} " in f" {device_name} "
    device_numbers = model_numbers(device.description)
    gpu_numbers = model_numbers(gpu.name)
    same_model = bool(device_numbers & gpu_numbers)
    same_name = same_model and device_name == gpu_name

    # Each back end counts unified memory in its own way, so there the size tells nothing.
    same_size = similar_size = sizes_differ = False
    if gpu.total_mib and not gpu.unified:
        difference = abs(device.total_mib / gpu.total_mib - 1)
        same_size = difference < _SAME_SIZE
        similar_size = difference < _SIMILAR_SIZE
        sizes_differ = not similar_size

    vendor = vendor_of(gpu.name)
    same_vendor = vendor and vendor == vendor_of(device.description)
    models_differ = device_numbers and gpu_numbers and not same_model
    if not holds_name and (not same_vendor or models_differ or sizes_differ):
        return None
    same_kind = gpu.unified == sounds_integrated(device.description)
    return _Evidence(same_name, same_model, same_size and not same_name, holds_name, same_kind, similar_size)
