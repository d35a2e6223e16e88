"""The folders in which models are looked for: other programs' stores, and those that the user added."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

import platformdirs

from tuner.core.errors import InputError, JobError
from tuner.core.files import replacing
from tuner.core.paths import data_dir, make_data_dir
from tuner.core.text import read_text

OLLAMA_SERVICE_FOLDERS = "/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/lib/ollama"
_LARGEST_FILE = 1 << 20


def model_stores() -> list[tuple[str, Path]]:
    """Each with its owner's name, whether or not it exists."""
    home, variable = Path.home(), os.environ.get
    cache = Path(variable("XDG_CACHE_HOME") or home / ".cache")
    hub = variable("HF_HUB_CACHE") or variable("HUGGINGFACE_HUB_CACHE")
    llama = variable("LLAMA_CACHE") or platformdirs.user_cache_path("llama.cpp", appauthor=False, opinion=False)
    ollama = [variable("OLLAMA_MODELS"), home / ".ollama" / "models", *(OLLAMA_SERVICE_FOLDERS * (os.name != "nt"))]
    stores = [
        ("Hugging Face", hub or Path(variable("HF_HOME") or cache / "huggingface") / "hub"),
        ("llama.cpp", llama),
        *(("LM Studio", folder) for folder in _lm_studio(home)),
        *(("Ollama", folder) for folder in ollama if folder),
        *((Path(folder).name or folder, folder) for folder in added_folders()),
    ]
    return list(dict.fromkeys((owner, _absolute(folder)) for owner, folder in stores))


def added_folders() -> list[str]:
    saved = read_json(_list_file())
    return [folder for folder in saved if _is_path(folder)] if isinstance(saved, list) else []


def add_folder(folder: str) -> None:
    if not os.path.isdir(_absolute(folder)):  # noqa: PTH112 (Path's raises for a name that is too long)
        raise InputError(f"{folder} is not a folder. Give one that holds GGUF files.")
    _save([*added_folders(), str(_absolute(folder))])


def forget_folder(folder: str) -> None:
    """Its files stay."""
    if (path := str(_absolute(folder))) not in added_folders():
        raise InputError(f"{folder} is not among the added folders. Give one that is.")
    _save([each for each in added_folders() if each != path])


def read_json(path: Path) -> Any:
    """None for a file that is missing or damaged: it is no reason not to list the other models."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(_read(path))
    return None


def _read(path: Path) -> str:
    with contextlib.suppress(InputError, OSError):
        return read_text(str(path), _LARGEST_FILE) if path.is_file() else ""
    return ""


def _lm_studio(home: Path) -> list[Path]:
    """Both its home and its models can be moved."""
    homes = [home / ".lmstudio", home / ".cache" / "lm-studio"]
    pointer = home / ".lmstudio-home-pointer"
    if _is_path(moved := read_json(pointer) or _read(pointer).strip()):
        homes.insert(0, Path(moved))
    settings = [read_json(each / "settings.json") for each in homes]
    chosen = [each.get("downloadsFolder") for each in settings if isinstance(each, dict)]
    return [Path(str(folder)) for folder in chosen if _is_path(folder)] + [each / "models" for each in homes]


def _is_path(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value and Path(value).is_absolute()


def _absolute(folder: str | Path) -> Path:
    return Path(os.path.normpath(Path(os.path.expanduser(folder)).absolute()))  # noqa: PTH111 (never raises)


def _list_file() -> Path:
    return data_dir() / "model-folders.json"


def _save(folders: list[str]) -> None:
    path = _list_file()
    try:
        make_data_dir()
        with replacing(path) as partial:
            partial.write_text(json.dumps(list(dict.fromkeys(folders)), indent=2))
    except OSError as error:
        raise JobError(f"{path} cannot be written: {error.strerror}. Set GGUF_TUNER_HOME to another folder.") from None
