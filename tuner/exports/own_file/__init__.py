"""The unit or the Compose file that the user pasted, with only the tuned flags changed.

`changes` works out what differs from the pasted command. `editing` makes each change in a `Document`, of which
`unit` and `compose_file` have one kind each. The result is read back before it is given out.
"""

import contextlib
import os
import re
from collections.abc import Sequence

import yaml

from tuner.core.errors import InputError
from tuner.core.options import OwnFile
from tuner.core.paths import AnyPath, user_path
from tuner.core.text import printable, read_text
from tuner.exports.own_file.changes import Changes, changes_of
from tuner.exports.own_file.compose_file import ComposeFile
from tuner.exports.own_file.editing import CannotEdit, Document
from tuner.exports.own_file.unit import Unit
from tuner.exports.tuned import ConfigFile, Tuned
from tuner.llamacpp.flag_table import name_of
from tuner.llamacpp.pasted import MOST_CHARACTERS
from tuner.llamacpp.pasted.hiding import PLACEHOLDER, hide_secrets
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.pasted.options import launch_options
from tuner.records.setup import Setup

# An earlier export that was pasted begins so.
_OUR_HEADLINE = re.compile(r"\A# .*, tuned by GGUF Tuner\n# .*\n(?:# Warning: .*\n)*")


def is_in(setup: Setup, format: str) -> bool:
    """Returns whether the session began with a pasted file of this format."""
    command = setup.options.command
    return bool(command and command.file and command.file.format == format)


def write(tuned: Tuned) -> ConfigFile:
    """Returns the file, with variables where it had secrets. It gains comments only on what the user must still do."""
    document, to_do = _edited(tuned)
    text, secrets, secret_steps = document.with_variables_for_secrets()
    notes = [*to_do, *_note_on_program(tuned)]
    if secrets:
        notes.append(f"The value of {' and '.join(secrets)}, unless the export replaces the file that has it.")
    return ConfigFile(_with_comments(text, [*secret_steps, *to_do]).rstrip("\n").split("\n"), notes)


def in_place(tuned: Tuned, path: AnyPath) -> bytes:
    """Returns the export with the secrets and the line ends of the file at `path`, if that is the user's own.

    Otherwise it is empty. Without this, replacing the pasted file would destroy the only copy of its keys.
    """
    file = user_path(path)
    if not os.path.isfile(file):  # noqa: PTH113 (False for any path that cannot be looked at)
        return b""
    own = _own_file(tuned)
    try:
        present, secrets = hide_secrets(read_text(str(file), 4 * MOST_CHARACTERS), own.format)
    except (InputError, yaml.YAMLError):
        return b""
    document, to_do = _edited(tuned)
    # It may be the file as it was pasted, or as an earlier export has left it.
    if present.strip() not in (own.text.strip(), _with_comments(document.text, to_do).strip()):
        if set(PLACEHOLDER.findall(own.text)) & secrets.keys():
            raise InputError(
                f"{file} has changed since it was pasted, and replacing it would destroy its keys. Choose another name."
            )
        return b""
    text = PLACEHOLDER.sub(lambda placeholder: secrets[placeholder[1]], _with_comments(document.text, to_do))
    if b"\r\n" in file.read_bytes():
        text = text.replace("\n", "\r\n")
    return text.encode()


def _own_file(tuned: Tuned) -> OwnFile:
    command = tuned.setup.options.command
    assert command and command.file
    return command.file


def _edited(tuned: Tuned) -> tuple[Document, list[str]]:
    """Returns the file with the changes made, and a sentence for each that must be made somewhere else."""
    own = _own_file(tuned)
    changes = changes_of(tuned)
    headline = "".join("# " + line.rstrip("\\ ") + "\n" for line in tuned.about)
    text = _OUR_HEADLINE.sub(lambda _: headline, own.text)
    document = Unit(text) if own.format == "systemd" else ComposeFile(text, own.service)
    with contextlib.suppress(CannotEdit, InputError, yaml.YAMLError, RecursionError):
        to_do = document.apply(changes)
        if not changes.flags or any(_has(changes, launch) for launch in document.launches()):
            return document, [*changes.to_do, *to_do]
    raise InputError(f"Your file is written in a way that cannot be changed safely. In it, {changes.describe()}.")


def _has(changes: Changes, launch: Launch) -> bool:
    """Returns whether a launch that was read back has each flag as it should be."""
    options = launch_options(launch)
    for change in changes.flags:
        values = [option[1:] for option in options if name_of(option[0]) == change.name]
        wanted = [option[1:] for option in change.new]
        if values[-len(wanted) :] != wanted:  # with none wanted, this is all of them
            return False
    return True


def _note_on_program(tuned: Tuned) -> list[str]:
    own = _own_file(tuned)
    program = os.path.expanduser(own.program)  # noqa: PTH111 (never raises)
    if not own.in_container and os.path.realpath(program) == os.path.realpath(tuned.start[0]):
        return []
    return [
        f"The tuned build, {printable(tuned.setup.engine.version)}. "
        "Your file keeps its own, which must know the new flags, and may differ in speed."
    ]


def _with_comments(text: str, sentences: Sequence[str]) -> str:
    comments = [f"# GGUF Tuner: {printable(sentence)}\n" for sentence in sentences]
    return "".join(comment for comment in comments if comment not in text) + text
