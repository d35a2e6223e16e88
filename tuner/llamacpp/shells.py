"""Writes a command for bash, PowerShell or cmd so that every word reaches the program unchanged."""

import re
import shlex
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import Literal

from tuner.core.errors import InputError
from tuner.llamacpp import preambles

Shell = Literal["bash", "powershell", "cmd"]
SHELLS: tuple[Shell, ...] = ("bash", "powershell", "cmd")
SCRIPT_SUFFIX: dict[Shell, str] = {"bash": ".sh", "powershell": ".ps1", "cmd": ".cmd"}

# Pasted as they are, these would act as keys or end the line. Surrogates stand for bytes that are not UTF-8.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_READ_OTHERWISE_BY_BASH = re.compile(r'[$`^%]|\\\\|\\"|^(?![A-Z]:).*\\')
_CMD_LINE_LIMIT = 8191
_COMMENT_WIDTH = 1000


def native_shell() -> Shell:
    return "cmd" if sys.platform == "win32" else "bash"


def command_line(
    argv: Sequence[str], shell: Shell, environment: Mapping[str, str] = {}, secrets: Sequence[str] = ()
) -> str:
    """One line to paste at the shell's prompt. `environment` and `secrets` are as in FixedFlags."""
    _check(argv, shell)
    if shell == "bash":
        first = preambles.for_bash(environment, secrets)
        return f"( {'; '.join(first)}; exec {_bash_command(argv)} )" if first else _bash_command(argv)
    if shell == "powershell":
        statements = [_powershell_command(argv)]
        if any(map(_powershell_garbles, argv[1:])):
            statements.insert(0, _POWERSHELL_LEGACY)
        statements = preambles.around_powershell(statements, environment, secrets)
        # The block keeps its settings out of the user's session.
        return f"& {{ {'; '.join(statements)} }}" if statements[1:] else statements[0]
    line = preambles.around_cmd_prompt(_cmd_prompt_command(argv), environment, secrets)
    if not environment and not secrets and _READ_OTHERWISE_BY_BASH.search(line):
        line = f"@{line}"  # changes nothing, but shows whoever reads the line that it is for cmd
    return _within_cmd_limit(line)


def script(
    argv: Sequence[str],
    shell: Shell,
    comments: Sequence[str] = (),
    environment: Mapping[str, str] = {},
    secrets: Sequence[str] = (),
) -> bytes:
    """A script file that runs the command, passes its own arguments on and returns the program's exit code."""
    _check(argv, shell)
    comment_lines = [
        line for comment in comments for line in textwrap.wrap(_CONTROL.sub(" ", comment), _COMMENT_WIDTH) or [""]
    ]
    if shell == "bash":
        return _text(_bash_script(argv, comment_lines, preambles.for_bash(environment, secrets)), "\n").encode()
    if shell == "powershell":
        # Without a byte order mark, Windows PowerShell reads the file in the ANSI code page.
        lines = _powershell_script(argv, comment_lines, environment, secrets)
        return _text(lines, "\r\n").encode("utf-8-sig")
    return _text(_cmd_script(argv, comment_lines, preambles.for_cmd_script(environment, secrets)), "\r\n").encode()


def _text(lines: Sequence[str], line_end: str) -> str:
    return "".join(line.rstrip(" ") + line_end for line in lines)


def _check(argv: Sequence[str], shell: Shell) -> None:
    if not argv or not argv[0]:
        raise InputError("The command names no program; give the path of llama-server.")
    _refuse(argv, r"\x00", "no program can receive it; remove it")
    # Only bash can spell the stray bytes of a file name, which Python holds as U+DC80 to U+DCFF.
    surrogates = r"[\ud800-\udc7f\udd00-\udfff]" if shell == "bash" else r"[\ud800-\udfff]"
    _refuse(argv, surrogates, "it is not valid Unicode; rename the file or retype the value")


def _refuse(words: Sequence[str], pattern: str, reason_and_remedy: str) -> None:
    for word in words:
        if found := re.search(pattern, word):
            raise InputError(f"{word[:80]!r} holds {found[0]!r}: {reason_and_remedy}.")


def _bash_word(word: str) -> str:
    if not _CONTROL.search(word):
        quoted = shlex.quote(word)
        return f"'{word}'" if quoted == word and "%" in word else quoted  # a bare %NAME% would look like cmd's
    # Not \' for a quote: history expansion would take it for the closing one, and act on a later "!".
    escaped = _CONTROL.sub(
        lambda found: "".join(f"\\x{byte:02x}" for byte in found[0].encode(errors="surrogateescape")),
        word.replace("\\", "\\\\").replace("'", r"\x27"),
    )
    return f"$'{escaped}'"


def _bash_command(argv: Sequence[str]) -> str:
    return " ".join(map(_bash_word, argv))


def _bash_script(argv: Sequence[str], comments: Sequence[str], first: Sequence[str]) -> list[str]:
    return [
        "#!/usr/bin/env bash",
        *(f"# {comment}" for comment in comments),
        *first,
        f'exec {_bash_command(argv)} "$@"',
    ]


def _windows_quoted(word: str) -> str:
    """Quotes a word for a Windows program, which splits its command line itself.

    Unlike subprocess.list2cmdline, it always quotes, and it leaves each % outside the quotes: "a"%"PATH"%"b" names no
    variable, so neither cmd nor PowerShell expands it.
    """
    escaped = re.sub(r'(\\*)"', r'\1\1\\"', word)
    escaped = re.sub(r"(\\+)(?=%|\Z)", r"\1\1", escaped)
    return '"' + escaped.replace("%", '"%"') + '"'


# Flags, numbers, names and paths. A dot or a colon would split a flag in two.
_POWERSHELL_PLAIN = re.compile(r"--?[A-Za-z][\w-]*|-?[0-9]+|[0-9]+(\.[0-9]+)+|[A-Za-z/\\][\w./\\:=-]*")
_POWERSHELL_LEGACY = "$PSNativeCommandArgumentPassing = 'Legacy'"
# _windows_quoted, for the script's own arguments.
_POWERSHELL_QUOTE_ARGUMENTS = (
    r"""$quoted = $args -replace '(\\*)"', '$1$1\"' -replace '(\\+)(?=%|\z)', '$1$1'"""
    r""" -replace '%', '"%"' -replace '(?s)^.*', '"$0"'"""
)


def _powershell_word(word: str) -> str:
    if _POWERSHELL_PLAIN.fullmatch(word):
        return word
    if _CONTROL.search(word):
        escaped = re.sub(r'[`$"\u201c-\u201e]', r"`\g<0>", word)
        return '"' + _CONTROL.sub(lambda found: f"$([char]{ord(found[0])})", escaped) + '"'
    return "'" + re.sub(r"['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"


def _powershell_garbles(word: str) -> bool:
    """Whether PowerShell before 7.3 would drop or change the word on its way to a program, however it is quoted."""
    return word in ("", "--%") or '"' in word or (word.endswith("\\") and any(map(str.isspace, word)))


def _needs_powershell_sign(argv: Sequence[str]) -> bool:
    """Without a leading &, whoever reads the line could take its quotes and backslashes for those of bash."""
    text = "".join(argv)
    is_plainly_for_windows = any(re.fullmatch(r"[A-Za-z]:\\\w[\w.\\-]*", word) for word in argv)
    has_backslash = "\\" in text and not is_plainly_for_windows
    return has_backslash or bool(re.search(r"['\u2018-\u201b]", text) or _CONTROL.search(text))


def _powershell_command(argv: Sequence[str]) -> str:
    """From the first word that PowerShell would garble, words are quoted for the program and follow '--%'.

    With legacy argument passing, every version copies what follows that marker into the command line. The marker is
    quoted because the bare one would also swallow the rest of the line.
    """
    program, *arguments = argv
    words = [_powershell_word(program)]
    if words[0] != program or _needs_powershell_sign(argv):
        words.insert(0, "&")
    verbatim = False
    for word in arguments:
        if not verbatim and _powershell_garbles(word):
            verbatim = True
            words.append("'--%'")
        needs_quotes = verbatim and re.search(r'^$|[\s"%]', word)
        words.append(_powershell_word(_windows_quoted(word) if needs_quotes else word))
    return " ".join(words)


def _powershell_comment(comment: str) -> str:
    # A line comment that merely resembles "SIG # Begin signature block" would end the script.
    return f"<# {comment.replace('#>', '# >')} #>"


def _powershell_script(
    argv: Sequence[str], comments: Sequence[str], environment: Mapping[str, str], secrets: Sequence[str]
) -> list[str]:
    command = _powershell_command(argv)
    if any(map(_powershell_garbles, argv[1:])):
        run = [_POWERSHELL_LEGACY, _POWERSHELL_QUOTE_ARGUMENTS, f"{command} @quoted"]
    else:
        run = [f"{command} @args"]
    return [
        *map(_powershell_comment, comments),
        "$global:LASTEXITCODE = 1  # Stays if the program cannot be started.",
        *preambles.around_powershell(run, environment, secrets),
        "exit $LASTEXITCODE",
    ]


def _cmd_arguments(arguments: Sequence[str]) -> list[str]:
    words = [word if re.fullmatch(r"[\w./\\:=,+-]+", word) else _windows_quoted(word) for word in arguments]
    # cmd takes \" for a quote like any other. While quotes pair up, only what falls between the pairs needs a caret;
    # otherwise carets hide the quotes as well.
    if any(word.count('"') % 2 for word in words):
        return [re.sub(r'["&|<>^()]', r"^\g<0>", word) for word in words]
    return [re.sub(r'("[^"]*")|[&|<>^()]', lambda found: found[1] or f"^{found[0]}", word) for word in words]


def _cmd_command(argv: Sequence[str]) -> str:
    _refuse(argv, r"[\r\n\x1a]", "cmd cannot pass it on; remove it, or use PowerShell")
    _refuse(argv[:1], '"', "no Windows path can; correct the program's path")
    program = argv[0] if re.fullmatch(r"[\w.\\:-]+", argv[0]) else f'"{argv[0]}"'
    return " ".join([program, *_cmd_arguments(argv[1:])])


def _within_cmd_limit(line: str) -> str:
    if len(line.encode("utf-16-le")) // 2 > _CMD_LINE_LIMIT:
        raise InputError(f"The command is over cmd's limit of {_CMD_LINE_LIMIT} characters; use PowerShell.")
    return line


def _cmd_prompt_command(argv: Sequence[str]) -> str:
    program, *arguments = argv
    if program.count("%") > 1:
        # The program's path must stay in one pair of quotes, so an empty expansion breaks up %NAME% instead.
        program = program.replace("%", preambles.LITERAL_PERCENT)
    command = _cmd_command([program, *arguments])
    _refuse(argv, r"[\x00-\x1f\x7f]", "cmd's prompt takes it for a key; save a script, or use PowerShell")
    return command


def _cmd_comment(comment: str) -> str:
    # Even after rem, cmd expands %, can join lines at ^ and answers /? with help.
    return "rem " + re.sub(r"[%^]", r"\g<0>\g<0>", comment).replace("/?", "/ ?")


def _cmd_script(argv: Sequence[str], comments: Sequence[str], first: Sequence[str]) -> list[str]:
    program, *arguments = argv
    if re.fullmatch(r"[\w-]+", program):
        # cmd looks in the current folder first, where a script saved as llama-server.cmd would find itself.
        program += ".exe"
    return [
        "@echo off",
        "setlocal EnableExtensions DisableDelayedExpansion",
        *first,
        # cmd rejects a byte order mark and reads each line in the console's code page, so only ASCII may come earlier.
        """for /f "tokens=2 delims=:." %%p in ('chcp') do set "previous_code_page=%%p\"""",
        "chcp 65001 >nul",
        *map(_cmd_comment, comments),
        _within_cmd_limit(_cmd_command([program, *arguments]).replace("%", "%%") + " %*"),
        'set "exit_code=%errorlevel%"',
        # A double-clicked script's window would close before the error could be read.
        'if not "%exit_code%"=="0" pause',
        "chcp %previous_code_page% >nul",
        "exit /b %exit_code%",
    ]
