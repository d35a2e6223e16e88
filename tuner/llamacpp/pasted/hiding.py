"""Takes the keys and passwords out of a pasted unit or Compose file, whichever program they are for.

Each becomes a placeholder that holds the name of a variable. A secret is known by the name of its flag, variable or
key, by its place in a URL or a header, or by its shape.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from tuner.core.options import FileFormat
from tuner.llamacpp.flag_table import FLAGS, look_up
from tuner.llamacpp.flags import DASHES, is_flag_variable, option_for
from tuner.llamacpp.pasted.pieces import Piece, Span, piece_of, shell_words, unit_settings, unit_words, yaml_scalar
from tuner.llamacpp.secrets import SECRETS, secret_of, without_secret

PLACEHOLDER = re.compile(r"__HIDDEN_([A-Z0-9_]+?)__")

_SECRET_PART = re.compile(
    r"(?:api|access|auth|private|master|license)?keys?|pw|auth|basicauth|authorization|salt|dsn|cookie|webhook"
    r"|\w*(?:secret|token|passw(?:or)?d|(?<!by)(?<!com)pass|passphrase|pwd|credentials?(?:encrypted)?)"
)
# A name that ends so tells where a secret is or how it is used, and is none itself.
_ENDINGS_OF_OTHER_NAMES = (
    "file", "path", "dir", "url", "uri", "endpoint", "host", "port", "name", "id", "user", "username", "email", "type",
    "method", "mode", "provider", "header", "rule", "enabled", "ttl", "timeout", "expiry", "in", "length", "size",
)  # fmt: skip
_NAMES_WHERE_A_SECRET_IS = re.compile(r"(Load|Import)Credential\w*|Secret|PWD")  # keys of systemd and of Quadlet
_NOT_A_SECRET = re.compile(
    r"(?i:true|false|yes|no|on|off|none|null|~|[01]|)|(?:[.~]?|%\w)/[a-z0-9_./-]+|(?:bool|int):.*"
)
# A variable, perhaps with a default or a message, or the output of a command.
_REFERENCE = re.compile(
    r"(?:Bearer )?\$+(?:\{(?P<braced>\w+)(?::?[-=](?P<default>[^$].*)|:?[-?=+].*)?\}|(?P<bare>[A-Z_][A-Z0-9_]*)|\(.*\))"
)
_FLAG = re.compile(rf"[-{DASHES}]+[A-Za-z][\w-]*")
_ASSIGNMENT = re.compile(rf"(?:--env=|--build-arg=)?([\w.{DASHES}-]+)=")

_VALUE = r"""(?:\\?"(?P<quoted>[^"\n]{0,4000}?)\\?"|'(?P<single>[^'\n]*)'|(?P<bare>[^\s"'\\&]{0,4000}[^\s"'\\&,\]}]))"""
# These find a name and its value where the file's structure does not, as in comments, JSON and the query of a URL.
_NAMED_VALUES = (
    re.compile(rf"(?<![\w.$-])(?=(?P<name>[\w.-]++)={_VALUE})"),
    re.compile(rf"(?<![\w-])(?=(?P<name>--?[A-Za-z][\w-]*+)[ \t]+(?!-|[a-z]{{1,6}} [a-z]){_VALUE})"),  # but no sentence
    re.compile(rf"""(?<=")(?P<name>[\w-]++)\\?": *(?=\\?"){_VALUE}"""),
    # In a sentence, the word after the colon is a value only if it ends the line or has a digit.
    re.compile(rf"""(?m)(?<![\w.${{-])(?P<name>[\w-]++): +(?=["']|\S*+$|\S*[0-9])(?![|>\[{{&*!#]){_VALUE}"""),
    re.compile(r"\$\{(?P<name>\w+):?[-=](?P<bare>[^{}\n]+)\}"),
)
_UNNAMED_VALUES = {
    # The second is curl's way to log in.
    "PASSWORD": re.compile(r"""://[^\s/:@]*+:([^\s/]+)@|\bcurl\b.{0,200}?(?:-u|--user)[ ,"']+[\w.@-]++:([^\s"']+)"""),
    "TOKEN": re.compile(
        r"(?:\bBearer|Authorization: Basic) +([^\s\"'\\]+)|://([^\s/:@]{16,})@"
        r"|(?<![\w/-])((?:sk-|hf_|gh[pousr]_|github_pat_|glpat-|tskey-|xox[bp]-|eyJ)[\w.-]{16,})"
        r"|(-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]+-----END [A-Z ]*-----)"
        r"|^[^#\n]*+#.*?(?<!\S)(?=\w*[0-9])([A-Za-z0-9]{24,}+)(?!\S)",  # a long random word in a comment
        re.MULTILINE,
    ),
}
_SHORTEST_REPEATED = 7  # a shorter secret may be an ordinary word elsewhere


@dataclass(frozen=True)
class _Found:
    name: str
    span: Span


def hide_secrets(text: str, format: FileFormat) -> tuple[str, dict[str, str]]:
    """Returns the file with placeholders, and what each one stands for, as it was written, by its name."""
    values = list(_values_in_unit(text) if format == "systemd" else _values_in_yaml(text))
    values += _values_anywhere(text)
    secret_variables = _variables_that_lead_to_secrets(values)
    found = []
    for name, value in values:
        variable = secret_variables.get(name) or _variable_for(name, value.text)
        if reference := _REFERENCE.fullmatch(value.text):
            value = value.part(*reference.span("default")) if reference["default"] else value.part(0, 0)
            variable = variable and _as_variable(reference["braced"] or "")
        if variable and value.spans:
            found.append(_Found(variable, (value.spans[0][0], value.spans[-1][1])))
    # The server's own secrets choose their names first.
    found.sort(key=lambda secret: secret.name not in SECRETS.values())
    for name, pattern in _UNNAMED_VALUES.items():
        for match in pattern.finditer(text):
            assert match.lastindex
            if not _REFERENCE.fullmatch(match[match.lastindex]) and _is_not_prose(match):
                found.append(_Found(name, match.span(match.lastindex)))
    for secret in {text[slice(*each.span)]: each for each in found}.values():
        found += [_Found(secret.name, span) for span in _repeats(text[slice(*secret.span)], text)]
    return _with_placeholders(text, found)


def _with_placeholders(text: str, found: Sequence[_Found]) -> tuple[str, dict[str, str]]:
    """Replaces the secrets. Of two that overlap the earlier in `found` counts, and equal ones share a name."""
    names: dict[str, str] = {}
    taken = bytearray(len(text))
    chosen = []
    for secret in found:
        start, end = secret.span
        written = text[start:end]
        if any(taken[start:end]) or PLACEHOLDER.search(written):
            continue
        taken[start:end] = b"\1" * len(written)
        if written not in names:
            is_free = secret.name not in names.values()
            names[written] = secret.name if is_free else f"{secret.name}_{len(names) + 1}"
        chosen.append((start, end, names[written]))
    for start, end, name in sorted(chosen, reverse=True):
        text = f"{text[:start]}__HIDDEN_{name}__{text[end:]}"
    return text, {name: written for written, name in names.items()}


def _values_in_unit(text: str) -> Iterator[tuple[str, Piece]]:
    for setting in unit_settings(text):
        yield setting.key, setting.value.stripped()
        yield from _values_in_words(unit_words(setting.value))


def _values_in_yaml(text: str) -> Iterator[tuple[str, Piece]]:
    import yaml  # it is slow to import, and most texts are not YAML

    key = ""
    items: list[Piece] = []  # of the list that is being read
    before = None
    for token in yaml.scan(text, yaml.BaseLoader):
        if isinstance(token, yaml.ScalarToken):
            scalar = yaml_scalar(text, token.start_mark.index, token.end_mark.index)
            if isinstance(before, yaml.KeyToken):
                key = scalar.text
            elif isinstance(before, yaml.ValueToken):
                yield key, scalar
                yield from _values_in_words(shell_words(scalar))
            else:
                items.append(scalar)
        elif isinstance(token, yaml.KeyToken | yaml.StreamEndToken):
            yield from _values_in_words(items)
            items = []
        if not isinstance(token, yaml.AnchorToken | yaml.TagToken):
            before = token


def _values_in_words(words: Sequence[Piece]) -> Iterator[tuple[str, Piece]]:
    """Yields each word that follows a flag, and each NAME=value, also within words that are commands themselves."""
    for flag, word in pairwise(words):
        if _FLAG.fullmatch(flag.text) and not _FLAG.fullmatch(word.text):
            yield flag.text, word
    for word in words:
        if assignment := _ASSIGNMENT.match(word.text):
            word = word.part(assignment.end(), len(word.text))
            yield assignment[1], word
        inner = shell_words(word)
        if len(inner) > 1:
            yield from _values_in_words(inner)


def _values_anywhere(text: str) -> Iterator[tuple[str, Piece]]:
    for pattern in _NAMED_VALUES:
        end = 0
        for match in pattern.finditer(text):
            assert match.lastgroup
            value = match[match.lastgroup]
            # Such a rough reading would cut ${NAME:?a message} short.
            if match.start() >= end and not value.startswith("$") and _variable_for(match["name"], value):
                start, end = match.span(match.lastgroup)
                yield match["name"], piece_of(text, start, end)


def _variables_that_lead_to_secrets(values: Sequence[tuple[str, Piece]]) -> dict[str, str]:
    """In `--api-key ${K}`, K holds a secret although its name does not say so. Returns a name for each of those."""
    variables = {}
    for name, value in values:
        reference = _REFERENCE.fullmatch(value.text)
        variable = reference and (reference["braced"] or reference["bare"])
        if variable and _variable_for(name, "a key"):
            variables[variable] = _as_variable(variable)
    return variables


def _variable_for(name: str, value: str) -> str:
    """Returns the variable that is to stand for the value of a flag, a variable or a key. It is empty for no secret."""
    option = option_for(name, value) if is_flag_variable(name) else (name, value)
    if option and option[0] in FLAGS:
        return (look_up(option[0]).values and secret_of(without_secret(option))) or ""
    if _NAMES_WHERE_A_SECRET_IS.fullmatch(name) or _NOT_A_SECRET.fullmatch(value):
        return ""
    last_of_a_label = "_".join(name.split(".")[-2:])
    parts = _as_variable(last_of_a_label).lower().split("_")
    if parts[-1] in _ENDINGS_OF_OTHER_NAMES and "webhook" not in parts:
        return ""
    is_count = value.isdecimal() and "token" in parts and len(value) < _SHORTEST_REPEATED
    if is_count or not any(_SECRET_PART.fullmatch(part) for part in parts):
        return ""
    return _as_variable(last_of_a_label)


def _as_variable(name: str) -> str:
    words = re.findall("[A-Za-z][A-Za-z0-9]*", re.sub("(?<=[a-z])(?=[A-Z])", "_", name))
    return "_".join(words).upper() or "VALUE"


def _is_not_prose(match: re.Match[str]) -> bool:
    """A comment may speak of a "Bearer token". A header's value has no such word, and a cut reference starts with $."""
    assert match.lastindex
    value = match[match.lastindex]
    return not value.startswith("$") and value.strip(".,") not in ("token", "tokens", "auth", "key", "header")


def _repeats(secret: str, text: str) -> list[Span]:
    """Returns the other places of a secret. One that is a mere word, such as postgres, may name an image as well."""
    if len(secret) < _SHORTEST_REPEATED or text.count(secret) == 1:
        return []
    word = re.escape(secret)
    if re.search("[0-9]", secret):
        return [match.span() for match in re.finditer(rf"(?<![^\W_]){word}(?![^\W_])", text)]
    if re.search(rf"(?m)^[ \t]*(?:[Ii]mage[:=].*{word}|{word}:)", text):
        return []
    return [match.span() for match in re.finditer(rf"(?<![\w./-]){word}(?![\w/-]|\.\w)", text)]
