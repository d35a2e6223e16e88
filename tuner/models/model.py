"""A GGUF model as the tuner sees it: its shape, and the bytes in each layer."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from tuner.core.errors import InputError
from tuner.core.units import MIB, size_text
from tuner.models.attention import KNOWN_ARCHITECTURES, Attention, attention_of
from tuner.models.header import Header, SkippedArray, Tensor, read_header
from tuner.models.metadata import Metadata

MAX_LAYERS = 1024
# What llama.cpp's --n-cpu-moe and --n-cpu-ffn match after "blk.N".
EXPERT_TENSORS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
FFN_TENSORS = r"\.ffn_(up|down|gate)\."
_SHARD = re.compile(r"(.*)-(\d{5})-of-(\d{5})(\.gguf)", re.IGNORECASE)
_LAYER = re.compile(r"blk\.(\d{1,6})\.")


@dataclass(frozen=True)
class Weights:
    bytes: int = 0
    parameters: int = 0


@dataclass(frozen=True)
class Layer:
    experts: Weights
    ffn: Weights
    rest: Weights
    attention: Attention


@dataclass(frozen=True)
class Model:
    path: str  # of the first shard
    name: str
    architecture: str
    quantisation: str
    file_bytes: int  # of all shards
    shards: int
    modified_ns: int
    trained_context: int
    vocabulary: int
    embedding: int
    heads: int
    ffn_width: int
    expert_count: int
    experts_used: int
    layers: tuple[Layer, ...]
    input_bytes: int  # always stay in RAM
    output: Weights
    tied_bytes: int  # of the output layer, where it is the input's embedding again
    largest_tensor_bytes: int

    @property
    def is_moe(self) -> bool:
        return self.expert_count > 0 and any(layer.experts.bytes for layer in self.layers)

    @property
    def is_known(self) -> bool:
        """Whether the memory formula covers this architecture."""
        return self.architecture in KNOWN_ARCHITECTURES

    def facts(self) -> dict[str, str]:
        shards = f" in {self.shards} files" if self.shards > 1 else ""
        return {
            "Architecture": self.architecture,
            "Layers": str(len(self.layers)),
            "Experts": f"{self.expert_count}, {self.experts_used} per token" if self.is_moe else "none (dense)",
            "Size": f"{size_text(self.file_bytes / MIB)}{shards}, mostly {self.quantisation}",
            "Trained context": f"{self.trained_context:,} tokens" if self.trained_context else "unknown",
        }


def open_model(path: str | PathLike[str]) -> Model:
    """Reads the header of a GGUF model; any shard of a split one will do."""
    # Links stay unresolved: in the Hugging Face cache only the link has the shard's name.
    paths, headers = _read_shards(Path(path).expanduser().absolute())
    keys = Metadata(headers[0].metadata)
    tensors = [tensor for header in headers for tensor in header.tensors]
    _require_language_model(paths[0], keys, tensors)

    by_layer: dict[int | None, list[Tensor]] = defaultdict(list)
    kinds: Counter[str] = Counter()
    for tensor in tensors:
        match = _LAYER.match(tensor.name)
        by_layer[int(match[1]) if match else None].append(tensor)
        kinds[tensor.kind] += tensor.bytes
    count = keys.number("block_count")
    loaded = count - keys.number("nextn_predict_layers")
    unloaded = Layer(Weights(), Weights(), Weights(), Attention())  # still counts for -ngl
    inputs = [tensor for tensor in by_layer[None] if re.search("token_embd|pos_embd|position_embd", tensor.name)]
    outputs = list(set(by_layer[None]) - set(inputs))
    has_output = any(tensor.name == "output.weight" for tensor in outputs)
    tied = [] if has_output else [tensor for tensor in inputs if tensor.name == "token_embd.weight"]
    tokens = headers[0].metadata.get("tokenizer.ggml.tokens")
    return Model(
        path=str(paths[0]),
        name=keys.text("general.name") or paths[0].stem,
        architecture=keys.architecture,
        quantisation=kinds.most_common(1)[0][0],
        file_bytes=sum(header.file_bytes for header in headers),
        shards=len(paths),
        modified_ns=max(shard.stat().st_mtime_ns for shard in paths),
        trained_context=keys.number("context_length"),
        vocabulary=tokens.length if isinstance(tokens, SkippedArray) else keys.number("vocab_size"),
        embedding=keys.number("embedding_length"),
        heads=keys.number("attention.head_count"),
        ffn_width=keys.number("feed_forward_length"),
        expert_count=keys.number("expert_count"),
        experts_used=keys.number("expert_used_count"),
        layers=tuple(_layer(by_layer[i], attention_of(keys, i)) if i < loaded else unloaded for i in range(count)),
        input_bytes=_weights(inputs).bytes,
        output=_weights(outputs + tied),
        tied_bytes=_weights(tied).bytes,
        largest_tensor_bytes=max((tensor.bytes for i in range(loaded) for tensor in by_layer[i]), default=0),
    )


def _read_shards(picked: Path) -> tuple[list[Path], list[Header]]:
    header = read_header(picked)
    count = header.metadata.get("split.count")
    if not isinstance(count, int) or count <= 1:
        return [picked], [header]
    name = _SHARD.fullmatch(picked.name)
    if not name or int(name[3]) != count:
        raise InputError(
            f"{picked} is one of {count} shards, but its name does not say which. "
            f"Give the files their original names, NAME-00001-of-{count:05}.gguf and so on."
        )
    paths = [picked.with_name(f"{name[1]}-{number:05}-of-{name[3]}{name[4]}") for number in range(1, count + 1)]
    for number, path in enumerate(paths, 1):
        if not path.exists():
            raise InputError(f"Shard {number} of {count} is missing: {path}. Download it into the same folder.")
    return paths, [header if path == picked else read_header(path) for path in paths]


def _require_language_model(path: Path, keys: Metadata, tensors: Sequence[Tensor]) -> None:
    kind = keys.text("general.type")
    if kind == "adapter" or keys.text("adapter.type"):
        raise InputError(f"{path} is a LoRA adapter, not a model. Pick the model that it was made for.")
    if kind in ("mmproj", "clip-vision") or keys.architecture == "clip":
        raise InputError(f"{path} is a projector (mmproj) for images or sound, not a model. Pick the model beside it.")
    if not keys.number("block_count") or not any(_LAYER.match(tensor.name) for tensor in tensors):
        raise InputError(f"{path} holds no language model layers. Pick a GGUF file with a model's weights.")
    if keys.number("block_count") > MAX_LAYERS:
        raise InputError(f"{path} claims more than {MAX_LAYERS} layers, so it is damaged. Download it again.")
    if keys.raw("attention.causal") is False:
        raise InputError(f"{path} is an embedding or reranking model. Pick a model that generates text.")


def _weights(tensors: Sequence[Tensor]) -> Weights:
    return Weights(sum(tensor.bytes for tensor in tensors), sum(math.prod(tensor.shape) for tensor in tensors))


def _layer(tensors: Sequence[Tensor], attention: Attention) -> Layer:
    groups: list[list[Tensor]] = [[], [], []]
    for tensor in tensors:
        index = 0 if re.search(EXPERT_TENSORS, tensor.name) else 1 if re.search(FFN_TENSORS, tensor.name) else 2
        groups[index].append(tensor)
    experts, ffn, rest = map(_weights, groups)
    return Layer(experts, ffn, rest, attention)
