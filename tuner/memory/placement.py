"""Which device holds which part of each layer, by llama.cpp's own rules."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tuner.commands.knobs import Config
from tuner.engines.info import Device
from tuner.models.model import Layer, Model
from tuner.records import HOST


@dataclass(frozen=True)
class PlacedLayer:
    layer: Layer
    device: str  # of its attention, its cache and all else
    experts_device: str
    ffn_device: str


def device_of(model: Model, devices: Sequence[Device], config: Config, index: int) -> str:
    """The output layer has the index after the last. -ngl counts from it backwards."""
    slots = len(model.layers) + 1
    on_gpu = min(slots, slots if config.ngl is None else config.ngl) if devices else 0
    if index < slots - on_gpu:
        return HOST
    # Without --tensor-split, GPUs share the layers in proportion to their free memory.
    bounds = list(itertools.accumulate(device.free_mib for device in devices))
    share = (index - (slots - on_gpu)) / on_gpu
    return devices[min(bisect.bisect_right(bounds, share * bounds[-1]), len(devices) - 1)].name


def place(model: Model, devices: Sequence[Device], config: Config) -> Iterator[PlacedLayer]:
    for index, layer in enumerate(model.layers):
        device = device_of(model, devices, config, index)
        experts = HOST if index < (config.ncmoe or 0) else device
        yield PlacedLayer(layer, device, experts, HOST if index < (config.ncffn or 0) else device)
