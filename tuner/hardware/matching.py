"""Which of NVML's GPUs is which of llama.cpp's devices. Their orders differ."""

from collections.abc import Mapping, Sequence

from tuner.engines.info import Device
from tuner.hardware.nvml import Gpu


def match_gpus(devices: Sequence[Device], gpus: Sequence[Gpu], pci: Mapping[str, str] | None = None) -> dict[str, Gpu]:
    """By the PCI address that llama.cpp logs when it loads; before that, by name and order."""
    by_address = {gpu.pci: gpu for gpu in gpus}
    matched = {name: by_address[address] for name, address in (pci or {}).items() if address in by_address}
    for device in devices:
        alike = [gpu for gpu in gpus if gpu.name in device.description and gpu not in matched.values()]
        if alike and device.name not in matched:
            matched[device.name] = alike[0]
    return {device.name: matched[device.name] for device in devices if device.name in matched}
