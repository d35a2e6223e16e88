"""Reading a llama-server command as people paste it. Nothing in it is run, and no binary or file is needed."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tuner.commands.catalogue import FLAGS, is_flag_variable, last_values, secret_of
from tuner.commands.pasted.command import PastedCommand, Remark, settings_of
from tuner.commands.pasted.documents import read_preset, read_unit, read_yaml
from tuner.commands.pasted.flags import options_in
from tuner.commands.pasted.launch import Launch
from tuner.commands.pasted.lexer import Reading
from tuner.commands.pasted.remarks import traps_in
from tuner.commands.pasted.scripts import read_script
from tuner.commands.variables import is_harmless
from tuner.errors import InputError
from tuner.text import tidy

__all__ = ["MOST_CHARACTERS", "PastedCommand", "Remark", "command_of", "looks_like_command", "read_command"]

MOST_CHARACTERS = 100_000
MOST_WORDS = 2000
_FENCE = re.compile(r"^[ \t>]*+(?:```|~~~)[\w-]*+[ \t]*$", re.MULTILINE)
_CODE_SPAN = re.compile(r"(?<![^\s(:])(`{1,3})([^`\n#]{0,300}llama[^`\n]*+)\1(?!\w)")
_KEY_VARIABLE = re.compile(r"^[^#\n]*\bLLAMA_API_KEY\b", re.MULTILINE)
_BROKEN_LINES = {
    "comment": "A comment stands between continued lines. A real shell ends the command there.",
    "unmarked": "A line is not joined to the one before it. A real shell ends the command there.",
}


def looks_like_command(text: str) -> bool:
    try:
        read_command(text)
    except InputError:
        return False
    return True


def read_command(text: str, model: str = "") -> PastedCommand:
    """Of several commands, the one for a `model` of that file name, or else the first."""
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"The text is longer than {MOST_CHARACTERS:,} characters. Paste only the command.")
    launches, reading = _find(tidy(text).replace("\xad", ""))
    wanted = _file_name(model)
    launch = next((each for each in launches if wanted and wanted in map(_file_name, each.words)), launches[0])
    if _KEY_VARIABLE.search(text):  # it is set or asked for in some way that is not read here
        launch.may_have_key = True
    return command_of(launch, reading, len(launches))


def command_of(launch: Launch, reading: Reading | None = None, count: int = 1) -> PastedCommand:
    """`reading` is what the text around the launch showed, and `count` the number of launches in that text."""
    reading = reading or Reading()
    if len(launch.words) > MOST_WORDS:
        raise InputError(f"The command has more than {MOST_WORDS:,} words. Paste only the command.")
    options, strays = options_in(launch.words, launch.environment)
    if launch.may_have_key and not last_values(options).keys() & {"--api-key", "--api-key-file"}:
        options += options_in([], {"LLAMA_API_KEY": ""})[0]
    values = "\n".join(value for option in options if not secret_of(option) for value in option[1:])
    values += "\n".join(["", *launch.volumes])
    # To a driver, an empty list of devices hides them all; Windows cannot hold an empty variable.
    given = {name: value or "-1" * name.endswith("_DEVICES") for name, value in launch.environment.items()}
    carried = {name: value for name, value in given.items() if is_harmless(name, value)}
    unknown = tuple(sorted(written for written in reading.unknown if written in values))
    command = PastedCommand(tuple(options), replace(launch, words=[], environment=carried), unknown)
    remarks = [*_on_the_text(command, launch, reading, count, strays), *traps_in(command)]
    return replace(command, remarks=tuple(remarks))


def _find(text: str) -> tuple[list[Launch], Reading]:
    fenced = "\n".join(_FENCE.split(text)[1::2])
    spans = "\n".join(found[2] for found in _CODE_SPAN.finditer(text))
    for part in filter(str.strip, (fenced, spans, text)):
        for read in (read_unit, read_yaml, read_preset, read_script):
            reading = Reading()
            if launches := list(filter(_sets_something, read(part, reading))):
                # A script may first ask for --version, or run another program of llama.cpp.
                launches.sort(key=lambda launch: bool(re.search("(cli|bench)[^/]*$", launch.program)))
                return launches, reading
    raise InputError("No llama-server command is in the text. Paste one, such as: llama-server -m model.gguf -c 8192")


def _sets_something(launch: Launch) -> bool:
    options, _ = options_in(launch.words[:MOST_WORDS], launch.environment)
    known = sum(option[0] in FLAGS for option in options)
    return bool(settings_of(options) or (known and "llama" in launch.program))


def _file_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]


def _on_the_text(command: PastedCommand, launch: Launch, reading: Reading, count: int, strays: int) -> Iterator[Remark]:
    if count > 1:
        which = launch.name or _file_name(str(command.settings.get("model", "the first")))
        yield Remark("several-commands", f"The text holds {count} commands. Read here: {which}.", {"commands": count})
    for cause in sorted(reading.broken_lines):
        yield Remark("continuation-broken", _BROKEN_LINES[cause])
    if strays:
        text = f"{strays} {'words belong' if strays > 1 else 'word belongs'} to no flag. Quote values that hold spaces."
        yield Remark("stray-words", text, {"words": strays})
    if command.unknown:
        yield Remark("variable-undefined", f"The text does not say what {', '.join(command.unknown[:9])} stands for.")
    for name, value in launch.environment.items():
        if is_flag_variable(name) and (option := options_in([], {name: value})[0]) and not secret_of(option[0]):
            text = f"{name} sets {' '.join(option[0])} unseen, unless the command gives that flag itself."
            yield Remark("hidden-variable", text, {"variable": name})
    used = {name for name in launch.environment if is_flag_variable(name)} | command.env.keys()
    left = [name for name in launch.environment if name not in used and name not in reading.variables]
    if left := left + [name for name in reading.variables if name.startswith(("LD_", "GGML_")) and name not in used]:
        yield Remark("variable-left-out", f"These variables are not carried over: {', '.join(left[:20])}.")
    if launch.wrappers:
        text = f"{' and '.join(launch.wrappers)} can change the speed, and is not carried over to trials or the export."
        yield Remark("wrapper-left-out", text)
