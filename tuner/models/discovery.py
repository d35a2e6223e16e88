"""Finding the models that other programs have downloaded. Only names and sizes are read."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs

MOST_FOLDERS = 5000  # looked into below each root, so that a huge cache cannot keep a disk busy
_SHARD = re.compile(r"(.*)-(\d{5})-of-(\d{5})")


@dataclass(frozen=True)
class FoundModel:
    path: str  # of the first shard
    name: str
    source: str
    file_bytes: int  # of all shards


def find_models(recent: Iterable[str] = ()) -> list[FoundModel]:
    """The recent ones that still exist, in their order, and then the downloaded ones by name."""
    downloaded = [(path, source) for source, root in _roots() for path in _gguf_files(root)]
    downloaded.sort(key=lambda pair: pair[0].name.casefold())
    found: dict[str, FoundModel] = {}
    for path, source in [*((Path(path), "Recent") for path in recent), *downloaded]:
        if model := _describe(path, source):
            found.setdefault(os.path.realpath(path), model)  # several snapshots can link to one file
    return list(found.values())


def _roots() -> list[tuple[str, Path]]:
    home, variable = Path.home(), os.environ.get
    cache = Path(variable("XDG_CACHE_HOME") or home / ".cache")
    hub = variable("HF_HUB_CACHE") or Path(variable("HF_HOME") or cache / "huggingface") / "hub"
    llama = variable("LLAMA_CACHE") or platformdirs.user_cache_path("llama.cpp", appauthor=False, opinion=False)
    return [
        ("Hugging Face", Path(hub)),
        ("llama.cpp", Path(llama)),
        ("LM Studio", home / ".lmstudio" / "models"),
        ("LM Studio", home / ".cache" / "lm-studio" / "models"),
    ]


def _gguf_files(root: Path) -> Iterator[Path]:
    for folder, _, names in itertools.islice(os.walk(root), MOST_FOLDERS):
        for name in names:
            if name.lower().endswith(".gguf") and "mmproj" not in name.lower():
                yield Path(folder, name)


def _describe(path: Path, source: str) -> FoundModel | None:
    """None for a later shard, and for a model with a file missing."""
    name, files = path.stem, iter([path])
    if shard := _SHARD.fullmatch(path.stem):
        name, number, count = shard.groups()
        if int(number) != 1:
            return None
        files = (path.with_stem(f"{name}-{each:05}-of-{count}") for each in range(1, int(count) + 1))
    try:
        return FoundModel(str(path), name, source, sum(file.stat().st_size for file in files))
    except OSError:
        return None
