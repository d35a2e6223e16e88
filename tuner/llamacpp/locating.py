"""Finding the files that a pasted command names. Nothing is downloaded."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from tuner.core.errors import InputError
from tuner.core.options import OwnCommand
from tuner.llamacpp.catalogue import Option, last_values, name_of
from tuner.models.discovery import models_in
from tuner.models.stores import model_stores

_LISTS = ("--lora", "--lora-scaled", "--control-vector", "--control-vector-scaled")
_READ_IN_TRIALS = ("--mmproj", "--model-draft", "--chat-template-file", "--lookup-cache-static", *_LISTS)
_OTHER_PATHS = (
    "--api-key-file", "--ssl-key-file", "--ssl-cert-file", "--grammar-file", "--json-schema-file", "--path",
    "--ui-config-file", "--mcp-servers-config", "--slot-save-path", "--media-path", "--log-file",
    "--log-prompts-dir", "--lookup-cache-dynamic", "--video-ffmpeg-dir", "--file",
)  # fmt: skip
_USUAL_QUANTISATION = "Q4_K_M"


def locate_model(command: OwnCommand) -> str:
    if not command.model:
        raise InputError("The command names no model. Give the model too.")
    if command.source:
        found = _downloaded(command.model, _file_of(command))
    else:
        found = _existing(command.model, command.folders)
    if not found:
        where = "has not been downloaded to this machine" if command.source else "is no file on this machine"
        raise InputError(f"The command's model, {command.model}, {where}. Give the model's file too.")
    return found


def with_files_found(command: OwnCommand, model: str) -> OwnCommand:
    """With full paths, so that the export runs from anywhere, and with what -hf would add by itself."""
    flags = with_absolute_paths([_with_draft_found(option) for option in command.flags], command.folders)
    if not (command.source and _is_from(model, command.model, _file_of(command))):
        return replace(command, flags=tuple(flags), source=())
    if not last_values(flags).keys() & {"--mmproj", "--no-mmproj"} and (projector := _projector_beside(Path(model))):
        flags.append(("--mmproj", projector))
    return replace(command, flags=tuple(flags))


def with_absolute_paths(options: Sequence[Option], folders: Sequence[str]) -> list[Option]:
    """Gives a full path to each file that these options name, so that they hold from any folder.

    A relative path is looked for in the first of `folders`, which may itself be relative to the others, then in the
    current folder, then in the others. Raises InputError for a missing file that trials would read.
    """
    return [_with_absolute_path(option, folders) for option in options]


def _with_absolute_path(option: Option, folders: Sequence[str]) -> Option:
    name = name_of(option[0])
    if name not in (*_READ_IN_TRIALS, *_OTHER_PATHS) or len(option) != 2 or not option[1]:
        return option
    flag, value = option
    located = []
    for item in value.split(",") if name in _LISTS else [value]:
        path, scale = item, ""
        if name.endswith("-scaled") and (scaled := re.fullmatch(r"(.+)(:-?[0-9.]+)", item)):
            path, scale = scaled.groups()
        found = _existing(path, folders)
        if not found and name in _READ_IN_TRIALS:
            raise InputError(f"The command's {flag} names {path}, which is not here. Correct it, or leave it out.")
        located.append((found or _expected(path, folders)) + scale)
    return flag, ",".join(located)


def _with_draft_found(option: Option) -> Option:
    if name_of(option[0]) == "--hf-repo-draft" and option[1:] and (draft := _downloaded(option[1], "")):
        return "--model-draft", draft
    return option


def _existing(path: str, folders: Sequence[str]) -> str:
    own, *others = folders or ("",)
    if os.sep == "/" and "\\" in path + own:  # they may be from a script for Windows
        slashed = [each.replace("\\", "/") for each in (path, own)]
        if found := _existing(slashed[0], [slashed[1], *others]):
            return found
    for folder in (own, *(str(Path(other, own)) for other in others), "", *others):
        candidate = Path(os.path.expanduser(folder), os.path.expanduser(path))  # noqa: PTH111
        if path and os.path.exists(candidate):  # noqa: PTH110 (False for any path that cannot be looked at)
            return str(candidate.absolute())
    return ""


def _expected(path: str, folders: Sequence[str]) -> str:
    """Where a file that is not there yet, such as a log, would be."""
    path = os.path.expanduser(path)  # noqa: PTH111 (never raises)
    if not folders or PureWindowsPath(path).anchor:  # by Windows's rules, /logs and C:/logs both have an anchor
        return path
    folder = _existing(folders[0], ("", *folders[1:]))
    return str(Path(folder, path)) if folder else path


def _file_of(command: OwnCommand) -> str:
    return "".join(command.source[3:])


def _downloaded(reference: str, file: str) -> str:
    stored = (model.path for source, root in model_stores() for model in models_in(root, source))
    paths = [path for path in stored if _is_from(path, reference, file)]
    return min(paths, key=lambda path: (_USUAL_QUANTISATION not in path.upper(), len(path)), default="")


def _is_from(path: str, reference: str, file: str) -> bool:
    """In the Hugging Face cache the repository names a folder; in llama.cpp's older one it starts the file's name."""
    repository, _, quantisation = reference.lower().partition(":")
    *folders, name = Path(path.lower()).parts
    in_cache = f"models--{repository.replace('/', '--')}" in folders or name.startswith(
        repository.replace("/", "_") + "_"
    )
    if file:
        return in_cache and name.endswith(Path(file.lower()).name)
    return in_cache and (quantisation in ("", "latest") or bool(re.search(f"{re.escape(quantisation)}[.-]", name)))


def _projector_beside(model: Path) -> str | None:
    snapshot = next((folder for folder in model.parents if folder.parent.name == "snapshots"), None)
    if snapshot:
        found = [*model.parent.glob("*mmproj*.gguf"), *snapshot.glob("*mmproj*.gguf")]
    else:
        start = "_".join(model.name.split("_")[:2])
        found = [path for path in model.parent.glob("*mmproj*.gguf") if path.name.startswith(f"{start}_")]
    return str(min(found)) if found else None
