"""Finding the models on this PC. Only names and sizes are read."""

import contextlib
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tuner.models.stores import model_stores, read_json

MOST_FOLDERS = 5000  # looked into below each root, so that a huge cache cannot keep a disk busy
_SHARD = re.compile(r"(.*)-(\d{5})-of-(\d{5})")
_OLLAMA_WEIGHTS = "application/vnd.ollama.image.model"


@dataclass(frozen=True)
class FoundModel:
    path: str  # of the first shard
    name: str
    source: str
    file_bytes: int  # of all shards


def find_models(recent: Iterable[str] = ()) -> list[FoundModel]:
    """The recent ones that still exist, in their order, and then the others by name."""
    stored = [model for source, root in model_stores() for model in models_in(root, source)]
    names = {model.path: model.name for model in stored}  # Ollama's files have no telling name of their own
    opened = [_describe(Path(path), "Recent", names.get(path)) for path in recent]
    found: dict[str, FoundModel] = {}
    for model in [*filter(None, opened), *sorted(stored, key=lambda model: model.name.casefold())]:
        found.setdefault(os.path.realpath(model.path), model)  # several snapshots or tags can lead to one file
    return list(found.values())


def models_in(root: Path, source: str) -> list[FoundModel]:
    files = [path for path in _files(root) if path.suffix.lower() == ".gguf" and "mmproj" not in path.name.lower()]
    found = [_describe(path, source) for path in files]
    found += [_describe(path, source, name) for name, path in _ollama_models(root)]
    return [model for model in found if model]


def _files(root: Path) -> Iterator[Path]:
    """The shallowest first. Linked folders count, since that is how people move a store to another disk."""
    waiting, seen = deque([root]), set[str]()
    while waiting and len(seen) < MOST_FOLDERS:
        folder, entries = waiting.popleft(), []
        if (real := os.path.realpath(folder)) not in seen:
            seen.add(real)
            with contextlib.suppress(OSError), os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            with contextlib.suppress(OSError):
                if entry.name.startswith("."):
                    continue
                if entry.is_dir():
                    waiting.append(Path(entry))
                elif entry.is_file():
                    yield Path(entry)


def _ollama_models(root: Path) -> Iterator[tuple[str, Path]]:
    """Each manifest lies at HOST/OWNER/MODEL/TAG, and names its weights among the blobs."""
    for path in _files(root / "manifests"):
        *model, tag = path.relative_to(root / "manifests").parts
        name = "/".join(model).removeprefix("registry.ollama.ai/").removeprefix("library/")
        with contextlib.suppress(TypeError, KeyError):
            for layer in read_json(path)["layers"]:
                if layer["mediaType"] == _OLLAMA_WEIGHTS and re.fullmatch("sha256:[0-9a-f]+", layer["digest"]):
                    yield f"{name}:{tag}", root / "blobs" / layer["digest"].replace(":", "-")


def _describe(path: Path, source: str, name: str | None = None) -> FoundModel | None:
    """None for a later shard, and for a model with a file missing."""
    stem, files = path.stem, iter([path])
    if shard := _SHARD.fullmatch(path.stem):
        stem, number, count = shard.groups()
        if int(number) != 1:
            return None
        files = (path.with_stem(f"{stem}-{each:05}-of-{count}") for each in range(1, int(count) + 1))
    try:
        return FoundModel(str(path), name or stem, source, sum(file.stat().st_size for file in files))
    except (OSError, ValueError):
        return None
