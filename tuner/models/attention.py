"""What each layer remembers about the context, derived from hyperparameters as llama.cpp does it."""

from dataclasses import dataclass

from tuner.models.header import Metadata

# In these architectures every Nth layer sees the whole context, and the others a window. Their files need not say so.
_WINDOW_PERIOD = {
    "gemma2": 2, "gpt-oss": 2, "afmoe": 4, "cohere2": 4, "exaone-moe": 4, "exaone4": 4, "llama4": 4, "olmo2": 4,
    "gemma3n": 5, "gemma3": 6, "plamo3": 8,
}  # fmt: skip
_IMPLIED_WINDOW = {"llama4": 8192, "gemma2": 4096}
# In these, only every Nth layer has attention, and the others are recurrent.
_ATTENTION_PERIOD = {"qwen3next": 4, "qwen35": 4, "qwen35moe": 4}
# These are described wholly by their files.
_SELF_DESCRIBING = {
    "command-r", "deepseek", "deepseek2", "deepseek32", "falcon", "gemma", "gemma4", "glm-dsa", "glm4", "glm4moe",
    "gpt2", "granite", "granitehybrid", "granitemoe", "jamba", "lfm2", "lfm2moe", "llama", "mamba", "mamba2",
    "minimax-m2", "mistral3", "nemotron_h", "nemotron_h_moe", "olmo", "olmoe", "phi2", "phi3", "qwen2", "qwen2moe",
    "qwen2vl", "qwen3", "qwen3moe", "qwen3vl", "qwen3vlmoe", "smollm3", "starcoder2",
}  # fmt: skip
KNOWN_ARCHITECTURES = frozenset({*_SELF_DESCRIBING, *_WINDOW_PERIOD, *_ATTENTION_PERIOD})
_GLM_5_2_CONTEXT = 1 << 20  # llama.cpp tells that version from the earlier ones by this


@dataclass(frozen=True)
class Attention:
    """What one layer keeps in the cache, and what looking back over it costs."""

    key_width: int = 0  # values cached per token
    value_width: int = 0
    window: int = 0  # the tokens that it looks back on, or 0 for all
    flops: int = 0  # for each pair of a new token and an earlier one
    state_bytes: int = 0  # recurrent state, per slot
    is_for_drafts: bool = False  # its cache is in the second context, which multi-token prediction makes


def attention_of(keys: Metadata, layer: int) -> Attention:
    heads = keys.number("attention.head_count", layer=layer)
    kv_heads = keys.number("attention.head_count_kv", heads, layer)
    period = keys.number("full_attention_interval", _ATTENTION_PERIOD.get(keys.architecture, 1)) or 1
    is_for_drafts = layer >= keys.number("block_count") - keys.number("nextn_predict_layers")
    if not heads or not kv_heads or not (_is_every_nth(layer, period) or is_for_drafts):
        return Attention(state_bytes=_state_bytes(keys, layer))

    window = _window(keys, layer)
    usual_length = keys.number("embedding_length") // heads
    key_length = keys.number("attention.key_length", usual_length)
    value_length = keys.number("attention.value_length", usual_length)
    if window:
        key_length = keys.number("attention.key_length_swa", key_length)
        value_length = keys.number("attention.value_length_swa", value_length)
    flops = 2 * heads * (key_length + value_length)
    reads_an_earlier_cache = layer >= keys.number("block_count") - keys.number("attention.shared_kv_layers")
    if reads_an_earlier_cache:
        return Attention(window=window, flops=flops)
    is_latent = keys.number("attention.key_length_mla") > 0  # MLA recovers the values from the keys.
    value_width = 0 if is_latent else kv_heads * value_length
    key_width = kv_heads * key_length
    if _has_indexer(keys, layer) and not is_for_drafts:
        key_width += keys.number("attention.indexer.key_length")
    return Attention(key_width, value_width, window, flops, is_for_drafts=is_for_drafts)


def _has_indexer(keys: Metadata, layer: int) -> bool:
    """Sparse attention picks its tokens by small keys, which are cached too. Some layers reuse another's choice."""
    is_usual = True
    if keys.architecture == "glm-dsa" and keys.number("context_length") >= _GLM_5_2_CONTEXT:
        is_usual = layer < 2 or layer % 4 == 2
    return bool(keys.number("attention.indexer.types", is_usual, layer))


def _is_every_nth(layer: int, period: int) -> bool:
    return (layer + 1) % period == 0


def _window(keys: Metadata, layer: int) -> int:
    """Return a layer's sliding window in tokens, or 0 if it sees the whole context."""
    window = keys.number("attention.sliding_window", _IMPLIED_WINDOW.get(keys.architecture, 0))
    # The pattern is either a flag for each layer, or a period, of which 0 means that all layers slide.
    if isinstance(keys.raw("attention.sliding_window_pattern"), tuple):
        slides = bool(keys.number("attention.sliding_window_pattern", layer=layer))
    else:
        period = keys.number("attention.sliding_window_pattern", _WINDOW_PERIOD.get(keys.architecture, 1))
        slides = period == 0 or not _is_every_nth(layer, period)
    return window if slides else 0


def _state_bytes(keys: Metadata, layer: int) -> int:
    """Return the size of a recurrent layer's state, which llama.cpp keeps as 32-bit floats."""
    if keys.architecture.startswith("nemotron_h") and keys.number("feed_forward_length", layer=layer):
        return 0  # Each of its layers is attention, recurrence or feed-forward, and never two of them.
    inner_size = keys.number("ssm.inner_size")
    state_size = keys.number("ssm.state_size")
    channels = inner_size + 2 * keys.number("ssm.group_count") * state_size
    convolution = max(0, keys.number("ssm.conv_kernel") - 1) * channels
    short_convolution = max(0, keys.number("shortconv.l_cache") - 1) * keys.number("embedding_length")
    return 4 * (convolution + short_convolution + inner_size * state_size)
