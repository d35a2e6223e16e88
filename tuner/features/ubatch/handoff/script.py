"""A handoff as a script that needs neither Python nor GGUF Tuner."""

import json
import subprocess
from pathlib import Path
from typing import Literal, get_args

from tuner.core.errors import InputError, JobError
from tuner.core.files import save
from tuner.core.paths import AnyPath, user_path
from tuner.features.ubatch.handoff.records import Handoff
from tuner.features.ubatch.handoff.script_bash import BASH
from tuner.features.ubatch.handoff.script_powershell import POWERSHELL
from tuner.features.ubatch.handoff.wording import answer
from tuner.llamacpp import preambles
from tuner.llamacpp.shells import SCRIPT_SUFFIX, command_line, native_shell

ScriptShell = Literal["bash", "powershell"]


def usual_shell() -> ScriptShell:
    return "bash" if native_shell() == "bash" else "powershell"


def shell_for(path: Path) -> ScriptShell:
    """By its ending. Refuses a path that cannot become a script."""
    if path.suffix.lower() in (".cmd", ".bat"):
        raise InputError("cmd cannot talk to a server. End the script's name in .ps1 for PowerShell, or .sh for bash.")
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise InputError(f"{path} cannot be written. Name a file in a folder that exists.")
    return next(
        (shell for shell in get_args(ScriptShell) if SCRIPT_SUFFIX[shell] == path.suffix.lower()), usual_shell()
    )


def export_handoff(found: Handoff, path: AnyPath, *, force: bool = False) -> None:
    """The script holds the two commands, and nothing of the prompt. `force` is as for export_file()."""
    path = user_path(path)
    if found.verdict == "not_reused":
        raise JobError("No script was written, as it would read the prompt twice. Use `gguf-tuner export` instead.")
    shell, reader, writer = shell_for(path), found.reader.argv, found.writer.argv
    about = f"Made by GGUF Tuner, and measured with {found.prompt_tokens:,} prompt tokens. {answer(found)[0]}"
    if shell == "bash":
        lines = preambles.for_bash(found.environment, ())
        lines += [f"reader=({command_line(reader, shell)})", f"writer=({command_line(writer, shell)})"]
    else:
        # JSON in ASCII is text to every PowerShell, whatever the words hold. .NET splits them as Windows does.
        words = {"reader": subprocess.list2cmdline(reader[1:]), "writer": subprocess.list2cmdline(writer[1:])}
        commands = json.dumps({"program": reader[0], **words}, indent=2)
        lines = [*preambles.for_powershell(found.environment, ()), f"$commands = @'\n{commands}\n'@ | ConvertFrom-Json"]
    text = (BASH if shell == "bash" else POWERSHELL).replace("@ABOUT@", about).replace("@COMMANDS@", "\n".join(lines))
    line_end = "\n" if shell == "bash" else "\r\n"
    save(text.replace("\n", line_end).encode(), path, force=force, executable=shell == "bash")
