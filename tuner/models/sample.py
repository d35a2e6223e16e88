"""A small mixture-of-experts model with random weights, so that a first run needs no download."""

import itertools
import string
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.core.errors import JobError
from tuner.core.files import replacing
from tuner.core.paths import data_dir, make_data_dir

if TYPE_CHECKING:
    import gguf

_CONTROL_TOKENS = ["<s>", "</s>"]
_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
WORDS = ["▁" + "".join(letters) for letters in itertools.product(string.ascii_lowercase, "aeiou", "bdklmnprst")]
_TOKENS = ["<unk>", *_CONTROL_TOKENS, *_BYTES, *WORDS]


@dataclass(frozen=True)
class Shape:
    """The sizes of a made-up model. The defaults are the sample's."""

    layers: int = 8
    context: int = 4096
    embedding: int = 256
    heads: int = 4
    kv_heads: int = 2
    experts: int = 8
    experts_used: int = 2
    expert_width: int = 512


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
    add_metadata(writer, "Sample MoE (random weights)", Shape())
    random = np.random.default_rng(0)
    for name, shape in tensor_shapes(Shape()):
        is_norm = len(shape) == 1
        values = np.ones(shape, np.float32) if is_norm else random.standard_normal(shape, np.float32) * 0.05
        if name == "output":
            values[: -len(WORDS)] = 0  # This keeps it from writing a lone byte, which is not valid text.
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


def add_metadata(writer: "gguf.GGUFWriter", name: str, shape: Shape) -> None:
    """Add the hyperparameters and a small vocabulary, which ends with WORDS."""
    import gguf

    writer.add_name(name)
    writer.add_description("Made by GGUF Tuner for trying the app. It runs like a model and writes nonsense.")
    writer.add_block_count(shape.layers)
    writer.add_context_length(shape.context)
    writer.add_embedding_length(shape.embedding)
    writer.add_feed_forward_length(shape.expert_width)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_expert_count(shape.experts)
    writer.add_expert_used_count(shape.experts_used)
    kind = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list(_TOKENS)
    writer.add_token_scores([0.0] * len(_TOKENS))
    writer.add_token_types(
        [kind.UNKNOWN] + [kind.CONTROL] * len(_CONTROL_TOKENS) + [kind.BYTE] * len(_BYTES) + [kind.NORMAL] * len(WORDS)
    )


def tensor_shapes(shape: Shape) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield each tensor's name, without ".weight", and its dimensions in NumPy's order."""
    embedding = shape.embedding
    cached = shape.kv_heads * embedding // shape.heads
    yield "token_embd", (len(_TOKENS), embedding)
    yield "output_norm", (embedding,)
    yield "output", (len(_TOKENS), embedding)
    layer: dict[str, tuple[int, ...]] = {
        "attn_norm": (embedding,),
        "attn_q": (embedding, embedding),
        "attn_k": (cached, embedding),
        "attn_v": (cached, embedding),
        "attn_output": (embedding, embedding),
        "ffn_norm": (embedding,),
        "ffn_gate_inp": (shape.experts, embedding),
        "ffn_gate_exps": (shape.experts, shape.expert_width, embedding),
        "ffn_up_exps": (shape.experts, shape.expert_width, embedding),
        "ffn_down_exps": (shape.experts, embedding, shape.expert_width),
    }
    for index, (name, dimensions) in itertools.product(range(shape.layers), layer.items()):
        yield f"blk.{index}.{name}", dimensions
