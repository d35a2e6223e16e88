"""Paths in a pasted text. They may be for another system, so both kinds of slash count."""

import re

_ABSOLUTE = re.compile(r"[/\\~]|[A-Za-z]:|\$\{?HOME\b|%USERPROFILE%|\$env:", re.IGNORECASE)


def is_absolute(path: str) -> bool:
    return bool(_ABSOLUTE.match(path))


def joined(folder: str, path: str) -> str:
    """Returns where the path leads from the folder."""
    if not folder or is_absolute(path):
        return path
    if path == ".":
        return folder
    return f"{folder.rstrip('/')}/{path.removeprefix('./')}"


def file_name(path: str) -> str:
    """Returns what follows the last slash."""
    return re.split(r"[/\\]", path)[-1]


def base_name(path: str) -> str:
    """Returns what `basename` prints. Unlike `file_name`, it ignores slashes at the end."""
    return file_name(path.rstrip("/\\"))


def parent_folder(path: str) -> str:
    """Returns the folder that holds the path."""
    trimmed = path.rstrip("/\\")
    name = file_name(trimmed)
    if name == "..":
        return f"{path}/.."
    if name == ".":
        return f"{trimmed}."
    folder_and_slash = trimmed.removesuffix(name)
    if len(folder_and_slash) == 1:  # the root
        return folder_and_slash
    return folder_and_slash[:-1] or "."
