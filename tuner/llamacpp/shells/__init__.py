"""Writes a command for bash, PowerShell or cmd so that every word reaches the program unchanged.

Before it starts, an exported command insists on its `secrets`, and sets or unsets the variables of its `environment`.
Both are as in FixedFlags. Their names and values need no quoting, which sorting the flags has made sure of.
"""

import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import Literal

from tuner.core.errors import InputError
from tuner.llamacpp.shells import bash, cmd, powershell
from tuner.llamacpp.shells.words import CONTROL_CHARACTER, refuse_if_found

Shell = Literal["bash", "powershell", "cmd"]
SHELLS: tuple[Shell, ...] = ("bash", "powershell", "cmd")
SCRIPT_SUFFIX: dict[Shell, str] = {"bash": ".sh", "powershell": ".ps1", "cmd": ".cmd"}

_COMMENT_WIDTH = 1000


def native_shell() -> Shell:
    """Returns the shell that every machine with this system has."""
    return "cmd" if sys.platform == "win32" else "bash"


def command_line(
    argv: Sequence[str], shell: Shell, environment: Mapping[str, str] = {}, secrets: Sequence[str] = ()
) -> str:
    """Returns one line to paste at the shell's prompt. It leaves the terminal's variables as they were."""
    _check(argv, shell)
    if shell == "bash":
        return bash.command_line(argv, environment, secrets)
    if shell == "powershell":
        return powershell.command_line(argv, environment, secrets)
    return cmd.command_line(argv, environment, secrets)


def script(
    argv: Sequence[str],
    shell: Shell,
    comments: Sequence[str] = (),
    environment: Mapping[str, str] = {},
    secrets: Sequence[str] = (),
) -> bytes:
    """Returns a script that runs the command, passes its own arguments on and exits with the program's code."""
    _check(argv, shell)
    comment_lines = []
    for comment in comments:
        comment_lines += textwrap.wrap(CONTROL_CHARACTER.sub(" ", comment), _COMMENT_WIDTH) or [""]
    if shell == "bash":
        return _text(bash.script_lines(argv, comment_lines, environment, secrets), "\n").encode()
    if shell == "powershell":
        # Without a byte order mark, Windows PowerShell reads the file in the ANSI code page.
        return _text(powershell.script_lines(argv, comment_lines, environment, secrets), "\r\n").encode("utf-8-sig")
    return _text(cmd.script_lines(argv, comment_lines, environment, secrets), "\r\n").encode()


def _text(lines: Sequence[str], line_end: str) -> str:
    return "".join(line.rstrip(" ") + line_end for line in lines)


def _check(argv: Sequence[str], shell: Shell) -> None:
    if not argv or not argv[0]:
        raise InputError("The command names no program; give the path of llama-server.")
    refuse_if_found(r"\x00", argv, "no program can receive it; remove it")
    # Only bash can spell the stray bytes of a file name, which Python holds as U+DC80 to U+DCFF.
    surrogates = r"[\ud800-\udc7f\udd00-\udfff]" if shell == "bash" else r"[\ud800-\udfff]"
    refuse_if_found(surrogates, argv, "it is not valid Unicode; rename the file or retype the value")
