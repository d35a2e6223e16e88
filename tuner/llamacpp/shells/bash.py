"""Writes commands and scripts for bash."""

import re
import shlex
from collections.abc import Mapping, Sequence

from tuner.llamacpp.shells.words import CONTROL_CHARACTER, missing_secret_message


def command_line(argv: Sequence[str], environment: Mapping[str, str], secrets: Sequence[str]) -> str:
    preamble = [*_secret_checks(secrets), *variable_statements(environment)]
    if not preamble:
        return _command(argv)
    # The subshell keeps the variables out of the user's session.
    return f"( {'; '.join(preamble)}; exec {_command(argv)} )"


def script_lines(
    argv: Sequence[str], comments: Sequence[str], environment: Mapping[str, str], secrets: Sequence[str]
) -> list[str]:
    return [
        "#!/usr/bin/env bash",
        *(f"# {comment}" for comment in comments),
        *_secret_checks(secrets),
        *variable_statements(environment),
        f'exec {_command(argv)} "$@"',
    ]


def variable_statements(environment: Mapping[str, str]) -> list[str]:
    """Returns a statement that sets each variable, or unsets it if its value is empty."""
    return [f"export {name}={value}" if value else f"unset {name}" for name, value in environment.items()]


def _secret_checks(secrets: Sequence[str]) -> list[str]:
    return [f'export {name}="${{{name}:?{missing_secret_message(name)}}}"' for name in secrets]


def _command(argv: Sequence[str]) -> str:
    return " ".join(_quoted(word) for word in argv)


def _quoted(word: str) -> str:
    if CONTROL_CHARACTER.search(word):
        # A quote is not written \' because history expansion would take that for the closing one, and act on a "!".
        escaped = word.replace("\\", "\\\\").replace("'", r"\x27")
        return f"$'{CONTROL_CHARACTER.sub(_as_hexadecimal, escaped)}'"
    quoted = shlex.quote(word)
    if quoted == word and "%" in word:  # a bare %NAME% would make the line look like one for cmd
        return f"'{word}'"
    return quoted


def _as_hexadecimal(character: re.Match[str]) -> str:
    return "".join(f"\\x{byte:02x}" for byte in character[0].encode(errors="surrogateescape"))
