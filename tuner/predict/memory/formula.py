"""What a configuration needs on each device, from the header alone.

Weights and cache are exact for known architectures. The compute buffer is rough: only a dry run knows it.
"""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tuner.core.knobs import DEFAULT_UBATCH, Config
from tuner.core.units import MIB
from tuner.llamacpp.placement import devices_of, gpu_slots, place, streaming_device
from tuner.models.attention import Attention
from tuner.models.model import Model
from tuner.records.engine_info import Device
from tuner.records.trials import HOST, Buffers

_BYTES_PER_32_VALUES = {
    "f32": 128, "f16": 64, "bf16": 64, "q8_0": 34, "q5_1": 24, "q5_0": 22, "q4_1": 20, "q4_0": 18, "iq4_nl": 18,
}  # fmt: skip


@dataclass(frozen=True)
class Slots:
    ctx: int  # of each
    count: int = 1
    unified: bool = False  # one cache for all
    full_window: bool = False  # --swa-full
    in_ram: bool = False  # --no-kv-offload


def _padded(cells: int) -> int:
    return -(-cells // 256) * 256


def gpu_weights_mib(buffers: Mapping[str, Buffers]) -> float:
    """Return the size of the weights on all devices but the host."""
    return sum(sizes.weights_mib for name, sizes in buffers.items() if name != HOST)


def is_quantised(cache_type: str | None) -> bool:
    return cache_type not in (None, "f32", "f16", "bf16")


def bytes_per_token(attention: Attention, config: Config) -> float:
    key, value = (_BYTES_PER_32_VALUES[kind or "f16"] / 32 for kind in (config.cache_type_k, config.cache_type_v))
    return attention.key_width * key + attention.value_width * value


def cache_bytes(attention: Attention, config: Config, slots: Slots) -> float:
    streams, sharing = (1, slots.count) if slots.unified else (slots.count, 1)
    cells = _padded(slots.ctx * sharing)
    if attention.window and not slots.full_window:
        cells = _padded(min(cells, attention.window * sharing + (config.ubatch or DEFAULT_UBATCH)))
    return streams * cells * bytes_per_token(attention, config) + slots.count * attention.state_bytes


def activation_bytes(model: Model) -> int:
    """Per token, of the widest tensor between two operations."""
    return 4 * max(model.embedding * max(1, model.experts_used), 0 if model.is_moe else model.ffn_width)


class Formula:
    """Remembers its results, and each placement apart from the other knobs, since a search asks for thousands."""

    def __init__(self, model: Model, devices: Sequence[Device], slots: Slots, overrides: tuple[str, ...] = ()) -> None:
        self._model, self._devices, self._slots, self._overrides = model, devices, slots, overrides
        self._contents = functools.cache(self._place)
        self.buffers = functools.cache(self._buffers)

    def layer_mib(self, config: Config) -> list[float]:
        """What each layer that -ngl takes brings to its device, the output layer last."""
        model, alone = self._model, Config(config.ngl, config.ncmoe, config.ncffn)
        layers, _ = place(model, self._devices[:1], alone, self._overrides)
        caches = {kind: cache_bytes(kind, config, self._slots) for kind in {layer.attention for layer in model.layers}}
        sizes = [
            layer.rest.bytes
            + layer.experts.bytes * (experts != HOST)
            + layer.ffn.bytes * (ffn != HOST)
            + caches[layer.attention] * (not self._slots.in_ram)
            for layer, _, experts, ffn in layers
        ]
        return [size / MIB for size in [*sizes, model.output.bytes][len(sizes) + 1 - gpu_slots(model, config) :]]

    def _place(self, placement: Config) -> tuple[Counter[str], Counter[tuple[str, Attention]]]:
        """The bytes of weights on each device, and its layers of each kind."""
        model = self._model
        weights: Counter[str] = Counter({HOST: model.input_bytes})
        layers, output = place(model, self._devices, placement, self._overrides)
        for placed in layers:
            weights[placed.device] += placed.layer.rest.bytes
            weights[placed.experts_device] += placed.layer.experts.bytes
            weights[placed.ffn_device] += placed.layer.ffn.bytes
        weights[output] += model.output.bytes - (model.tied_bytes if output == HOST else 0)
        return weights, Counter((placed.device, placed.layer.attention) for placed in layers)

    def _buffers(self, config: Config) -> dict[str, Buffers]:
        model, devices, slots = self._model, self._devices, self._slots
        weights, kinds = self._contents(config.placement())
        caches = dict.fromkeys([*(device.name for device in devices), HOST], 0.0)
        for (device, attention), count in kinds.items():
            caches[HOST if slots.in_ram else device] += count * cache_bytes(attention, config, slots)

        tokens = min(config.ubatch or DEFAULT_UBATCH, slots.ctx * slots.count)
        mask = 2 * slots.ctx * (slots.count if slots.unified else 1)
        scores = 2 * mask * model.heads if config.flash_attn == "off" else 0
        activations = (2 if model.is_moe else 4) * activation_bytes(model)
        working = tokens * (mask + max(scores, activations) + 8 * model.embedding)
        computes: dict[str, float] = {name: working if weights[name] or name == HOST else 0 for name in caches}
        streaming = streaming_device(devices, config)
        if streaming or (devices_of(devices, config) and weights[HOST] == model.input_bytes):
            computes[HOST] = tokens * (mask + 16 * model.embedding)
        if streaming and weights[HOST] > model.input_bytes:  # it gets RAM's weights a tensor at a time
            computes[streaming.name] = working + model.largest_tensor_bytes
        if streaming and caches[HOST]:  # and a cache in RAM a layer at a time
            largest = max(cache_bytes(attention, config, slots) for _, attention in kinds)
            computes[streaming.name] = max(computes[streaming.name], largest + computes[HOST])
        return {name: Buffers(weights[name] / MIB, caches[name] / MIB, computes[name] / MIB) for name in caches}
