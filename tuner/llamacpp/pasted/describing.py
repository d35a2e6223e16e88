"""Turns a launch into a PastedCommand, with remarks on what the text around it leaves open or does not carry over."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tuner.core.errors import TooLongError
from tuner.llamacpp.flag_table import name_of
from tuner.llamacpp.flags import Option, last_values, words_of
from tuner.llamacpp.pasted.command import PastedCommand, Remark
from tuner.llamacpp.pasted.launch import MOST_WORDS, Launch
from tuner.llamacpp.pasted.options import launch_options, stray_words
from tuner.llamacpp.pasted.paths import file_name, is_absolute
from tuner.llamacpp.pasted.reading import SECRET_NAME, Reading
from tuner.llamacpp.pasted.traps import traps_in
from tuner.llamacpp.secrets import KEY_FLAGS, secret_of, without_secret
from tuner.llamacpp.variables import harmless_variables

_BROKEN_LINES = {
    "comment": "A comment stands between continued lines. A real shell ends the command there.",
    "unmarked": "A line is not joined to the one before it. A real shell ends the command there.",
}
# A back end or the system's loader reads variables with these prefixes. Any others are the script's own.
_PREFIXES_THAT_AFFECT_SPEED = ("LD_", "DYLD_", "GGML_", "VK_", "MKL_", "OPENBLAS_", "OMP_", "CUDA_V", "HIP_V")
_VARIABLE_NAME = re.compile(r"[$%!]\{?(?:env:)?([A-Za-z_]\w*)")
_LONGEST_QUOTE = 120
_MOST_NAMED = 9
_MOST_VARIABLES_NAMED = 20


def command_of(
    launch: Launch, reading: Reading | None = None, count: int = 1, has_model: bool = False
) -> PastedCommand:
    """Returns the command of a launch.

    `reading` is what the text around the launch showed, and `count` the number of launches in that text. With
    `has_model`, the user names the model, so the text need not.
    """
    reading = reading or Reading()
    if len(launch.words) > MOST_WORDS:
        raise TooLongError(f"The command has more than {MOST_WORDS:,} words. Paste only the command.")
    options = launch_options(launch)
    if (launch.may_have_key or launch.unread_files) and KEY_FLAGS.isdisjoint(last_values(options)):
        options.append(without_secret(("--api-key", "")))  # so that the export does not start without a key

    undecided = _undecided_parts(launch, options, reading, has_model)
    command = PastedCommand(
        options=tuple(options),
        launch=replace(launch, words=[], environment=_carried_variables(launch), open_condition=""),
        unknown=_unknown_values(launch, options, reading),
        undecided=tuple(dict.fromkeys(undecided)),
    )
    remarks = [
        *_remarks_on_the_text(command, launch, reading, count),
        *_remarks_on_the_surroundings(command, launch),
        *traps_in(command),
    ]
    return replace(command, remarks=tuple(remarks))


def _carried_variables(launch: Launch) -> dict[str, str]:
    variables = dict(launch.environment)
    for name, value in variables.items():
        # To a driver, an empty list of devices hides them all, as -1 does. Windows cannot hold an empty variable.
        if not value and name.endswith("_DEVICES"):
            variables[name] = "-1"
    return harmless_variables(variables)


def _unknown_values(launch: Launch, options: list[Option], reading: Reading) -> tuple[str, ...]:
    """Returns the placeholders in the command's values that stand for something the text does not define."""
    values = [value for option in options if not secret_of(option) for value in option[1:]]
    text = "\n".join([*values, *launch.volumes])
    unknown = reading.placeholders - reading.undecided.keys()
    return tuple(sorted(placeholder for placeholder in unknown if placeholder in text))


def _undecided_parts(launch: Launch, options: list[Option], reading: Reading, has_model: bool) -> Iterator[str]:
    """Yields a sentence for each thing that bears on the command, but that only running the script would settle."""
    if launch.open_condition:
        yield f"Which command the script starts is decided by {_quoted(launch.open_condition)}."
    strays = stray_words(launch)
    text = "\n".join([*strays, *_words_that_matter(launch, options, has_model)])
    for placeholder, line in reading.undecided.items():
        if placeholder in text:
            name = placeholder[1:-1]
            yield f"{name} is decided by {_quoted(line)}."
    for word in strays:
        is_unknown = word in reading.placeholders and word not in reading.undecided
        # A variable that nothing sets adds no flags, unless a file that we cannot read may set it.
        adds_nothing = word in reading.never_set and not launch.unread_files
        if is_unknown and not adds_nothing:
            yield f"The text does not say which flags {_quoted(word)} adds."


def _words_that_matter(launch: Launch, options: list[Option], has_model: bool) -> list[str]:
    """Returns every part of the launch on which a tuning or its export depends."""
    relevant = [option for option in options if not secret_of(option)]
    if has_model:
        relevant = [option for option in relevant if name_of(option[0]) != "--model"]
    words = [*words_of(relevant), *launch.ports, launch.affinity, *launch.back_end_variables().values()]
    model = last_values(relevant).get("--model")
    if model is not None and not is_absolute(model):
        words.append(launch.folder)
    return words


def _quoted(line: str) -> str:
    """Returns a line of the script for a message. One that may hold a secret is told by its variables alone."""
    line = " ".join(line.split()).rstrip("; ")
    if SECRET_NAME.search(line):
        names = dict.fromkeys(_VARIABLE_NAME.findall(line))
        return f"the line with {', '.join(names) or 'a key in it'}"
    if len(line) >= _LONGEST_QUOTE:
        line = line[: _LONGEST_QUOTE - len("...")] + "..."
    return f"`{line}`"


def _remarks_on_the_text(command: PastedCommand, launch: Launch, reading: Reading, count: int) -> Iterator[Remark]:
    if command.undecided:
        yield Remark("command-undecided", command.why_undecided())
    elif count > 1:
        which = launch.name or file_name(str(command.settings.get("model", "the first")))
        yield Remark("several-commands", f"The text holds {count} commands. Read here: {which}.", {"commands": count})
    for cause in sorted(reading.broken_lines):
        yield Remark("continuation-broken", _BROKEN_LINES[cause])
    strays = len(stray_words(launch))
    if strays and not command.undecided:
        words_belong = "words belong" if strays > 1 else "word belongs"
        text = f"{strays} {words_belong} to no flag. Quote values that hold spaces."
        yield Remark("stray-words", text, {"words": strays})
    if command.unknown:
        names = ", ".join(command.unknown[:_MOST_NAMED])
        yield Remark("variable-undefined", f"The text does not say what {names} stands for.")


def _remarks_on_the_surroundings(command: PastedCommand, launch: Launch) -> Iterator[Remark]:
    """Yields remarks on the files, variables and wrappers around the command."""
    if launch.unread_files:
        files = ", ".join(launch.unread_files[:_MOST_NAMED])
        text = f"Not read: {files}. It may set flags, which are missing here, or a key, which the export asks for."
        yield Remark("file-unread", text)
    for name, value in launch.environment.items():
        for option in launch_options(Launch([], environment={name: value})):
            if not secret_of(option):
                text = f"{name} sets {' '.join(option)} unseen, unless the command gives that flag itself."
                yield Remark("hidden-variable", text, {"variable": name})
    left_out = [
        name
        for name, value in launch.environment.items()
        if value and name.startswith(_PREFIXES_THAT_AFFECT_SPEED) and name not in command.env
    ]
    if left_out:
        names = ", ".join(left_out[:_MOST_VARIABLES_NAMED])
        yield Remark("variable-left-out", f"These variables are not carried over: {names}.")
    if launch.wrappers:
        text = f"{' and '.join(launch.wrappers)} can change the speed, and is not carried over to trials or the export."
        yield Remark("wrapper-left-out", text)
