"""Splits words into llama-server's flags with their values, and says which of them count in the end."""

import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence

from tuner.llamacpp.flag_table import FLAGS, look_up, name_of, opposite_of

Option = tuple[str, ...]  # a flag as it is spelt, and then its values

TRUE = ("on", "1", "true", "enabled")
FALSE = ("off", "0", "false", "disabled")
MODEL_SOURCES = ("--hf-repo", "--docker-repo", "--model-url", "--model")  # the first that is given counts
CONTEXT_FLAGS = ("--ctx-size", "--kv-unified-per-slot")
SOUNDS_SECRET = re.compile(r"api.?key|-key$|token(?!s|i)|secret|passw|auth|bearer|credential", re.IGNORECASE)
DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe63\uff0d"  # word processors put these in place of - and --
PLACEHOLDER_STARTS = ("$", "%", "\u2039")  # of a word that stands for a value which a pasted text does not give

_VARIABLE_PREFIX = "LLAMA_ARG_"
_FLAG_OF_VARIABLE = {
    variable: flag.name for flag in FLAGS.values() for variable in (*flag.variables, flag.secret_variable) if variable
}
_FLAG = re.compile(r"(-{1,3})([A-Za-z][\w.-]*)")
_STARTS_LIKE_A_FLAG = re.compile("--?[A-Za-z]")
_PLAIN_DASHES = str.maketrans(dict.fromkeys(DASHES, "-"))
_FLAG_JOINED_TO_NUMBER = re.compile(r"(-[a-z]+)([0-9]+)")
_FLAG_JOINED_TO_KEY = re.compile(r"-+api[-_]key(?![-_]file$).")
_OPTIONAL_VALUES = (*TRUE, *FALSE, "auto", "-1", "distribute", "isolate", "numactl")


def parse(words: Iterable[str], accepted: Mapping[str, bool] = {}, *, forgiving: bool = False) -> list[Option]:
    """Returns each flag with its values, in order. Nothing is checked.

    A flag takes as many words as the table says, whatever they look like, as it does in llama-server. `accepted` is a
    build's `Dialect.flags`, and tells whether a flag that the table lacks takes a value. A word that belongs to no
    flag comes back by itself, and `is_flag` is false for it.

    `forgiving` is for text that people have pasted. It mends misspelt flags, and allows for a value that is missing.
    """
    options: list[Option] = []
    pending = deque(words)
    while pending:
        word = pending.popleft()
        option = _mended_flag(word) if forgiving else _exact_flag(word, accepted)
        if option is None:
            options.append((word,))
            continue
        flag = option[0]
        while pending and len(option) <= value_count(flag, accepted):
            if forgiving and _is_pasted_value(pending, flag):
                option += (_with_plain_minus(pending.popleft()),)
            elif not forgiving and _is_value(pending[0], flag, accepted):
                option += (pending.popleft(),)
            else:
                break
        options.append(option)
    return options


def last_values(options: Iterable[Option]) -> dict[str, str]:
    """Returns the flags that count in the end, by name, each with its last value.

    A switch has an empty value, and is left out if a later one undoes it. So `"--kv-unified" in last_values(...)` is
    false after `-kvu --no-kv-unified`.
    """
    given: dict[str, str] = {}
    for flag, *values in options:
        opposite = opposite_of(flag)
        if opposite:
            given.pop(name_of(opposite), None)
        given[name_of(flag)] = values[0] if values else ""
    return given


def all_values(options: Iterable[Option], name: str) -> list[str]:
    """Returns every value of a flag that adds up when it is repeated, such as --override-tensor."""
    return [value for flag, *values in options if name_of(flag) == name for value in values]


def words_of(options: Iterable[Option]) -> list[str]:
    """Returns the options as the words of a command again."""
    return [word for option in options for word in option]


def is_flag(word: str) -> bool:
    """Returns whether the word has the form of a flag. It need not be a known one."""
    return bool(_FLAG.fullmatch(word))


def value_count(flag: str, accepted: Mapping[str, bool]) -> int:
    """Returns the most values that the flag can take."""
    if flag in FLAGS:
        return FLAGS[flag].values
    return int(accepted.get(flag, True))


def is_flag_variable(name: str) -> bool:
    """Returns whether llama-server takes a flag from the environment variable of this name."""
    return name.startswith(_VARIABLE_PREFIX) or name in _FLAG_OF_VARIABLE


def option_for(key: str, value: str) -> Option | None:
    """Returns what a LLAMA_ARG_ variable, or a key of an INI file, amounts to. None means that it changes nothing."""
    flag = _flag_for_key(key)
    is_switch = not FLAGS[flag].values if flag in FLAGS else value.lower() in ("true", "false")
    if not is_switch:
        return flag, value
    if value.lower() in TRUE:
        return (flag,)
    opposite = opposite_of(flag)
    return (opposite,) if opposite else None


def _flag_for_key(key: str) -> str:
    if key in _FLAG_OF_VARIABLE:
        return _FLAG_OF_VARIABLE[key]
    if key.startswith(_VARIABLE_PREFIX):
        return "--" + key.removeprefix(_VARIABLE_PREFIX).lower().replace("_", "-")
    name = key.lstrip("-").replace("_", "-")
    for short_flag in (f"-{name}", f"-{name.lower()}"):
        if short_flag in FLAGS:
            return short_flag
    return f"--{name.lower()}"


def _exact_flag(word: str, accepted: Mapping[str, bool]) -> Option | None:
    """Returns the flag in a word, with the value after its = if it has one. None means that the word is no flag."""
    flag, equals, value = word.partition("=")
    if not is_flag(flag):
        return None
    if flag.startswith("--"):
        flag = flag.replace("_", "-")
    if not equals:
        return (flag,)
    # If `--jinja=--connect` were split, writing its words out again would give the server a second flag.
    if value_count(flag, accepted) and _is_value(value, flag, accepted):
        return flag, value
    return None


def _is_value(word: str, flag: str, accepted: Mapping[str, bool]) -> bool:
    """Returns whether the word is a value of the flag before it, which has room for one."""
    needs_value = not FLAGS[flag].value_is_optional if flag in FLAGS else flag in accepted
    return needs_value or not _STARTS_LIKE_A_FLAG.match(word)


def _mended_flag(word: str) -> Option | None:
    """Does what `_exact_flag` does, but also understands the ways in which copying and typing spoil a flag."""
    written, equals, value = word.partition("=")
    plain = written.translate(_PLAIN_DASHES)
    if _FLAG_JOINED_TO_KEY.match(plain):
        return "--api-key", ""
    parts = _FLAG.fullmatch(plain)
    if not parts:
        return None
    dashes = parts[1]
    name = parts[2].replace("_", "-")
    values = (value,) if equals else ()
    # Word processors turn -- into one long dash, and people miscount the dashes.
    for spelling in (dashes + name, f"--{name}", f"-{name}", f"--{name.lower()}", f"-{name.lower()}"):
        if spelling in FLAGS:
            return spelling, *values
    joined = _FLAG_JOINED_TO_NUMBER.fullmatch(f"-{name}")
    if joined and look_up(joined[1]).values:
        return joined[1], joined[2]
    if not written.isascii():
        dashes = "--"
    return dashes + name, *values


def _is_pasted_value(pending: Sequence[str], flag: str) -> bool:
    """Returns whether the first pending word is the flag's value. An empty variable may have left it without one."""
    word = pending[0]
    if look_up(flag).value_is_optional:
        return word.lower().translate(_PLAIN_DASHES) in _OPTIONAL_VALUES or word.startswith(PLACEHOLDER_STARTS)
    as_flag = _mended_flag(word)
    if as_flag is None:
        return True
    if as_flag[0] not in FLAGS:
        return flag in FLAGS or bool(SOUNDS_SECRET.search(flag))
    # Free text may be a flag's name, as in `--reverse-prompt -md --port 1`, unless that leaves a word without a flag.
    leaves_no_word = len(pending) == 1 or pending[1] in FLAGS
    return look_up(flag).is_free_text and word in FLAGS and leaves_no_word


def _with_plain_minus(value: str) -> str:
    """Mends a negative number that a word processor has given a long dash."""
    if re.fullmatch(f"[{DASHES}][0-9.]+", value):
        return value.translate(_PLAIN_DASHES)
    return value
