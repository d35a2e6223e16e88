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
from tuner.records.trials import HOST, is_host_buffer

NO_DEVICES = "none"
_REPEATED_GROUP = re.compile(r"\)[*+{]")  # could take for ever to match, so it is left to the dry runs


class PlacedLayer(NamedTuple):
    layer: Layer
    device: str  # of its attention, its cache and all else
    experts_device: str
    ffn_device: str


def is_remote(device: Device) -> bool:
    return device.name.startswith("RPC")


def devices_of(devices: Sequence[Device], config: Config) -> list[Device]:
    """Those that the configuration uses, in its order."""
    if config.devices is None:
        return list(devices)
    by_name = {device.name: device for device in devices}
    return [by_name[name] for name in config.devices.split(",") if name in by_name]


def streaming_device(devices: Sequence[Device], config: Config) -> Device | None:
    """The GPU to which a prompt sends the weights that live in RAM."""
    return next((device for device in devices_of(devices, config) if not is_remote(device)), None)


def gpu_slots(model: Model, config: Config) -> int:
    """How many layers -ngl takes, counting back from the output layer."""
    slots = len(model.layers) + 1
    return slots if config.ngl is None else min(slots, config.ngl)


def _layer_devices(model: Model, devices: Sequence[Device], config: Config) -> list[str]:
    """One for each layer and, last, the output layer's."""
    used = devices_of(devices, config)
    on_gpu, shares = gpu_slots(model, config) if used else 0, config.shares()[: len(used)]
    bounds = list(itertools.accumulate(shares if any(shares) else (max(1, device.free_mib) for device in used)))
    shared = [used[bisect.bisect_right(bounds, index * bounds[-1] / on_gpu)].name for index in range(on_gpu)]
    return [HOST] * (len(model.layers) + 1 - on_gpu) + shared


@functools.lru_cache(1 << 12)
def _overridden(rules: tuple[str, ...], tensor: str) -> str | None:
    """Where -ot puts most of the three tensors that `tensor` stands for. The first rule that matches wins."""

    def target(name: str) -> str | None:
        for pattern, _, buffer in (rule.partition("=") for rule in rules):
            try:
                if not _REPEATED_GROUP.search(pattern) and re.search(pattern, name):
                    return HOST if is_host_buffer(buffer) else buffer
            except re.error:  # llama.cpp will say what is wrong with it
                continue
        return None

    targets = [target(tensor.format(part)) for part in ("up", "gate", "down")]
    return max(targets, key=targets.count)


def place(
    model: Model, devices: Sequence[Device], config: Config, overrides: tuple[str, ...] = ()
) -> tuple[list[PlacedLayer], str]:
    """The layers, and the output layer's device. `overrides` are -ot rules."""
    *homes, output = _layer_devices(model, devices, config)
    known = {HOST, *(device.name for device in devices)}

    def home_of(index: int, ending: str, on_cpu: int | None) -> str:
        if overrides and (target := _overridden(overrides, f"blk.{index}.ffn_{{}}{ending}.weight")) in known:
            return str(target)
        return HOST if index < (on_cpu or 0) else homes[index]

    return [
        PlacedLayer(layer, homes[index], home_of(index, "_exps", config.ncmoe), home_of(index, "", config.ncffn))
        for index, layer in enumerate(model.layers)
    ], output
