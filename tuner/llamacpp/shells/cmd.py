"""Writes commands and scripts for cmd, the command prompt of Windows."""

import re
from collections.abc import Mapping, Sequence

from tuner.core.errors import InputError
from tuner.llamacpp.shells.words import missing_secret_message, quoted_for_windows, refuse_if_found

_LITERAL_PERCENT = "%%cd:~,%"  # at the prompt, this is a percent sign and then an empty expansion
_READ_OTHERWISE_BY_BASH = re.compile(r'[$`^%]|\\\\|\\"|^(?![A-Z]:).*\\')
_NEEDS_NO_QUOTES = re.compile(r"[\w./\\:=,+-]+")
_LONGEST_LINE = 8191


def command_line(argv: Sequence[str], environment: Mapping[str, str], secrets: Sequence[str]) -> str:
    program, *arguments = argv
    if program.count("%") > 1:
        # The program's path must stay in one pair of quotes, so an empty expansion breaks up %NAME% instead.
        program = program.replace("%", _LITERAL_PERCENT)
    line = _command([program, *arguments])
    refuse_if_found(r"[\x00-\x1f\x7f]", argv, "cmd's prompt takes it for a key; save a script, or use PowerShell")

    if environment:
        # The prompt has no `setlocal`, and Ctrl+C drops the rest of its line, so a second cmd holds the variables.
        line = " & ".join([*_variable_statements(environment), line])
        line = "cmd /d /c " + re.sub(r'\^.|"[^"]*"|[&|<>()]', _escaped_for_second_cmd, line)
    # The last `else` takes all the rest of the line.
    checks = [f"if not defined {name} (echo {missing_secret_message(name)}) else " for name in secrets]
    line = "".join(checks) + line
    if not environment and not secrets and _READ_OTHERWISE_BY_BASH.search(line):
        line = f"@{line}"  # this changes nothing, but shows whoever reads the line that it is for cmd
    return _within_limit(line)


def script_lines(
    argv: Sequence[str], comments: Sequence[str], environment: Mapping[str, str], secrets: Sequence[str]
) -> list[str]:
    program, *arguments = argv
    if re.fullmatch(r"[\w-]+", program):
        # cmd looks in the current folder first, where a script saved as llama-server.cmd would find itself.
        program += ".exe"
    return [
        "@echo off",
        "setlocal EnableExtensions DisableDelayedExpansion",
        *(f"if not defined {name} (echo {missing_secret_message(name)}& pause & exit /b 1)" for name in secrets),
        *_variable_statements(environment),
        # cmd rejects a byte order mark and reads each line in the console's code page, so only ASCII may come earlier.
        """for /f "tokens=2 delims=:." %%p in ('chcp') do set "previous_code_page=%%p\"""",
        "chcp 65001 >nul",
        *(_comment(comment) for comment in comments),
        _within_limit(_command([program, *arguments]).replace("%", "%%") + " %*"),
        'set "exit_code=%errorlevel%"',
        # A double-clicked script's window would close before the error could be read.
        'if not "%exit_code%"=="0" pause',
        "chcp %previous_code_page% >nul",
        "exit /b %exit_code%",
    ]


def _variable_statements(environment: Mapping[str, str]) -> list[str]:
    return [f'set "{name}={value}"' for name, value in environment.items()]


def _command(argv: Sequence[str]) -> str:
    program, *arguments = argv
    refuse_if_found(r"[\r\n\x1a]", argv, "cmd cannot pass it on; remove it, or use PowerShell")
    refuse_if_found('"', [program], "no Windows path can; correct the program's path")
    if not re.fullmatch(r"[\w.\\:-]+", program):
        program = f'"{program}"'
    return " ".join([program, *_quoted_arguments(arguments)])


def _quoted_arguments(arguments: Sequence[str]) -> list[str]:
    words = [word if _NEEDS_NO_QUOTES.fullmatch(word) else quoted_for_windows(word) for word in arguments]
    # cmd takes \" for a quote like any other. While quotes pair up, only what falls between the pairs needs a caret.
    # Otherwise, carets hide the quotes as well.
    has_unpaired_quote = any(word.count('"') % 2 == 1 for word in words)
    if has_unpaired_quote:
        return [re.sub(r'["&|<>^()]', r"^\g<0>", word) for word in words]
    return [re.sub(r'("[^"]*")|[&|<>^()]', lambda found: found[1] or f"^{found[0]}", word) for word in words]


def _escaped_for_second_cmd(found: re.Match[str]) -> str:
    """The first cmd removes one layer of carets, and expands % once."""
    text = found[0]
    if not text.startswith('"'):
        return "".join(f"^{character}" for character in text)
    if _LITERAL_PERCENT in text:
        return text.replace("%", _LITERAL_PERCENT)
    return text


def _within_limit(line: str) -> str:
    """Returns the line, or raises InputError if it is too long. cmd counts in UTF-16."""
    if len(line.encode("utf-16-le")) // 2 > _LONGEST_LINE:
        raise InputError(f"The command is over cmd's limit of {_LONGEST_LINE} characters; use PowerShell.")
    return line


def _comment(text: str) -> str:
    # Even after rem, cmd expands %, can join lines at ^ and answers /? with help.
    return "rem " + re.sub(r"[%^]", r"\g<0>\g<0>", text).replace("/?", "/ ?")
