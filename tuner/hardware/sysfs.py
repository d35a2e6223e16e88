"""Linux's one-value files. Any may be missing, forbidden, or gone with its device or process."""

from pathlib import Path


def text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def number_in(path: Path) -> int | None:
    text = text_of(path)
    return int(text) if text.isdecimal() else None


def entries_of(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []
