"""Reading a llama-server command as people paste it. Nothing in it is run, and no binary or file is needed."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tuner.core.errors import InputError
from tuner.core.text import tidy
from tuner.llamacpp.flag_table import name_of
from tuner.llamacpp.flags import Option, is_flag_variable, last_values
from tuner.llamacpp.network_exposure import is_on_loopback
from tuner.llamacpp.pasted.command import PastedCommand, Remark
from tuner.llamacpp.pasted.documents import read_yaml
from tuner.llamacpp.pasted.exports import read_modelfile, read_python, read_report
from tuner.llamacpp.pasted.launch import MOST_WORDS, Launch
from tuner.llamacpp.pasted.options import launch_options, sets_something, stray_words
from tuner.llamacpp.pasted.reading import SECRET_NAME, Reading, is_absolute
from tuner.llamacpp.pasted.remarks import traps_in
from tuner.llamacpp.pasted.routers import preset_file, read_preset, read_router_log, split_off_presets, with_presets
from tuner.llamacpp.pasted.scripts import read_script
from tuner.llamacpp.pasted.units import read_unit
from tuner.llamacpp.secrets import SECRETS, secret_of, without_secret
from tuner.llamacpp.variables import is_harmless

__all__ = ["MOST_CHARACTERS", "PastedCommand", "Remark", "command_of", "looks_like_command", "read_command"]

MOST_CHARACTERS = 100_000
_READERS = (read_report, read_router_log, read_modelfile, read_python, read_unit, read_yaml, read_preset, read_script)
_FENCE = re.compile(r"^[ \t]*+(?:```+|~~~+) ?[\w-]*+[ \t]*$", re.MULTILINE)
_CODE_SPAN = re.compile(r"(?<![^\s(:])(`{1,3})([^`\n#]{0,300}llama[^`\n]*+)\1(?!\w)")
_IS_CODE = re.compile(r"\s*(#!|#.*tuned by|@|<#|[({&]|param\b)", re.IGNORECASE)  # so its backticks are no Markdown
# The marks of a quoted reply, or of a shell that waits for more. `> server.log` and YAML's `>-` are neither.
_QUOTE_MARKS = re.compile(r"^[ \t]*+(?!>-$|>>? ?(?:nul|/dev/null|\S*log\S*)(?: 2>.*| &)?$)(?:> ?)++", re.I | re.M)
_ROUTER_IN_COMMENT = re.compile(r"^[#;].*?start: (.*--models-preset.*)", re.MULTILINE)  # as our own export has it
_KEY_FROM_VARIABLE = re.compile(r"""^[^#\n]*--api-key["', =]+\\?"?[$%!]""", re.MULTILINE)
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
    text = _QUOTE_MARKS.sub("", tidy(text).replace("\xad", ""))
    return replace(_read(text, model, None), read_in_folder=lambda folder: _read(text, model, folder))


def _read(text: str, model: str, folder: str | None) -> PastedCommand:
    try:
        launches, reading = _find(text, folder)
    except RecursionError:
        raise InputError("The text is nested too deeply. Paste only the command.") from None
    wanted = _file_name(model)
    for_the_model = [each for each in launches if wanted and wanted in map(_file_name, each.words)]
    launch = (for_the_model or launches)[0]
    if len(for_the_model) == 1:  # the user has made the script's choice
        launch.decider = ""
    # A secret may be set or asked for in some way that is not read here.
    for variable in SECRETS.values():
        is_named = variable in text and re.search(rf"(?m)^[^#\n]*\b{variable}\b", text)
        if is_named and reading.is_unset(launch.environment.get(variable, "")):
            launch.environment = launch.environment | {variable: f"${variable}"}
    options = launch_options(launch)
    if len(launches) == 1 and not is_on_loopback(last_values(options)) and _KEY_FROM_VARIABLE.search(text):
        launch.may_have_key = True  # the script passes a key on whenever it is given one
    return command_of(launch, reading, len(launches), has_model=bool(model))


def command_of(
    launch: Launch, reading: Reading | None = None, count: int = 1, has_model: bool = False
) -> PastedCommand:
    """`reading` is what the text around the launch showed, and `count` the number of launches in that text.

    With `has_model`, the user names the model, so the text need not.
    """
    reading = reading or Reading()
    if len(launch.words) > MOST_WORDS:
        raise InputError(f"The command has more than {MOST_WORDS:,} words. Paste only the command.")
    options = launch_options(launch)
    strays = stray_words(launch)
    if (launch.may_have_key or launch.unread_files) and not last_values(options).keys() & {
        "--api-key",
        "--api-key-file",
    }:
        options.append(without_secret(("--api-key", "")))
    values = "\n".join(value for option in options if not secret_of(option) for value in option[1:])
    values += "\n".join(["", *launch.volumes])
    unknown = tuple(sorted(each for each in reading.unknown if each in values and each not in reading.deciders))
    undecided = tuple(dict.fromkeys(_undecided(launch, options, strays, reading, has_model)))
    carried = {name: value for name, value in _variables(launch).items() if is_harmless(name, value)}
    shown = replace(launch, words=[], environment=carried, decider="")
    command = PastedCommand(tuple(options), shown, unknown, undecided=undecided)
    remarks = [*_on_the_text(command, launch, reading, count, len(strays)), *traps_in(command)]
    return replace(command, remarks=tuple(remarks))


def _variables(launch: Launch) -> dict[str, str]:
    """To a driver, an empty list of devices hides them all, as -1 does. Windows cannot hold an empty variable."""
    return {name: value or ("-1" if name.endswith("_DEVICES") else "") for name, value in launch.environment.items()}


def _find(text: str, folder: str | None) -> tuple[list[Launch], Reading]:
    fenced = "\n".join(_FENCE.split(text)[1::2])
    spans = "" if _IS_CODE.match(text) else "\n".join(found[2] for found in _CODE_SPAN.finditer(text))
    for part in filter(str.strip, (fenced, spans, text)):
        launches, reading = _behind_a_router(part, folder) or _first_reading(part, folder)
        if launches:
            # A script may first run another program of llama.cpp.
            return sorted(launches, key=lambda launch: not launch.is_server), reading
    raise InputError("No llama-server command is in the text. Paste one, such as: llama-server -m model.gguf -c 8192")


def _first_reading(text: str, folder: str | None) -> tuple[list[Launch], Reading]:
    for read in _READERS:
        reading = Reading(folder)
        if launches := list(filter(sets_something, read(text, reading))):
            return launches, reading
    return [], reading


def _behind_a_router(text: str, folder: str | None) -> tuple[list[Launch], Reading] | None:
    """For a router's command with its presets, which are in the text or else in the file that it names."""
    if "models-preset" not in text and "MODELS_PRESET" not in text:
        return None
    presets, rest = split_off_presets(text)
    for part in (rest, *_ROUTER_IN_COMMENT.findall(text)[:1]):
        launches, reading = _first_reading(part, folder)
        for router in filter(preset_file, launches):
            presets = presets or reading.load(router.host_path(preset_file(router))) or ""
            if models := read_preset(presets, reading):
                router.may_have_key = router.may_have_key or "delete-this-line" in presets or "LLAMA_API_KEY" in part
                router.environment = dict.fromkeys(re.findall("HF_TOKEN", part), "") | router.environment
                return with_presets(router, models), reading
    return None


def _file_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]


def _undecided(
    launch: Launch, options: list[Option], strays: list[str], reading: Reading, has_model: bool
) -> Iterator[str]:
    """A sentence for each thing that bears on the command, but that only running the script would settle."""
    if launch.decider:
        yield f"Which command the script starts is decided by {_quoted(launch.decider)}."
    bearing = [option for option in options if not secret_of(option)]
    if has_model:
        bearing = [option for option in bearing if name_of(option[0]) != "--model"]
    words = [*strays, *(word for option in bearing for word in option), *launch.ports, launch.affinity]
    words += [value for name, value in launch.environment.items() if is_harmless(name, "1")]
    if not has_model and not is_absolute(last_values(options).get("--model", "/")):
        words.append(launch.folder)
    text = "\n".join(words)
    for marker, line in reading.deciders.items():
        if marker in text:
            yield f"{marker[1:-1]} is decided by {_quoted(line)}."
    for word in strays:
        # A variable that nothing sets adds no flags, unless a file that we cannot read may set it.
        adds_nothing = word in reading.outside and not launch.unread_files
        if not adds_nothing and word in reading.unknown and word not in reading.deciders:
            yield f"The text does not say which flags {_quoted(word)} adds."


def _quoted(line: str) -> str:
    """A line that may hold a secret is told by its variables alone."""
    line = " ".join(line.split()).rstrip("; ")
    if SECRET_NAME.search(line):
        names = dict.fromkeys(re.findall(r"[$%!]\{?(?:env:)?([A-Za-z_]\w*)", line))
        return f"the line with {', '.join(names) or 'a key in it'}"
    return f"`{line}`" if len(line) < 120 else f"`{line[:117]}...`"


def _on_the_text(command: PastedCommand, launch: Launch, reading: Reading, count: int, strays: int) -> Iterator[Remark]:
    if command.undecided:
        yield Remark("command-undecided", command.why_undecided())
    elif count > 1:
        which = launch.name or _file_name(str(command.settings.get("model", "the first")))
        yield Remark("several-commands", f"The text holds {count} commands. Read here: {which}.", {"commands": count})
    for cause in sorted(reading.broken_lines):
        yield Remark("continuation-broken", _BROKEN_LINES[cause])
    if strays and not command.undecided:
        text = f"{strays} {'words belong' if strays > 1 else 'word belongs'} to no flag. Quote values that hold spaces."
        yield Remark("stray-words", text, {"words": strays})
    if command.unknown:
        yield Remark("variable-undefined", f"The text does not say what {', '.join(command.unknown[:9])} stands for.")
    if launch.unread_files:
        files = ", ".join(launch.unread_files[:9])
        text = f"Not read: {files}. It may set flags, which are missing here, or a key, which the export asks for."
        yield Remark("file-unread", text)
    for name, value in launch.environment.items():
        if (
            is_flag_variable(name)
            and (option := launch_options(Launch([], environment={name: value})))
            and not secret_of(option[0])
        ):
            text = f"{name} sets {' '.join(option[0])} unseen, unless the command gives that flag itself."
            yield Remark("hidden-variable", text, {"variable": name})
    left = [name for name, value in launch.environment.items() if _is_left_out(name, value, command)]
    if left:
        yield Remark("variable-left-out", f"These variables are not carried over: {', '.join(left[:20])}.")
    if launch.wrappers:
        text = f"{' and '.join(launch.wrappers)} can change the speed, and is not carried over to trials or the export."
        yield Remark("wrapper-left-out", text)


def _is_left_out(name: str, value: str, command: PastedCommand) -> bool:
    """Only those that a back end or the system's loader reads. The rest are the script's own."""
    bears_on_speed = name.startswith(("LD_", "DYLD_", "GGML_", "VK_", "MKL_", "OPENBLAS_", "OMP_", "CUDA_V", "HIP_V"))
    return bool(value) and bears_on_speed and name not in command.env
