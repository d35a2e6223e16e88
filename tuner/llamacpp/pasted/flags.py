"""From a launch's words to flags with their values, spelt as llama-server spells them, and without secrets."""

import re
from collections.abc import Mapping, Sequence

from tuner.llamacpp.catalogue import FALSE, FLAGS, SECRETS, TRUE, Option, is_flag_variable, name_of, option_for
from tuner.llamacpp.pasted.command import settings_of
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.pasted.lexer import DASHES

_PLAIN_DASHES = str.maketrans(dict.fromkeys(DASHES, "-"))
_FLAG = re.compile(r"(-{1,3})([A-Za-z][\w.-]*)(?:=(.*))?", re.DOTALL)
_GLUED_NUMBER = re.compile(r"(-[a-z]+)([0-9]+)")
_RUN_TOGETHER = re.compile(r"-+api[-_]key(?![-_]file$).")  # the key has lost the space before it
_OPTIONAL_VALUES = (*TRUE, *FALSE, "auto", "-1", "distribute", "isolate", "numactl")
_SOUNDS_SECRET = re.compile(r"api.?key|-key$|token(?!s|i)|secret|passw|auth|bearer|credential", re.IGNORECASE)
_SHORTEST_KEY = 7  # a shorter one may be an ordinary word
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@|(?<=\S)\?\S*=\S*")


def options_in(words: Sequence[str], environment: Mapping[str, str]) -> tuple[list[Option], list[str]]:
    """Those of the variables first, since flags override them; and the words that belong to no flag."""
    found = (option_for(name, value) for name, value in environment.items() if is_flag_variable(name))
    options = list(filter(None, found))
    strays = []
    pending = list(reversed(words))
    while pending:
        if not (option := _flag(word := pending.pop())):
            if word not in ("$@", "--", "--%", ""):
                strays.append(word)
            continue
        known = FLAGS.get(option[0])
        while pending and len(option) <= (known.values if known else 1) and _is_value(pending[-1], option[0]):
            value = pending.pop()
            option += (value.translate(_PLAIN_DASHES) if re.fullmatch(f"[{DASHES}][0-9.]+", value) else value,)
        if option[0].endswith("-scaled") and option[1:] and pending and re.fullmatch(r"-?[0-9.]+", pending[-1]):
            option = option[0], f"{option[1]}:{pending.pop()}"  # older builds took the scale as a second value
        if known and not known.values and option[1:]:  # --jinja=true
            option = option_for(*option) or ()
        options += [option] if option else []
    keys = {
        option[1] for option in options if name_of(option[0]) in SECRETS and len("".join(option[1:2])) >= _SHORTEST_KEY
    }
    return [_without_copies(without_secret(option), keys) for option in options], strays


def sets_something(launch: Launch) -> bool:
    """Not a start that only asks for --version, nor another program that happens to share a flag."""
    options, strays = options_in(launch.words[:2000], launch.environment)
    has_flags = any(option[0] in FLAGS for option in options)
    may_have_flags = not options and (launch.unread_files or any(word[0] in "$%\u2039" for word in strays))
    return bool(settings_of(options) or ("llama" in launch.program and (has_flags or may_have_flags)))


def _without_copies(option: Option, keys: set[str]) -> Option:
    """A key may stand in another value too. Paths and the names of variables are left alone."""
    if name_of(option[0]) in (*SECRETS, "--model"):
        return option
    flag, *values = option
    for key in keys:
        values = [value.replace(key, "KEY") for value in values]
    return flag, *values


def _flag(word: str) -> Option | None:
    head, equals, value = word.partition("=")
    if _RUN_TOGETHER.match(head.translate(_PLAIN_DASHES)):
        return "--api-key", ""
    if not (found := _FLAG.fullmatch(head.translate(_PLAIN_DASHES))):
        return None
    dashes, name = found[1], found[2].replace("_", "-")
    values = (value,) if equals else ()
    # Word processors turn -- into one long dash, and people miscount them.
    for spelling in (dashes + name, f"--{name}", f"-{name}", f"--{name.lower()}", f"-{name.lower()}"):
        if spelling in FLAGS:
            return spelling, *values
    if (glued := _GLUED_NUMBER.fullmatch(f"-{name}")) and glued[1] in FLAGS and FLAGS[glued[1]].values:
        return glued[1], glued[2]
    return (dashes + name if head.isascii() else f"--{name}"), *values


def _is_value(word: str, flag: str) -> bool:
    known, following = FLAGS.get(flag), _flag(word)
    if known and known.value_is_optional:
        return word.lower().translate(_PLAIN_DASHES) in _OPTIONAL_VALUES or word.startswith(("$", "%", "\u2039"))
    takes_anything = known or _SOUNDS_SECRET.search(flag)
    return not following or bool(takes_anything and following[0] not in FLAGS)


def without_secret(option: Option) -> Option:
    flag, *values = option
    name = name_of(flag)
    if flag not in FLAGS and values and any(map(_SOUNDS_SECRET.search, option)):  # a slip such as --apikey
        flag = name = "--hf-token" if "hf" in flag else "--api-key"
    if name in SECRETS and (
        name != "--ui-config" or values == [f"${SECRETS[name]}"] or _SOUNDS_SECRET.search("".join(values))
    ):
        return flag, f"${SECRETS[name]}"
    return flag, *(_URL_SECRETS.sub("", value) if re.match("https?://", value) else value for value in values)
