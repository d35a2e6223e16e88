"""What a tuning has changed in the user's command."""

import functools
import os
from dataclasses import dataclass, field

from tuner.core.errors import InputError
from tuner.core.options import OwnCommand
from tuner.exports.tuned import MODEL_FLAGS, Tuned, refuse_if_found
from tuner.llamacpp.file_paths import locate_model, with_each_path
from tuner.llamacpp.flag_table import name_of
from tuner.llamacpp.flags import Option, parse, words_of
from tuner.llamacpp.pasted.paths import file_name
from tuner.llamacpp.secrets import secret_of
from tuner.llamacpp.translation import CURRENT_BUILD, translate

# Of each pair, the first must come before the second.
_ORDERED = (("--override-tensor", "--n-cpu-moe"), ("--override-tensor", "--n-cpu-ffn"), ("--rpc", "--device"))


@dataclass(frozen=True)
class Change:
    """What becomes of one flag."""

    name: str
    old: list[Option]  # these go; none do if `is_addition`
    new: list[Option]
    is_addition: bool = False
    must_come_last: bool = False


@dataclass
class Changes:
    flags: list[Change] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    to_do: list[str] = field(default_factory=list)  # a sentence for each that the user must finish

    def describe(self) -> str:
        """Tells the user how to make the changes."""
        new = [" ".join(words_of(change.new)) for change in self.flags if change.new]
        new += [f"{name}={value}" for name, value in self.variables.items()]
        gone = [change.old[0][0] for change in self.flags if change.old and not change.new]
        steps = [f"{verb} {', '.join(items)}" for verb, items in (("set", new), ("remove", gone)) if items]
        return ", and ".join(steps)


def changes_of(tuned: Tuned) -> Changes:
    """Compares the pasted command with the exported one.

    Both have the host's paths and address, and this build's spellings, so none of those counts as a change.
    """
    command = tuned.setup.options.command
    assert command
    dialect = tuned.setup.engine.dialect
    pasted = [option for option in (*command.context_flags, *command.flags) if not secret_of(option)]
    before = translate(pasted, dialect if dialect.is_at_hand else CURRENT_BUILD).options
    safeguards = parse(tuned.setup.fixed.safeguards)  # they are not tuned, and might lock out the user's front end
    after = [option for option in tuned.without(MODEL_FLAGS) if option not in safeguards]

    changes = Changes()
    _add_model(changes, command, tuned.setup.model.path)
    for name in dict.fromkeys(name_of(option[0]) for option in (*after, *before)):
        old = [option for option in before if name_of(option[0]) == name]
        new = [option for option in after if name_of(option[0]) == name]
        moves = any(name == second and _precedes(first, name, after, before) for first, second in _ORDERED)
        keeps_old = [option[1:] for option in new[: len(old)]] == [option[1:] for option in old] and not moves
        if keeps_old:
            new = new[len(old) :]
        new = [with_each_path(option, functools.partial(_inner_path, changes, command)) for option in new]
        if new or not keeps_old:
            changes.flags.append(Change(name, old, new, is_addition=keeps_old and bool(old), must_come_last=moves))
    for change in changes.flags:
        refuse_if_found("", words_of(change.new), "your file cannot hold", has_escapes=True)
    for name, value in tuned.set_variables.items():
        if command.environment.get(name) != value:
            changes.variables[name] = value
    return changes


def _precedes(first: str, second: str, after: list[Option], before: list[Option]) -> bool:
    """Returns whether every `first` comes before `second` in the export, but not yet in the user's command."""

    def is_in_order(options: list[Option]) -> bool:
        names = [name_of(option[0]) for option in options if name_of(option[0]) in (first, second)]
        return first in names and second in names and first not in names[names.index(second) :]

    return is_in_order(after) and not is_in_order(before)


def _add_model(changes: Changes, command: OwnCommand, model: str) -> None:
    """Names the model that was tuned, if the user chose another than the file's."""
    if command.source or "$" in command.model or "%" in command.model:
        return
    try:
        is_same = os.path.samefile(locate_model(command), model)  # noqa: PTH121
    except (InputError, OSError):  # it is in a container's own volume, or on another machine
        is_same = file_name(command.model) == file_name(model)
    if is_same:
        return
    changes.flags.append(Change("--model", [], [("-m", _inner_path(changes, command, model))]))
    changes.flags += [Change(name, [], []) for name in MODEL_FLAGS if name != "--model"]


def _inner_path(changes: Changes, command: OwnCommand, path: str) -> str:
    """Returns the path as the user's server sees it, and asks for a volume if none leads there."""
    assert command.file
    if not command.file.in_container:
        return path
    slashed = path.replace("\\", "/")
    for outside, inside in command.file.mounts:
        folder = outside.replace("\\", "/").rstrip("/")
        if slashed == folder or slashed.startswith(f"{folder}/"):
            return inside + slashed.removeprefix(folder)
    inner = f"/tuned/{file_name(path)}"
    changes.to_do.append(f"No volume leads to {path}. Mount it at {inner}.")
    return inner
