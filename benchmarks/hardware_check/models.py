"""The models that the check writes for itself."""

import math
from pathlib import Path

import gguf
import numpy as np

from tuner.core.workload import MAX_CONTEXT
from tuner.models.sample import WORDS, Shape, add_metadata, tensor_shapes

# 2.5 GiB, nearly all of it experts.
TUNED = Shape(
    layers=24, context=8192, embedding=1024, heads=8, kv_heads=2, experts=32, experts_used=4, expert_width=1024
)
# Its weights are small and its cache is not, so the length of its context sets how much VRAM it holds.
BALLAST = Shape(layers=128, context=MAX_CONTEXT, embedding=512, heads=4, kv_heads=4, experts=2, expert_width=32)
BALLAST_MIB_PER_TOKEN = BALLAST.layers * 2 * BALLAST.embedding * 2 / 2**20  # keys and values, at 2 bytes each

_Q8 = gguf.GGMLQuantizationType.Q8_0
_BLOCK_VALUES, _BLOCK_BYTES = gguf.GGML_QUANT_SIZES[_Q8]
_BLOCK_SCALE = np.array([0.0003], np.float16).view(np.uint8)  # the weights then spread by about 0.02


def write_model(path: Path, name: str, shape: Shape) -> Path:
    """Writes a model with random weights, one tensor at a time."""
    writer = gguf.GGUFWriter(path, "llama")
    add_metadata(writer, name, shape)
    for tensor, dimensions in tensor_shapes(shape):
        values = math.prod(dimensions)
        if _is_quantised(tensor):
            size = values // _BLOCK_VALUES * _BLOCK_BYTES
            writer.add_tensor_info(f"{tensor}.weight", dimensions, np.dtype(np.float32), size, raw_dtype=_Q8)
        else:
            writer.add_tensor_info(f"{tensor}.weight", dimensions, np.dtype(np.float32), 4 * values)
    random = np.random.default_rng(0)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for tensor, dimensions in tensor_shapes(shape):
            writer.write_tensor_data(_weights(tensor, dimensions, random))
    finally:
        writer.close()
    return path


def _is_quantised(tensor: str) -> bool:
    return not tensor.endswith(("norm", "ffn_gate_inp"))


def _weights(tensor: str, dimensions: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    if tensor.endswith("norm"):
        return np.ones(dimensions, np.float32)
    if not _is_quantised(tensor):
        return random.standard_normal(dimensions, np.float32) * np.float32(0.05)
    # Quantising gigabytes would take minutes, so the blocks are drawn directly.
    *rows, width = dimensions
    blocks = random.integers(0, 256, (*rows, width // _BLOCK_VALUES, _BLOCK_BYTES), np.uint8)
    blocks[..., : _BLOCK_SCALE.size] = _BLOCK_SCALE
    blocks[blocks == 0x80] = 0  # Q8_0 never holds -128.
    if tensor == "output":
        blocks[: -len(WORDS)] = 0
    return blocks
