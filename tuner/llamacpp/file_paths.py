"""Finds the files that a pasted command names. Nothing is downloaded.

`folders` is always as in `OwnCommand.folders`: first the folder that the command starts in, which may itself be
relative, and then others from which a relative path may start.
"""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from tuner.core.errors import InputError
from tuner.core.options import OwnCommand
from tuner.llamacpp.flag_table import look_up, name_of
from tuner.llamacpp.flags import Option, last_values, parse
from tuner.models.discovery import models_in
from tuner.models.stores import model_stores

_USUAL_QUANTISATION = "Q4_K_M"  # what -hf takes if it is given none
_PATH_WITH_SCALE = re.compile(r"(.+)(:-?[0-9.]+)")
_PROJECTORS = "*mmproj*.gguf"


def locate_model(command: OwnCommand) -> str:
    """Returns the path of the command's model. Raises InputError if it is not on this machine."""
    if not command.model:
        raise InputError("The command names no model. Give the model too.")
    if command.source:
        found = _downloaded(command.model, _file_in_repository(command))
        cause = "has not been downloaded to this machine"
    else:
        found = _existing(command.model, command.folders)
        cause = "is no file on this machine"
    if not found:
        raise InputError(f"The command's model, {command.model}, {cause}. Give the model's file too.")
    return found


def with_files_found(command: OwnCommand, model: str) -> OwnCommand:
    """Returns the command with full paths, so that the export runs from anywhere, and with what -hf adds by itself.

    `model` is the path of the file that is tuned. The command keeps its -hf only if that file came from there.
    """
    flags = with_absolute_paths([_with_draft_found(option) for option in command.flags], command.folders)
    if not (command.source and _is_from(model, command.model, _file_in_repository(command))):
        return replace(command, flags=tuple(flags), source=())
    settles_projector = last_values(flags).keys() & {"--mmproj", "--no-mmproj"}
    if not settles_projector and (projector := _projector_beside(Path(model))):
        flags.append(("--mmproj", projector))
    return replace(command, flags=tuple(flags))


def with_absolute_paths(options: Sequence[Option], folders: Sequence[str]) -> list[Option]:
    """Gives a full path to each file that these options name, so that they hold from any folder.

    Raises InputError for a missing file that trials would read.
    """
    return [_with_absolute_path(option, folders) for option in options]


def with_each_path(option: Option, change: Callable[[str], str]) -> Option:
    """Returns the option with `change` applied to each path in it. A flag may take a list, or paths with scales."""
    flag = look_up(option[0])
    if not flag.path or len(option) != 2 or not option[1]:
        return option
    spelling, value = option
    items = value.split(",") if flag.repeats == "as a list" else [value]
    changed = []
    for item in items:
        path, scale = item, ""
        if flag.name.endswith("-scaled") and (scaled := _PATH_WITH_SCALE.fullmatch(item)):
            path, scale = scaled.groups()
        changed.append(change(path) + scale)
    return spelling, ",".join(changed)


def _with_absolute_path(option: Option, folders: Sequence[str]) -> Option:
    def located(path: str) -> str:
        found = _existing(path, folders)
        if not found and look_up(option[0]).path == "read in trials":
            raise InputError(f"The command's {option[0]} names {path}, which is not here. Correct it, or leave it out.")
        return found or _expected(path, folders)

    return with_each_path(option, located)


def _with_draft_found(option: Option) -> Option:
    """Names a draft model by its file if its repository has been downloaded, because trials may not download."""
    flag, *values = option
    if name_of(flag) != "--hf-repo-draft" or not values:
        return option
    draft = _downloaded(values[0], "")
    return ("--model-draft", draft) if draft else option


def _existing(path: str, folders: Sequence[str]) -> str:
    """Returns the full path of the file if it is there, or else an empty string."""
    if not path:
        return ""
    start, *others = folders or ("",)
    # A script for Windows may be tuned on another system.
    if os.sep == "/" and "\\" in path + start:
        found = _existing(path.replace("\\", "/"), [start.replace("\\", "/"), *others])
        if found:
            return found
    start_within_others = [str(Path(other, start)) for other in others]
    current_folder = ""
    for folder in (start, *start_within_others, current_folder, *others):
        candidate = Path(os.path.expanduser(folder), os.path.expanduser(path))  # noqa: PTH111 (never raises)
        if os.path.exists(candidate):  # noqa: PTH110 (False for any path that cannot be looked at)
            return str(candidate.absolute())
    return ""


def _expected(path: str, folders: Sequence[str]) -> str:
    """Returns where a file that is not there yet, such as a log, would be."""
    path = os.path.expanduser(path)  # noqa: PTH111 (never raises)
    if not folders or PureWindowsPath(path).anchor:  # by Windows's rules, /logs and C:/logs both have an anchor
        return path
    start, *others = folders
    folder = _existing(start, ("", *others))
    return str(Path(folder, path)) if folder else path


def _file_in_repository(command: OwnCommand) -> str:
    return last_values(parse(command.source)).get("--hf-file", "")


def _downloaded(reference: str, file: str) -> str:
    """Returns the path of the model that `-hf reference -hff file` has downloaded, or else an empty string."""
    stored = [model.path for source, root in model_stores() for model in models_in(root, source)]
    paths = [path for path in stored if _is_from(path, reference, file)]
    usual = [path for path in paths if _USUAL_QUANTISATION in path.upper()]
    return min(usual or paths, key=len, default="")


def _is_from(path: str, reference: str, file: str) -> bool:
    """Returns whether the path is where `-hf reference -hff file` puts its download."""
    repository, _, quantisation = reference.lower().partition(":")
    *folders, name = Path(path.lower()).parts
    in_hugging_face_cache = f"models--{repository.replace('/', '--')}" in folders
    in_older_cache = name.startswith(repository.replace("/", "_") + "_")
    if not (in_hugging_face_cache or in_older_cache):
        return False
    if file:
        return name.endswith(Path(file.lower()).name)
    if quantisation in ("", "latest"):
        return True
    return bool(re.search(f"{re.escape(quantisation)}[.-]", name))


def _projector_beside(model: Path) -> str | None:
    """Returns the path of a projector that was downloaded from the same repository as the model."""
    snapshot = next((folder for folder in model.parents if folder.parent.name == "snapshots"), None)
    if snapshot:
        found = [*model.parent.glob(_PROJECTORS), *snapshot.glob(_PROJECTORS)]
    else:
        # llama.cpp's older cache is one folder, in which each name starts with OWNER_REPOSITORY_.
        repository = "_".join(model.name.split("_")[:2])
        found = [path for path in model.parent.glob(_PROJECTORS) if path.name.startswith(f"{repository}_")]
    return str(min(found)) if found else None
