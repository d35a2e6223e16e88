"""Which device holds which part of each layer, by llama.cpp's own rules."""

import bisect
import functools
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from tuner.core.knobs import Config
from tuner.models.model import Layer, Model
from tuner.records.engine_info import Device
from tuner.records.trials import HOST, device_of_buffer

NO_DEVICES = "none"
# A rule with a repeated group could take for ever to match, so its effect is left to the dry runs.
_REPEATED_GROUP = re.compile(r"\)[*+{]")


class PlacedLayer(NamedTuple):
    layer: Layer
    device: str  # this holds its attention, its cache and all else
    experts_device: str
    ffn_device: str


def is_remote(device: Device) -> bool:
    """Returns whether the device is on another machine."""
    return device.name.startswith("RPC")


def devices_of(devices: Sequence[Device], config: Config) -> list[Device]:
    """Returns the devices that the configuration uses, in its order."""
    if config.devices is None:
        return list(devices)
    by_name = {device.name: device for device in devices}
    return [by_name[name] for name in config.devices.split(",") if name in by_name]


def streaming_device(devices: Sequence[Device], config: Config) -> Device | None:
    """Returns the GPU to which a prompt sends the weights that live in RAM."""
    return next((device for device in devices_of(devices, config) if not is_remote(device)), None)


def gpu_slots(model: Model, config: Config) -> int:
    """Returns how many layers -ngl puts on GPUs, counting back from the output layer."""
    every_layer = len(model.layers) + 1
    return every_layer if config.ngl is None else min(every_layer, config.ngl)


def place(
    model: Model, devices: Sequence[Device], config: Config, overrides: tuple[str, ...] = ()
) -> tuple[list[PlacedLayer], str]:
    """Returns the layers with their devices, and the output layer's device. `overrides` are -ot rules."""
    *layer_devices, output_device = _layer_devices(model, devices, config)
    known_devices = {HOST, *(device.name for device in devices)}

    def device_of_ffn(index: int, suffix: str, layers_on_cpu: int | None) -> str:
        target = _overridden(overrides, index, suffix) if overrides else None
        if target and target in known_devices:
            return target
        return HOST if index < (layers_on_cpu or 0) else layer_devices[index]

    placed = []
    for index, layer in enumerate(model.layers):
        experts_device = device_of_ffn(index, "_exps", config.ncmoe)
        ffn_device = device_of_ffn(index, "", config.ncffn)
        placed.append(PlacedLayer(layer, layer_devices[index], experts_device, ffn_device))
    return placed, output_device


def _layer_devices(model: Model, devices: Sequence[Device], config: Config) -> list[str]:
    """Returns the name of each layer's device. The output layer comes last."""
    used = devices_of(devices, config)
    on_gpus = gpu_slots(model, config) if used else 0
    shares = config.shares()[: len(used)]
    if not any(shares):  # without -ts, llama.cpp splits by free memory
        shares = [max(1, device.free_mib) for device in used]
    upper_bounds = list(itertools.accumulate(shares))
    names = [HOST] * (len(model.layers) + 1 - on_gpus)
    for index in range(on_gpus):
        position = index * upper_bounds[-1] / on_gpus
        names.append(used[bisect.bisect_right(upper_bounds, position)].name)
    return names


@functools.lru_cache(4096)
def _overridden(rules: tuple[str, ...], layer: int, suffix: str) -> str | None:
    """Returns where the -ot rules put most of a layer's three feed-forward tensors, or None if they leave them."""
    targets = [_target_of(f"blk.{layer}.ffn_{part}{suffix}.weight", rules) for part in ("up", "gate", "down")]
    return max(targets, key=targets.count)


def _target_of(tensor: str, rules: tuple[str, ...]) -> str | None:
    """Returns the device of the first rule that matches the tensor's name."""
    for rule in rules:
        pattern, _, buffer = rule.partition("=")
        if _REPEATED_GROUP.search(pattern):
            continue
        try:
            if re.search(pattern, tensor):
                return device_of_buffer(buffer)
        except re.error:  # llama.cpp will say what is wrong with it
            continue
    return None
