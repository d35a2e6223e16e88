"""What each layer remembers about the context, derived from hyperparameters as llama.cpp does it."""

from dataclasses import dataclass

from tuner.models.metadata import Metadata

# Architectures whose files need not state their pattern: every Nth layer sees the whole context.
_WINDOW_PERIOD = {
    "gemma2": 2, "gpt-oss": 2, "afmoe": 4, "cohere2": 4, "exaone-moe": 4, "exaone4": 4, "llama4": 4, "olmo2": 4,
    "gemma3n": 5, "gemma3": 6, "plamo3": 8,
}  # fmt: skip
_IMPLIED_WINDOW = {"llama4": 8192, "gemma2": 4096}
_ATTENTION_PERIOD = {"qwen3next": 4, "qwen35": 4, "qwen35moe": 4}
_PLAIN = {
    "command-r", "deepseek", "deepseek2", "falcon", "gemma", "gemma4", "glm4", "glm4moe", "gpt2", "granite",
    "granitehybrid", "granitemoe", "jamba", "lfm2", "lfm2moe", "llama", "mamba", "mamba2", "minimax-m2", "mistral3",
    "nemotron_h", "nemotron_h_moe", "olmo", "olmoe", "phi2", "phi3", "qwen2", "qwen2moe", "qwen2vl", "qwen3",
    "qwen3moe", "qwen3vl", "qwen3vlmoe", "smollm3", "starcoder2",
}  # fmt: skip
KNOWN_ARCHITECTURES = frozenset({*_PLAIN, *_WINDOW_PERIOD, *_ATTENTION_PERIOD})


@dataclass(frozen=True)
class Attention:
    key_width: int = 0  # values cached per token
    value_width: int = 0
    window: int = 0  # tokens looked back on; 0 is all of them
    flops: int = 0  # per new token and token looked back on
    state_bytes: int = 0  # recurrent state, per slot


def attention_of(keys: Metadata, layer: int) -> Attention:
    heads = keys.number("attention.head_count", layer=layer)
    kv_heads = keys.number("attention.head_count_kv", heads, layer)
    period = keys.number("full_attention_interval", _ATTENTION_PERIOD.get(keys.architecture, 1)) or 1
    if not heads or not kv_heads or (layer + 1) % period:
        return Attention(state_bytes=_state_bytes(keys, layer))

    window = _window(keys, layer)
    key = keys.number("attention.key_length", keys.number("embedding_length") // heads)
    value = keys.number("attention.value_length", keys.number("embedding_length") // heads)
    if window:
        key, value = keys.number("attention.key_length_swa", key), keys.number("attention.value_length_swa", value)
    flops = 2 * heads * (key + value)
    if layer >= keys.number("block_count") - keys.number("attention.shared_kv_layers"):
        return Attention(window=window, flops=flops)  # reads an earlier layer's cache
    latent = keys.number("attention.key_length_mla") > 0  # values are recovered from the keys
    return Attention(kv_heads * key, 0 if latent else kv_heads * value, window, flops)


def _window(keys: Metadata, layer: int) -> int:
    window = keys.number("attention.sliding_window", _IMPLIED_WINDOW.get(keys.architecture, 0))
    if isinstance(keys.raw("attention.sliding_window_pattern"), tuple):
        return window if keys.number("attention.sliding_window_pattern", layer=layer) else 0
    period = keys.number("attention.sliding_window_pattern", _WINDOW_PERIOD.get(keys.architecture, 1))
    return window if not period or (layer + 1) % period else 0


def _state_bytes(keys: Metadata, layer: int) -> int:
    if keys.architecture.startswith("nemotron_h") and keys.number("feed_forward_length", layer=layer):
        return 0  # its layers are attention, recurrence or feed-forward, never two of them
    inner, state = keys.number("ssm.inner_size"), keys.number("ssm.state_size")
    convolution = max(0, keys.number("ssm.conv_kernel") - 1) * (inner + 2 * keys.number("ssm.group_count") * state)
    short_convolution = max(0, keys.number("shortconv.l_cache") - 1) * keys.number("embedding_length")
    return 4 * (convolution + short_convolution + inner * state)
