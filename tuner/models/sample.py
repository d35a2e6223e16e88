"""A small mixture-of-experts model with random weights, so that a first run needs no download."""

import itertools
import string
from collections.abc import Iterator
from pathlib import Path

from tuner.core.errors import JobError
from tuner.core.files import replacing
from tuner.core.paths import data_dir, make_data_dir

_LAYERS = 8
_EMBEDDING = 256
_HEADS = 4
_KV_HEADS = 2
_EXPERTS = 8
_EXPERT_WIDTH = 512
_HEAD = _EMBEDDING // _HEADS
_CONTROL_TOKENS = ["<s>", "</s>"]
_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
_WORDS = ["▁" + "".join(letters) for letters in itertools.product(string.ascii_lowercase, "aeiou", "bdklmnprst")]


def sample_model() -> Path:
    """Return the path of a small model with random weights, which is written to the data folder on first use."""
    path = data_dir() / "sample-moe-random-weights.gguf"
    if not path.exists():
        try:
            make_data_dir()
            with replacing(path) as partial:
                write_sample(partial)
        except OSError as error:
            raise JobError(
                f"The sample cannot be written to {path.parent}: {error.strerror}. "
                "Free some space, or set GGUF_TUNER_HOME to another folder."
            ) from None
    return path


def write_sample(path: Path, tensors_per_shard: int = 0) -> None:
    import gguf
    import numpy as np

    writer = gguf.GGUFWriter(path, "llama", split_max_tensors=tensors_per_shard)
    writer.add_name("Sample MoE (random weights)")
    writer.add_description("Made by GGUF Tuner for trying the app. It runs like a model and writes nonsense.")
    writer.add_block_count(_LAYERS)
    writer.add_context_length(4096)
    writer.add_embedding_length(_EMBEDDING)
    writer.add_feed_forward_length(_EXPERT_WIDTH)
    writer.add_head_count(_HEADS)
    writer.add_head_count_kv(_KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_expert_count(_EXPERTS)
    writer.add_expert_used_count(2)
    tokens = ["<unk>", *_CONTROL_TOKENS, *_BYTES, *_WORDS]
    kind = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types(
        [kind.UNKNOWN] + [kind.CONTROL] * len(_CONTROL_TOKENS) + [kind.BYTE] * len(_BYTES) + [kind.NORMAL] * len(_WORDS)
    )

    random = np.random.default_rng(0)
    for name, shape in _tensor_shapes(len(tokens)):
        is_norm = len(shape) == 1
        values = np.ones(shape, np.float32) if is_norm else random.standard_normal(shape, np.float32) * 0.05
        if name == "output":
            values[: -len(_WORDS)] = 0  # This keeps it from writing a lone byte, which is not valid text.
        if is_norm or name.endswith("ffn_gate_inp"):  # Norms and routers are never quantised.
            writer.add_tensor(f"{name}.weight", values)
        else:
            q8 = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(f"{name}.weight", gguf.quantize(values, q8), raw_dtype=q8)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _tensor_shapes(vocabulary: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    yield "token_embd", (vocabulary, _EMBEDDING)
    yield "output_norm", (_EMBEDDING,)
    yield "output", (vocabulary, _EMBEDDING)
    layer: dict[str, tuple[int, ...]] = {
        "attn_norm": (_EMBEDDING,),
        "attn_q": (_EMBEDDING, _EMBEDDING),
        "attn_k": (_KV_HEADS * _HEAD, _EMBEDDING),
        "attn_v": (_KV_HEADS * _HEAD, _EMBEDDING),
        "attn_output": (_EMBEDDING, _EMBEDDING),
        "ffn_norm": (_EMBEDDING,),
        "ffn_gate_inp": (_EXPERTS, _EMBEDDING),
        "ffn_gate_exps": (_EXPERTS, _EXPERT_WIDTH, _EMBEDDING),
        "ffn_up_exps": (_EXPERTS, _EXPERT_WIDTH, _EMBEDDING),
        "ffn_down_exps": (_EXPERTS, _EMBEDDING, _EXPERT_WIDTH),
    }
    for index, (name, shape) in itertools.product(range(_LAYERS), layer.items()):
        yield f"blk.{index}.{name}", shape
