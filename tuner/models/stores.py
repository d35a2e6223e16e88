"""The folders in which models are looked for: other programs' stores, and those that the user added."""

import contextlib
import json
import os
import sqlite3
import sys
from pathlib import Path
from typing import Any

import platformdirs

from tuner.core.errors import InputError, JobError
from tuner.core.files import replacing
from tuner.core.paths import data_dir, make_data_dir
from tuner.core.text import read_text

OLLAMA_SERVICE_FOLDERS = "/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/lib/ollama"
_MAX_SETTINGS_BYTES = 1 << 20
_LOCK_SECONDS = 0.5


def model_stores() -> list[tuple[str, Path]]:
    """List the folders to search, whether or not they exist, each after the name of the program that owns it."""
    stores: list[tuple[str, str | Path]] = [("Hugging Face", _hugging_face_cache()), ("llama.cpp", _llama_cpp_cache())]
    stores += [("LM Studio", folder) for folder in _lm_studio_folders()]
    stores += [("Ollama", folder) for folder in _ollama_folders()]
    stores += [("Jan", folder / "llamacpp" / "models") for folder in _jan_folders()]
    stores += [(Path(folder).name or folder, folder) for folder in added_folders()]
    absolute = [(owner, _absolute(folder)) for owner, folder in stores]
    return list(dict.fromkeys(absolute))


def added_folders() -> list[str]:
    saved = read_json(_list_file())
    if not isinstance(saved, list):
        return []
    return [folder for folder in saved if _is_path(folder)]


def add_folder(folder: str) -> None:
    if not os.path.isdir(_absolute(folder)):  # noqa: PTH112 (Path's raises for a name that is too long)
        raise InputError(f"{folder} is not a folder. Give one that holds GGUF files.")
    _save([*added_folders(), str(_absolute(folder))])


def forget_folder(folder: str) -> None:
    """Stop searching an added folder. Its files stay."""
    path = str(_absolute(folder))
    if path not in added_folders():
        raise InputError(f"{folder} is not among the added folders. Give one that is.")
    _save([each for each in added_folders() if each != path])


def read_json(path: Path) -> Any:
    """Return None for a file that is missing or damaged, which is no reason not to list the other models."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        if path.is_file() and path.stat().st_size <= _MAX_SETTINGS_BYTES:
            return json.loads(path.read_bytes())
    return None


def _hugging_face_cache() -> Path:
    if hub := os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE"):
        return Path(hub)
    if home := os.environ.get("HF_HOME"):
        return Path(home) / "hub"
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache) / "huggingface" / "hub"


def _llama_cpp_cache() -> str | Path:
    return os.environ.get("LLAMA_CACHE") or platformdirs.user_cache_path("llama.cpp", appauthor=False, opinion=False)


def _ollama_folders() -> list[str | Path]:
    folders: list[str | Path] = [*_chosen_in_ollamas_app()]
    if chosen := os.environ.get("OLLAMA_MODELS"):
        folders.append(chosen)
    folders.append(Path.home() / ".ollama" / "models")
    if os.name != "nt":
        folders += OLLAMA_SERVICE_FOLDERS
    return folders


def _chosen_in_ollamas_app() -> list[str]:
    """Return the folder that the app's settings name, if any. Its database holds chats too, which are not read."""
    home = Path.home() / ".ollama" if sys.platform == "linux" else platformdirs.user_data_path("Ollama", False)
    address = f"{(home / 'db.sqlite').absolute().as_uri()}?mode=ro"
    try:
        with contextlib.closing(sqlite3.connect(address, timeout=_LOCK_SECONDS, uri=True)) as database:
            rows = database.execute("SELECT models FROM settings LIMIT 1").fetchall()
    except sqlite3.Error:
        return []
    return [folder for (folder,) in rows if _is_path(folder)]


def _jan_folders() -> list[Path]:
    """Return Jan's usual data folder, and the one that its settings name. Those lie in one of two places."""
    applications = platformdirs.user_data_path(roaming=True)
    folders = [applications / "Jan" / "data"]
    for name in ("Jan", "jan.ai.app"):
        settings = read_json(applications / name / "settings.json")
        if isinstance(settings, dict) and _is_path(settings.get("data_folder")):
            folders.append(Path(settings["data_folder"]))
    return folders


def _lm_studio_folders() -> list[Path]:
    """LM Studio's settings can move its models, and a pointer file can move its home, settings included."""
    homes = [Path.home() / ".lmstudio", Path.home() / ".cache" / "lm-studio"]
    moved_home = _read_pointer(Path.home() / ".lmstudio-home-pointer")
    if _is_path(moved_home):
        homes.insert(0, Path(moved_home))
    folders = []
    for home in homes:
        settings = read_json(home / "settings.json")
        if isinstance(settings, dict) and _is_path(settings.get("downloadsFolder")):
            folders.append(Path(settings["downloadsFolder"]))
    return folders + [home / "models" for home in homes]


def _read_pointer(file: Path) -> Any:
    """Return the path that a file holds, either as JSON or bare."""
    with contextlib.suppress(InputError, OSError):
        if file.is_file():
            return read_json(file) or read_text(str(file), _MAX_SETTINGS_BYTES).strip()
    return None


def _is_path(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value and Path(value).is_absolute()


def _absolute(folder: str | Path) -> Path:
    expanded = Path(os.path.expanduser(folder))  # noqa: PTH111 (Path's raises for an unknown user)
    return Path(os.path.normpath(expanded.absolute()))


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
