"""Writes commands and scripts for PowerShell, both Windows PowerShell 5.1 and the later versions."""

import re
from collections.abc import Mapping, Sequence

from tuner.llamacpp.shells.words import CONTROL_CHARACTER, missing_secret_message, quoted_for_windows

# Flags, numbers, names and paths need no quotes. A dot or a colon would split a flag in two.
_NEEDS_NO_QUOTES = re.compile(r"--?[A-Za-z][\w-]*|-?[0-9]+|[0-9]+(\.[0-9]+)+|[A-Za-z/\\][\w./\\:=-]*")
_SINGLE_QUOTE = re.compile(r"['\u2018-\u201b]")  # PowerShell takes curly quotes for straight ones
_SPECIAL_WITHIN_DOUBLE_QUOTES = re.compile(r'[`$"\u201c-\u201e]')
_PLAIN_WINDOWS_PATH = re.compile(r"[A-Za-z]:\\\w[\w.\\-]*")
_LEGACY_ARGUMENT_PASSING = "$PSNativeCommandArgumentPassing = 'Legacy'"
# This does to the script's own arguments what quoted_for_windows() does.
_QUOTE_ARGUMENTS = (
    r"""$quoted = $args -replace '(\\*)"', '$1$1\"' -replace '(\\+)(?=%|\z)', '$1$1'"""
    r""" -replace '%', '"%"' -replace '(?s)^.*', '"$0"'"""
)


def command_line(argv: Sequence[str], environment: Mapping[str, str], secrets: Sequence[str]) -> str:
    statements = [_command(argv)]
    if any(_would_be_garbled(word) for word in argv[1:]):
        statements.insert(0, _LEGACY_ARGUMENT_PASSING)
    statements = _with_preamble(statements, environment, secrets)
    if len(statements) == 1:
        return statements[0]
    # The block keeps its settings out of the user's session.
    return f"& {{ {'; '.join(statements)} }}"


def script_lines(
    argv: Sequence[str], comments: Sequence[str], environment: Mapping[str, str], secrets: Sequence[str]
) -> list[str]:
    if any(_would_be_garbled(word) for word in argv[1:]):
        statements = [_LEGACY_ARGUMENT_PASSING, _QUOTE_ARGUMENTS, f"{_command(argv)} @quoted"]
    else:
        statements = [f"{_command(argv)} @args"]
    return [
        *(_comment(comment) for comment in comments),
        "$global:LASTEXITCODE = 1  # Stays if the program cannot be started.",
        *_with_preamble(statements, environment, secrets),
        "exit $LASTEXITCODE",
    ]


def variable_statements(environment: Mapping[str, str]) -> list[str]:
    """Returns a statement that sets each variable, or unsets it if its value is empty."""
    return [f"$env:{name} = '{value}'" if value else f"$env:{name} = $null" for name, value in environment.items()]


def _with_preamble(statements: Sequence[str], environment: Mapping[str, str], secrets: Sequence[str]) -> list[str]:
    checks = [f"if (-not $env:{name}) {{ throw '{missing_secret_message(name)}' }}" for name in secrets]
    if not environment:
        return [*checks, *statements]
    # $env: belongs to the whole session, so it is put back afterwards. `finally` runs after Ctrl+C too.
    saving = [f"$old_{name} = $env:{name}" for name in environment]
    restoring = "; ".join(f"$env:{name} = $old_{name}" for name in environment)
    body = "; ".join([*variable_statements(environment), *statements])
    return [*checks, *saving, f"try {{ {body} }} finally {{ {restoring} }}"]


def _command(argv: Sequence[str]) -> str:
    """From the first word that PowerShell would garble, words are quoted for the program and follow '--%'.

    With legacy argument passing, every version copies what follows that marker into the command line. The marker is
    quoted because the bare one would also swallow the rest of the line.
    """
    program, *arguments = argv
    words = [_quoted(program)]
    if words[0] != program or _could_pass_for_bash(argv):
        words.insert(0, "&")
    is_after_marker = False
    for word in arguments:
        if not is_after_marker and _would_be_garbled(word):
            is_after_marker = True
            words.append("'--%'")
        if is_after_marker and re.search(r'^$|[\s"%]', word):
            word = quoted_for_windows(word)
        words.append(_quoted(word))
    return " ".join(words)


def _quoted(word: str) -> str:
    if _NEEDS_NO_QUOTES.fullmatch(word):
        return word
    if CONTROL_CHARACTER.search(word):
        escaped = _SPECIAL_WITHIN_DOUBLE_QUOTES.sub(r"`\g<0>", word)
        return '"' + CONTROL_CHARACTER.sub(lambda found: f"$([char]{ord(found[0])})", escaped) + '"'
    return "'" + _SINGLE_QUOTE.sub(r"\g<0>\g<0>", word) + "'"


def _would_be_garbled(word: str) -> bool:
    """Returns whether PowerShell before 7.3 would drop or change the word for a program, however it is quoted."""
    has_space = any(character.isspace() for character in word)
    return word in ("", "--%") or '"' in word or (has_space and word.endswith("\\"))


def _could_pass_for_bash(argv: Sequence[str]) -> bool:
    """Returns whether, without a leading &, a reader could take the line's quotes and backslashes for bash's."""
    text = "".join(argv)
    if _SINGLE_QUOTE.search(text) or CONTROL_CHARACTER.search(text):
        return True
    is_plainly_for_windows = any(_PLAIN_WINDOWS_PATH.fullmatch(word) for word in argv)
    return "\\" in text and not is_plainly_for_windows


def _comment(text: str) -> str:
    # A line comment that merely resembles "SIG # Begin signature block" would end the script.
    return f"<# {text.replace('#>', '# >')} #>"
