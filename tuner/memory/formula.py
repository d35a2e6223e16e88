"""What a configuration needs on each device, from the header alone.

Weights and cache are exact for known architectures. The compute buffer is rough: only a dry run knows it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.commands.knobs import DEFAULT_UBATCH, Config
from tuner.engines.info import Device
from tuner.memory.placement import place
from tuner.models.attention import Attention
from tuner.models.model import Model
from tuner.records import HOST, Buffers
from tuner.units import MIB

_BYTES_PER_32_VALUES = {
    "f32": 128, "f16": 64, "bf16": 64, "q8_0": 34, "q5_1": 24, "q5_0": 22, "q4_1": 20, "q4_0": 18, "iq4_nl": 18,
}  # fmt: skip


@dataclass(frozen=True)
class Slots:
    ctx: int  # of each
    count: int = 1
    unified: bool = False  # one cache for all
    full_window: bool = False  # --swa-full


def _padded(cells: int) -> int:
    return -(-cells // 256) * 256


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


def buffers_by_formula(model: Model, devices: Sequence[Device], config: Config, slots: Slots) -> dict[str, Buffers]:
    weights: Counter[str] = Counter({HOST: model.input_bytes})
    caches = dict.fromkeys([*(device.name for device in devices), HOST], 0.0)
    layers, output = place(model, devices, config)
    for placed in layers:
        weights[placed.device] += placed.layer.rest.bytes
        weights[placed.experts_device] += placed.layer.experts.bytes
        weights[placed.ffn_device] += placed.layer.ffn.bytes
    for (device, attention), count in Counter((placed.device, placed.layer.attention) for placed in layers).items():
        caches[device] += count * cache_bytes(attention, config, slots)
    weights[output] += model.output.bytes - (model.tied_bytes if output == HOST else 0)

    tokens = min(config.ubatch or DEFAULT_UBATCH, slots.ctx * slots.count)
    mask = 2 * slots.ctx * (slots.count if slots.unified else 1)
    scores = 2 * mask * model.heads if config.flash_attn == "off" else 0
    working = tokens * (mask + max(scores, (2 if model.is_moe else 4) * activation_bytes(model)) + 8 * model.embedding)
    computes = dict.fromkeys(caches, working)
    if devices:
        computes[HOST] = tokens * (mask + 16 * model.embedding)
        if weights[HOST] > model.input_bytes:  # a prompt copies RAM's weights to the first GPU, a tensor at a time
            computes[devices[0].name] += model.largest_tensor_bytes
    return {name: Buffers(weights[name] / MIB, caches[name] / MIB, computes[name] / MIB) for name in caches}
