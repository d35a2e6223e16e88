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
# These are all the ways in which a message, new or stored, names another program.
_PROGRAMS = (
    (re.compile(rf"\bThe programs? {_QUOTED}(?:(?:,| or| and) {_QUOTED})*"), "Another program"),
    (re.compile(rf"\b(?:the )?programs? {_QUOTED}(?:(?:,| or| and) {_QUOTED})*"), "another program"),
    (re.compile(r"(?<=Another program), .{1,300}?,(?= is using )"), ""),
    (re.compile(r"^.+(?<![Aa]nother program)(?= holds (?:some|[\d.,]+\s\w+) of the VRAM)", re.M), "Another program"),
)
# These bound the search that a stranger's file can cause.
_MAX_PATHS = 16
_MAX_UNKNOWN_NAMES = 3


def anonymiser(texts: Iterable[str], numbered: bool = False) -> Rewrite:
    """Return a function that hides the names of other programs, and writes USER for each user's name in a path.

    It knows whoever is logged in, and whoever has a home folder in `texts`, since a session may come from elsewhere.
    If `numbered`, each spelling of a name gets a number of its own, for restorer(). USER1 is whoever is logged in.
    """
    own = _own_names()
    names = set(own)
    for text in texts:
        for first_word, several_words in _HOME.findall(text):
            names |= {first_word.rstrip("."), several_words.rstrip(".")}
    names.discard("")
    longest_first = sorted(names, key=len, reverse=True)
    alternatives = [re.escape(name) for name in longest_first] + [_NUMBERED]
    pattern = re.compile(_in_a_path("|".join(alternatives)), re.IGNORECASE)
    numbers = {own[0] if own else "": 1}

    def stand_in(name: re.Match[str]) -> str:
        if not numbered:
            return STAND_IN
        number = numbers.setdefault(name[0], len(numbers) + 1)
        return f"{STAND_IN}{number}"

    def hide(text: str) -> str:
        for wording, replacement in _PROGRAMS:
            text = wording.sub(replacement, text)
        return pattern.sub(stand_in, text)

    return hide


def anonymous(text: str) -> str:
    """Return one text with the names of users and of other programs hidden."""
    return anonymiser([text])(text)


def restorer(paths: Iterable[tuple[str, Callable[[str], bool]]]) -> Rewrite:
    """Return a function that undoes a numbered anonymiser, as far as this machine's folders allow.

    Each path comes with a test of whether a file is the one that was meant. A stand-in becomes the name with which a
    path passes its test. Failing that, USER1, who shared the text, becomes whoever is logged in, and the others stay.
    """
    names: dict[str, str] = {}
    usable = [(path, test) for path, test in paths if _STAND_INS.search(path) and _is_local(path)]
    for path, is_meant in usable[:_MAX_PATHS]:
        path = _with_names(path, names)
        if len(set(_STAND_INS.findall(path))) <= _MAX_UNKNOWN_NAMES:
            names |= next(_fitting_names(path, is_meant), {})
    if own := _own_names():
        names.setdefault(f"{STAND_IN}1", own[0])
    return lambda text: _with_names(text, names)


def texts_in(value: Any) -> Iterator[str]:
    """Yield every string among the values of nested dicts and lists."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from texts_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from texts_in(each)


def rewritten(value: Any, rewrite: Rewrite) -> Any:
    """Return a copy of nested dicts and lists, with `rewrite` applied to each string among their values."""
    if isinstance(value, dict):
        return {key: rewritten(each, rewrite) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [rewritten(each, rewrite) for each in value]
    return rewrite(value) if isinstance(value, str) else value


def _own_names() -> list[str]:
    names = []
    with contextlib.suppress(RuntimeError):  # An account may have no home.
        names.append(Path.home().name)
    with contextlib.suppress(OSError, KeyError, ImportError):  # It may have no name either.
        names.append(getpass.getuser())
    return [name for name in names if name]


def _in_a_path(names: str) -> str:
    """Return a pattern that matches `names` only as a word of a folder's name, or as the last part of a path."""
    in_a_folder = rf"(?<![^\W_])(?:{names})(?![^\W_])(?=[^\s/\\]{{0,255}}[/\\])"
    at_the_end = rf"(?<=[/\\~])(?:{names})(?![\w-])"
    return f"{in_a_folder}|{at_the_end}"


_STAND_INS = re.compile(_in_a_path(_NUMBERED))


def _with_names(text: str, names: Mapping[str, str]) -> str:
    return _STAND_INS.sub(lambda stand_in: names.get(stand_in[0], stand_in[0]), text)


def _is_local(path: str) -> bool:
    """Whether a path is absolute and on no share. A look at a share would make Windows log in to a stranger's host."""
    return Path(path).is_absolute() and not path.replace("\\", "/").startswith("//")


def _fitting_names(path: str, is_meant: Callable[[str], bool], known: tuple[str, ...] = ()) -> Iterator[dict[str, str]]:
    """Yield each way to fill in a path's stand-ins so that it passes the test. The user's own names come first."""
    unknown = next((found for found in _STAND_INS.finditer(path) if found[0] not in known), None)
    if unknown is None:
        if is_meant(path):
            yield {}
        return
    candidates = _own_names() + _names_at(before=path[: unknown.start()], after=path[unknown.end() :])
    for name in dict.fromkeys(candidates):
        filled = {unknown[0]: name}
        # A folder may really be called like a stand-in, and is then not filled in again.
        for others in _fitting_names(_with_names(path, filled), is_meant, (*known, name)):
            yield filled | others


def _names_at(before: str, after: str) -> list[str]:
    """Return the names that could stand between two parts of a path, judged by the folder that `before` leads to."""
    folder, prefix = os.path.split(before)
    suffix = re.split(r"[/\\]", after)[0]
    suffix_pattern = re.sub(_NUMBERED, ".+", re.escape(suffix), count=1)  # It may hold another stand-in.
    pattern = re.compile(f"{re.escape(prefix)}(.+?){suffix_pattern}")
    try:
        entries = sorted(Path(folder).iterdir())
    except (OSError, ValueError):
        return []
    matches = [pattern.fullmatch(entry.name) for entry in entries]
    return [match[1] for match in matches if match]
