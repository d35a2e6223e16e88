"""Which device holds which part of each layer, by llama.cpp's own rules."""

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tuner.commands.knobs import Config
from tuner.engines.info import Device
from tuner.models.model import Layer, Model
from tuner.records import HOST


class PlacedLayer(NamedTuple):
    layer: Layer
    device: str  # of its attention, its cache and all else
    experts_device: str
    ffn_device: str


def _layer_devices(model: Model, devices: Sequence[Device], config: Config) -> list[str]:
    """One for each layer and, last, the output layer's. -ngl counts from there backwards."""
    slots = len(model.layers) + 1
    on_gpu = min(slots, slots if config.ngl is None else config.ngl) if devices else 0
    # Without --tensor-split, GPUs share the layers in proportion to their free memory.
    bounds = list(itertools.accumulate(max(1, device.free_mib) for device in devices))
    shared = [devices[bisect.bisect_right(bounds, index / on_gpu * bounds[-1])].name for index in range(on_gpu)]
    return [HOST] * (slots - on_gpu) + shared


def place(model: Model, devices: Sequence[Device], config: Config) -> tuple[list[PlacedLayer], str]:
    """The layers, and the output layer's device."""
    *homes, output = _layer_devices(model, devices, config)
    experts, ffn = config.ncmoe or 0, config.ncffn or 0
    return [
        PlacedLayer(layer, device, HOST if index < experts else device, HOST if index < ffn else device)
        for index, (layer, device) in enumerate(zip(model.layers, homes, strict=True))
    ], output
