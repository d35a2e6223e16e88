"""Writes GGUF files with the shapes and sizes of well-known models and no weights.

The files are sparse: gigabytes long, megabytes on disk. They load in the virtual PC only.
Usage: models.py VOCAB_FOLDER OUT_FOLDER
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np

Quant = gguf.GGMLQuantizationType
Keys = dict[str, Any]  # GGUF metadata, without the architecture's prefix


class Model:
    def __init__(
        self,
        arch: str,
        *,
        layers: int,
        embd: int,
        heads: int,
        kv_heads: int,
        head_size: int,
        vocab: int,
        ctx: int,
        keys: Keys,
        tied: bool = False,
    ) -> None:
        self.arch, self.layers, self.embd, self.vocab = arch, layers, embd, vocab
        self.heads, self.kv_heads, self.head_size = heads, kv_heads, head_size
        self.keys: Keys = {
            "block_count": layers,
            "context_length": ctx,
            "embedding_length": embd,
            "attention.head_count": heads,
            "attention.head_count_kv": kv_heads,
            "attention.key_length": head_size,
            "attention.value_length": head_size,
            "attention.layer_norm_rms_epsilon": 1e-6,
            "rope.freq_base": 1e6,
        } | keys
        self.tensors: dict[str, tuple[Quant, tuple[int, ...]]] = {}
        self.add("token_embd", Quant.Q6_K if tied else Quant.Q4_K, embd, vocab)
        self.add("output_norm", Quant.F32, embd)
        if not tied:
            self.add("output", Quant.Q6_K, embd, vocab)

    def add(self, name: str, kind: Quant, *shape: int) -> None:
        if shape[0] % gguf.GGML_QUANT_SIZES[kind][0]:
            kind = Quant.Q8_0
        bare = name.endswith((".bias", ".ssm_a"))
        self.tensors[name if bare else name + ".weight"] = (kind, shape)

    def wider(self, layer: int) -> Quant:
        """Q4_K_M keeps more bits in the outer eighths and in every third layer between."""
        eighth = self.layers // 8
        outer = layer < eighth or layer >= 7 * self.layers // 8
        return Quant.Q6_K if outer or (layer - eighth) % 3 == 2 else Quant.Q4_K

    def norms(self, layer: int, *names: str, size: int | None = None) -> None:
        for name in names:
            self.add(f"blk.{layer}.{name}", Quant.F32, size or self.embd)

    def attention(self, layer: int, gated: bool = False) -> None:
        q, kv = self.heads * self.head_size, self.kv_heads * self.head_size
        self.add(f"blk.{layer}.attn_q", Quant.Q4_K, self.embd, q * (2 if gated else 1))
        self.add(f"blk.{layer}.attn_k", Quant.Q4_K, self.embd, kv)
        self.add(f"blk.{layer}.attn_v", self.wider(layer), self.embd, kv)
        self.add(f"blk.{layer}.attn_output", Quant.Q4_K, q, self.embd)

    def ffn(self, layer: int, width: int, suffix: str = "", *count: int, kind: Quant | None = None) -> None:
        self.add(f"blk.{layer}.ffn_gate{suffix}", kind or Quant.Q4_K, self.embd, width, *count)
        self.add(f"blk.{layer}.ffn_up{suffix}", kind or Quant.Q4_K, self.embd, width, *count)
        self.add(f"blk.{layer}.ffn_down{suffix}", kind or self.wider(layer), width, self.embd, *count)

    def experts(self, layer: int, kind: Quant | None = None) -> None:
        count = self.keys["expert_count"]
        self.add(f"blk.{layer}.ffn_gate_inp", Quant.F32, self.embd, count)
        self.ffn(layer, self.keys["expert_feed_forward_length"], "_exps", count, kind=kind)


def moe(count: int, used: int, width: int) -> Keys:
    return {"expert_count": count, "expert_used_count": used, "expert_feed_forward_length": width}


def dense(arch: str, *, ff: int, keys: Keys | None = None, **shape: int) -> Model:
    keys = {"feed_forward_length": ff} | (keys or {})
    model = Model(arch, head_size=128, keys=keys, tied=arch == "gemma3", **shape)
    for layer in range(model.layers):
        model.norms(layer, "attn_norm", "ffn_norm")
        model.attention(layer)
        model.ffn(layer, ff)
        if arch != "llama":
            model.norms(layer, "attn_q_norm", "attn_k_norm", size=128)
        if arch == "gemma3":
            model.norms(layer, "post_attention_norm", "post_ffw_norm")
    return model


def qwen3_moe() -> Model:
    keys = {"feed_forward_length": 6144} | moe(128, 8, 768)
    model = Model(
        "qwen3moe", layers=48, embd=2048, heads=32, kv_heads=4, head_size=128, vocab=151936, ctx=262144, keys=keys
    )
    for layer in range(model.layers):
        model.norms(layer, "attn_norm", "ffn_norm")
        model.norms(layer, "attn_q_norm", "attn_k_norm", size=128)
        model.attention(layer)
        model.experts(layer)
    return model


def gpt_oss(layers: int, experts: int) -> Model:
    keys = {"feed_forward_length": 2880, "attention.sliding_window": 128} | moe(experts, 4, 2880)
    model = Model(
        "gpt-oss", layers=layers, embd=2880, heads=64, kv_heads=8, head_size=64, vocab=201088, ctx=131072, keys=keys
    )
    for layer in range(layers):
        model.norms(layer, "attn_norm", "post_attention_norm", "attn_output.bias")
        model.norms(layer, "attn_sinks", size=64)
        model.norms(layer, "ffn_gate_inp.bias", size=experts)
        model.attention(layer)
        model.add(f"blk.{layer}.attn_output", Quant.Q8_0, 4096, 2880)
        model.experts(layer, Quant.MXFP4)
        for part in ("gate", "up", "down"):
            model.add(f"blk.{layer}.ffn_{part}_exps.bias", Quant.F32, 2880, experts)
    return model


def qwen35(arch: str, *, layers: int, value_heads: int, keys: Keys, mtp_layers: int, **shape: int) -> Model:
    """Three recurrent layers to each attention layer, then `mtp_layers` that draft the next tokens."""
    inner = 128 * value_heads
    keys = keys | {
        "full_attention_interval": 4,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "ssm.conv_kernel": 4,
        "ssm.inner_size": inner,
        "ssm.state_size": 128,
        "ssm.time_step_rank": value_heads,
        "ssm.group_count": 16,
    }
    if mtp_layers:
        keys["nextn_predict_layers"] = mtp_layers
    model = Model(
        arch, layers=layers + mtp_layers, head_size=256, vocab=248320, ctx=262144, keys=keys, tied=False, **shape
    )
    embd = model.embd
    for layer in range(model.layers):
        model.norms(layer, "attn_norm", "post_attention_norm")
        if "expert_count" in keys:
            model.norms(layer, "ffn_gate_inp_shexp")
        if (layer + 1) % 4 == 0 or layer >= layers:
            model.attention(layer, gated=True)
            model.norms(layer, "attn_q_norm", "attn_k_norm", size=256)
        else:
            model.add(f"blk.{layer}.attn_qkv", Quant.Q6_K, embd, 4096 + inner)
            model.add(f"blk.{layer}.attn_gate", Quant.Q4_K, embd, inner)
            model.add(f"blk.{layer}.ssm_conv1d", Quant.F32, 4, 4096 + inner)
            model.add(f"blk.{layer}.ssm_out", Quant.Q4_K, inner, embd)
            model.add(f"blk.{layer}.ssm_beta", Quant.Q4_K, embd, value_heads)
            model.add(f"blk.{layer}.ssm_alpha", Quant.Q4_K, embd, value_heads)
            model.norms(layer, "ssm_dt.bias", "ssm_a", size=value_heads)
            model.norms(layer, "ssm_norm", size=128)
        if "expert_count" in keys:
            model.experts(layer)
            model.ffn(layer, 512, "_shexp")
        else:
            model.ffn(layer, keys["feed_forward_length"])
        if layer >= layers:
            model.add(f"blk.{layer}.nextn.eh_proj", Quant.Q8_0, 2 * embd, embd)
            model.norms(layer, "nextn.enorm", "nextn.hnorm", "nextn.shared_head_norm")
    return model


def qwen35_moe(mtp_layers: int = 0) -> Model:
    keys = moe(256, 8, 512) | {"expert_shared_feed_forward_length": 512}
    return qwen35(
        "qwen35moe", layers=40, embd=2048, heads=16, kv_heads=2, value_heads=32, keys=keys, mtp_layers=mtp_layers
    )


def qwen35_dense() -> Model:
    keys = {"feed_forward_length": 17408}
    return qwen35("qwen35", layers=64, embd=5120, heads=24, kv_heads=4, value_heads=48, keys=keys, mtp_layers=1)


def glm_flash() -> Model:
    keys = moe(64, 4, 1536) | {
        "feed_forward_length": 10240,
        "leading_dense_block_count": 1,
        "expert_shared_count": 1,
        "attention.q_lora_rank": 768,
        "attention.kv_lora_rank": 512,
        "attention.value_length": 512,
        "attention.key_length_mla": 256,
        "attention.value_length_mla": 256,
        "rope.dimension_count": 64,
    }
    model = Model(
        "deepseek2", layers=47, embd=2048, heads=20, kv_heads=1, head_size=576, vocab=154880, ctx=202752, keys=keys
    )
    for layer in range(model.layers):
        model.norms(layer, "attn_norm", "ffn_norm")
        model.norms(layer, "attn_q_a_norm", size=768)
        model.norms(layer, "attn_kv_a_norm", size=512)
        model.add(f"blk.{layer}.attn_q_a", Quant.Q4_K, 2048, 768)
        model.add(f"blk.{layer}.attn_q_b", Quant.Q4_K, 768, 5120)
        model.add(f"blk.{layer}.attn_kv_a_mqa", Quant.Q8_0, 2048, 576)
        model.add(f"blk.{layer}.attn_k_b", Quant.Q8_0, 192, 512, 20)
        model.add(f"blk.{layer}.attn_v_b", Quant.Q8_0, 512, 256, 20)
        model.add(f"blk.{layer}.attn_output", Quant.Q4_K, 5120, 2048)
        if layer == 0:
            model.ffn(layer, 10240)
        else:
            model.experts(layer)
            model.ffn(layer, 1536, "_shexp")
    return model


MODELS: dict[str, Callable[[], Model]] = {
    "llama-3.1-8b": lambda: dense(
        "llama", layers=32, embd=4096, heads=32, kv_heads=8, ff=14336, vocab=128256, ctx=131072
    ),
    "mistral-7b": lambda: dense("llama", layers=32, embd=4096, heads=32, kv_heads=8, ff=14336, vocab=32768, ctx=32768),
    "qwen3-32b": lambda: dense("qwen3", layers=64, embd=5120, heads=64, kv_heads=8, ff=25600, vocab=151936, ctx=40960),
    "gemma-3-27b": lambda: dense(
        "gemma3",
        layers=62,
        embd=5376,
        heads=32,
        kv_heads=16,
        ff=21504,
        vocab=262208,
        ctx=131072,
        keys={"attention.sliding_window": 1024},
    ),
    "qwen3-30b-a3b": qwen3_moe,
    "gpt-oss-20b": lambda: gpt_oss(layers=24, experts=32),
    "gpt-oss-120b": lambda: gpt_oss(layers=36, experts=128),
    "qwen3.5-35b-a3b": qwen35_moe,
    "glm-4.7-flash": glm_flash,
    "qwen3.6-27b-mtp": qwen35_dense,
    "qwen3.6-35b-a3b-mtp": lambda: qwen35_moe(mtp_layers=1),
    "qwen3-0.6b": lambda: dense("qwen3", layers=28, embd=1024, heads=16, kv_heads=8, ff=3072, vocab=151936, ctx=40960),
}


def write(path: Path, name: str, model: Model, tokens: list[str], scores: list[float], kinds: list[int]) -> None:
    writer = gguf.GGUFWriter(path, model.arch)
    writer.add_name(name + " (shape only)")
    adders: dict[type, Callable[[str, Any], None]] = {
        int: writer.add_uint32,
        float: writer.add_float32,
        list: writer.add_array,
    }
    for key, value in model.keys.items():
        adders[type(value)](f"{model.arch}.{key}", value)
    padding = model.vocab - len(tokens)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens + [f"[PAD{number}]" for number in range(padding)])
    writer.add_token_scores(scores + [-1e9] * padding)
    writer.add_token_types(kinds + [int(gguf.TokenType.UNUSED)] * padding)
    size = 0
    for tensor, (kind, shape) in model.tensors.items():
        block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        n_bytes = int(np.prod(shape)) // block * block_bytes
        writer.add_tensor_info(tensor, shape[::-1], np.dtype(np.float32), n_bytes, raw_dtype=kind)
        size += writer.ggml_pad(n_bytes, 32)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        file.truncate(writer.ggml_pad(path.stat().st_size, 32) + size)


def main(vocab_folder: Path, out_folder: Path) -> None:
    fields = gguf.GGUFReader(vocab_folder / "ggml-vocab-llama-spm.gguf").fields
    vocab = [fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "scores", "token_type")]
    # Every logit is zero, so sampling takes one of the lowest ids: those must be printable words.
    for column in vocab:
        column[3:259], column[1000:1256] = column[1000:1256], column[3:259]
    out_folder.mkdir(parents=True, exist_ok=True)
    for name, build in MODELS.items():
        write(out_folder / f"{name}.gguf", name, build(), *vocab)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
