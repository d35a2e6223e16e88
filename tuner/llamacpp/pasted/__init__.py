"""Reads a llama-server command as people paste it. Nothing in it is run, and no binary or file is needed.

Each of `_READERS` knows one kind of text, and returns the `Launch`es in it. The last, `scripts`, follows a script for
any shell, with the help of the package `shell`. `describing` then turns one launch into a `PastedCommand`.
"""

import os
import re
from dataclasses import replace
from pathlib import Path

from tuner.core.errors import InputError
from tuner.core.options import OwnFile
from tuner.core.text import tidy
from tuner.llamacpp.flags import last_values
from tuner.llamacpp.network_exposure import is_on_loopback
from tuner.llamacpp.pasted.command import PastedCommand, Remark
from tuner.llamacpp.pasted.describing import command_of
from tuner.llamacpp.pasted.exports import read_modelfile, read_python, read_report
from tuner.llamacpp.pasted.hiding import hide_secrets
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.pasted.options import launch_options, sets_something
from tuner.llamacpp.pasted.paths import file_name
from tuner.llamacpp.pasted.reading import Reading
from tuner.llamacpp.pasted.routers import preset_file, read_preset, read_router_log, split_off_presets, with_presets
from tuner.llamacpp.pasted.scripts import read_script
from tuner.llamacpp.pasted.systemd_units import read_unit, whole_unit
from tuner.llamacpp.pasted.yaml_files import read_yaml, whole_compose_file
from tuner.llamacpp.secrets import SECRETS

__all__ = ["MOST_CHARACTERS", "PastedCommand", "Remark", "command_of", "looks_like_command", "read_command"]

MOST_CHARACTERS = 100_000

_READERS = (read_report, read_router_log, read_modelfile, read_python, read_unit, read_yaml, read_preset, read_script)
_SOFT_HYPHEN = "\xad"
_MARKDOWN_FENCE = re.compile(r"^[ \t]*+(?:```+|~~~+) ?[\w-]*+[ \t]*$", re.MULTILINE)
_MARKDOWN_CODE_SPAN = re.compile(r"(?<![^\s(:])(`{1,3})(?P<code>[^`\n#]{0,300}llama[^`\n]*+)\1(?!\w)")
_START_OF_SCRIPT = re.compile(r"\s*(#!|#.*tuned by|@|<#|[({&]|param\b)", re.IGNORECASE)
_PART_OF_A_FILE = re.compile(r"^(?:\[Service\]|\[Container\]|services:)[ \t]*$", re.MULTILINE)
# These are the marks of a quoted reply, or of a shell that waits for more. `> server.log` and YAML's `>-` are neither.
_REPLY_MARKS = re.compile(
    r"^[ \t]*+(?!>-$|>>? ?(?:nul|/dev/null|\S*log\S*)(?: 2>.*| &)?$)(?:> ?)++", re.IGNORECASE | re.MULTILINE
)
_ROUTER_IN_COMMENT = re.compile(r"^[#;].*?start: (.*--models-preset.*)", re.MULTILINE)  # as our own export has it
_KEY_FROM_VARIABLE = re.compile(r"""^[^#\n]*--api-key["', =]+\\?"?[$%!]""", re.MULTILINE)


def read_command(text: str, model: str = "") -> PastedCommand:
    """Reads the llama-server command in a pasted text, without running any of it.

    Args:
        text: A command or a script for bash, PowerShell or cmd; a file for Docker, Compose, Kubernetes, systemd or
            llama-swap; a router's presets or log; or one of GGUF Tuner's exports. It may stand among prose.
        model: The path of a model. If the text holds several commands, the one for a model of that file name is read,
            and otherwise the first.

    Returns:
        The command. Its `for_tuning()` gives the value for `Options.command`.

    Raises:
        InputError: The text holds no command, or is too long.
    """
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"The text is longer than {MOST_CHARACTERS:,} characters. Paste only the command.")
    text = _REPLY_MARKS.sub("", tidy(text).replace(_SOFT_HYPHEN, ""))
    command = _read(text, model, folder=None)
    return replace(command, read_in_folder=lambda folder: _read(text, model, folder))


def looks_like_command(text: str) -> bool:
    """Returns whether `read_command` finds a command in the text."""
    try:
        read_command(text)
    except InputError:
        return False
    return True


def _read(text: str, model: str, folder: str | None) -> PastedCommand:
    try:
        launches, reading = _find_launches(text, folder)
    except RecursionError:
        raise InputError("The text is nested too deeply. Paste only the command.") from None
    launch = _launch_for(model, launches)
    _assume_named_secrets(launch, text, reading)
    is_open_to_network = not is_on_loopback(last_values(launch_options(launch)))
    if len(launches) == 1 and is_open_to_network and _KEY_FROM_VARIABLE.search(text):
        launch.may_have_key = True  # the script passes a key on whenever it is given one
    command = command_of(launch, reading, len(launches), has_model=bool(model))
    return command if folder is None else replace(command, file=_own_file(launch, reading))


def _own_file(launch: Launch, reading: Reading) -> OwnFile | None:
    """Returns the unit or the Compose file that holds the launch, if it was pasted whole."""
    if not reading.file:
        return None
    format, text = reading.file
    text = whole_unit(text) if format == "systemd" else whole_compose_file(text, launch.name)
    if not text:
        return None
    mounts = []
    for outside, inside in launch.mounts:
        if outside.startswith((".", "~")):
            expanded = os.path.expanduser(outside)  # noqa: PTH111 (never raises)
            outside = os.path.normpath(Path(reading.folder or "", expanded).absolute())
        mounts.append((outside, inside))
    return OwnFile(
        format=format,
        text=hide_secrets(text.strip("\n") + "\n", format)[0],
        service=launch.name,
        program=launch.program,
        in_container=launch.in_container or format == "compose",
        mounts=tuple(mounts),
    )


def _launch_for(model: str, launches: list[Launch]) -> Launch:
    """Returns the first launch that names a model of this file name, or else the first of all."""
    name = file_name(model)
    matching = [
        launch
        for launch in launches
        if name and any(file_name(word) == name for word in (*launch.words, *launch.environment.values()))
    ]
    if not matching:
        return launches[0]
    if len(matching) == 1:  # by naming the model, the user has made the script's choice
        matching[0].open_condition = ""
    return matching[0]


def _assume_named_secrets(launch: Launch, text: str, reading: Reading) -> None:
    """Gives the launch each secret whose variable the text names. It may be set in some way that is not read here."""
    for variable in SECRETS.values():
        is_named = variable in text and re.search(rf"(?m)^[^#\n]*\b{variable}\b", text)
        if is_named and reading.is_unset(launch.environment.get(variable, "")):
            launch.environment = launch.environment | {variable: f"${variable}"}


def _find_launches(text: str, folder: str | None) -> tuple[list[Launch], Reading]:
    """Looks in Markdown's code blocks, then in its code spans, and then in the whole text."""
    code_blocks = "\n".join(_MARKDOWN_FENCE.split(text)[1::2])
    code_spans = ""
    # The backticks of a script are not Markdown, and nor are those in a file's comments.
    if not _START_OF_SCRIPT.match(text) and not _PART_OF_A_FILE.search(text):
        code_spans = "\n".join(span["code"] for span in _MARKDOWN_CODE_SPAN.finditer(text))
    for part in (code_blocks, code_spans, text):
        if not part.strip():
            continue
        launches, reading = _read_router_with_presets(part, folder) or _try_each_reader(part, folder)
        if launches:
            # Servers come first, because a script may first run another program of llama.cpp.
            return sorted(launches, key=lambda launch: not launch.is_server), reading
    raise InputError("No llama-server command is in the text. Paste one, such as: llama-server -m model.gguf -c 8192")


def _try_each_reader(text: str, folder: str | None) -> tuple[list[Launch], Reading]:
    """Returns the launches of the first reader that finds any."""
    for read in _READERS:
        reading = Reading(folder)
        launches = [launch for launch in read(text, reading) if sets_something(launch)]
        if launches:
            return launches, reading
    return [], Reading(folder)


def _read_router_with_presets(text: str, folder: str | None) -> tuple[list[Launch], Reading] | None:
    """Reads a router's command with its presets, which are in the text or else in the file that it names."""
    if "models-preset" not in text and "MODELS_PRESET" not in text:
        return None
    presets, rest = split_off_presets(text)
    places = [rest]
    if comment := _ROUTER_IN_COMMENT.search(text):
        places.append(comment[1])
    for place in places:
        launches, reading = _try_each_reader(place, folder)
        routers = [launch for launch in launches if preset_file(launch)]
        reading.file = None  # the tuned flags belong in the preset, and not in the router's own file
        for router in routers:
            presets = presets or reading.load(router.host_path(preset_file(router))) or ""
            models = read_preset(presets, reading)
            if not models:
                continue
            # Our own export ends in a line that stops a router which has not been given its key.
            if "delete-this-line" in presets or "LLAMA_API_KEY" in place:
                router.may_have_key = True
            if "HF_TOKEN" in place:
                router.environment = {"HF_TOKEN": ""} | router.environment
            return with_presets(router, models), reading
    return None
