"""Taking the names of users and of other programs out of what people share, and finding the users' names again."""

import contextlib
import getpass
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

Rewrite = Callable[[str], str]

STAND_IN = "USER"
_NUMBERED = rf"{STAND_IN}[0-9]{{1,4}}"
_WORD = r"[^/\\\s:;,\"]{1,64}"
# The folders that are named after a user. A name of several words is known only by the end of the folder after it.
_HOME = re.compile(
    rf"[/\\](?:home|users|media|documents and settings)[/\\]+(?=({_WORD}))((?:{_WORD} ){{1,3}}{_WORD}(?=[/\\]|$))?",
    re.IGNORECASE,
)
_QUOTED = r"“.{0,300}?”(?![\w”])"
# Messages name a program in the first way. The others stand in sessions that were saved earlier.
_PROGRAMS = (
    (re.compile(rf"\bThe programs? {_QUOTED}(?:(?:,| or| and) {_QUOTED})*"), "Another program"),
    (re.compile(rf"\b(?:the )?programs? {_QUOTED}(?:(?:,| or| and) {_QUOTED})*"), "another program"),
    (re.compile(r"(?<=Another program), .{1,300}?,(?= is using )"), ""),
    (re.compile(r"^.+(?<![Aa]nother program)(?= holds (?:some|[\d.,]+\s\w+) of the VRAM)", re.M), "Another program"),
)
# These bound the search that a stranger's file can cause.
_MOST_PATHS, _MOST_UNKNOWN_NAMES = 16, 3


def anonymiser(texts: Iterable[str], numbered: bool = False) -> Rewrite:
    """It knows who is logged in, and whoever has a home folder in `texts`: a session may come from elsewhere.

    In paths, each such name becomes USER. If `numbered`, each spelling gets a number of its own, for restorer().
    """
    found = {name.rstrip(".") for text in texts for names in _HOME.findall(text) for name in names}
    own = _own_names()
    known = sorted(filter(None, {*found, *own}), key=len, reverse=True)
    pattern = re.compile(_in_a_path("|".join([*map(re.escape, known), _NUMBERED])), re.IGNORECASE)
    numbers = dict.fromkeys(own[:1] or [""], 1)

    def stand_in(name: re.Match[str]) -> str:
        if not numbered:
            return STAND_IN
        return f"{STAND_IN}{numbers.setdefault(name[0], len(numbers) + 1)}"

    def hide(text: str) -> str:
        for wording, replacement in _PROGRAMS:
            text = wording.sub(replacement, text)
        return pattern.sub(stand_in, text)

    return hide


def anonymous(text: str) -> str:
    return anonymiser([text])(text)


def restorer(paths: Iterable[tuple[str, Callable[[str], bool]]]) -> Rewrite:
    """Undoes a numbered anonymiser as far as this machine's folders allow.

    Each path comes with a test of whether a file is the one that was meant. A stand-in becomes the name with which a
    path passes its test. Failing that, USER1, who shared the text, becomes whoever is logged in, and the others stay.
    """
    names: dict[str, str] = {}
    telling = [(path, test) for path, test in paths if _STAND_INS.search(path) and _is_local(path)]
    for path, is_meant in telling[:_MOST_PATHS]:
        path = _with_names(path, names)
        if len(set(_STAND_INS.findall(path))) <= _MOST_UNKNOWN_NAMES:
            names |= next(_fitting_names(path, is_meant), {})
    if own := _own_names():
        names.setdefault(f"{STAND_IN}1", own[0])
    return lambda text: _with_names(text, names)


def texts_in(value: Any) -> Iterator[str]:
    """Every string among the values of nested dicts and lists."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts_in(each)


def rewritten(value: Any, rewrite: Rewrite) -> Any:
    """A copy in which each of texts_in() is rewritten."""
    if isinstance(value, dict):
        return {key: rewritten(each, rewrite) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [rewritten(each, rewrite) for each in value]
    return rewrite(value) if isinstance(value, str) else value


def _own_names() -> list[str]:
    names = []
    with contextlib.suppress(RuntimeError):  # an account without a home
        names.append(Path.home().name)
    with contextlib.suppress(OSError, KeyError, ImportError):  # or without a name
        names.append(getpass.getuser())
    return list(filter(None, names))


def _in_a_path(names: str) -> str:
    in_a_folder = rf"(?<![^\W_])(?:{names})(?![^\W_])(?=[^\s/\\]{{0,255}}[/\\])"
    at_the_end = rf"(?<=[/\\~])(?:{names})(?![\w-])"
    return f"{in_a_folder}|{at_the_end}"


_STAND_INS = re.compile(_in_a_path(_NUMBERED))


def _with_names(text: str, names: Mapping[str, str]) -> str:
    return _STAND_INS.sub(lambda stand_in: names.get(stand_in[0], stand_in[0]), text)


def _is_local(path: str) -> bool:
    """Merely looking at a share would make Windows log in to a host that the file's author chose."""
    return Path(path).is_absolute() and not path.replace("\\", "/").startswith("//")


def _fitting_names(path: str, is_meant: Callable[[str], bool], known: tuple[str, ...] = ()) -> Iterator[dict[str, str]]:
    """Each way to fill in the stand-ins of a path so that it passes the test. The user's own names are tried first."""
    unknown = next((found for found in _STAND_INS.finditer(path) if found[0] not in known), None)
    if unknown is None:
        if is_meant(path):
            yield {}
        return
    for name in dict.fromkeys([*_own_names(), *_names_at(path[: unknown.start()], path[unknown.end() :])]):
        filled = {unknown[0]: name}
        # A folder may really be called like a stand-in, and is then not filled in again.
        for others in _fitting_names(_with_names(path, filled), is_meant, (*known, name)):
            yield filled | others


def _names_at(before: str, after: str) -> list[str]:
    """What stands between the two parts of a path, in the entries of the folder that the first part leads to."""
    folder, start = os.path.split(before)
    end = re.split(r"[/\\]", after)[0]
    entry = re.compile(f"{re.escape(start)}(.+?){re.sub(_NUMBERED, '.+', re.escape(end), count=1)}")
    try:
        return [found[1] for each in sorted(Path(folder).iterdir()) if (found := entry.fullmatch(each.name))]
    except (OSError, ValueError):
        return []
