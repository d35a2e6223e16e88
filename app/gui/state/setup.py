"""What the user has chosen to tune for. The form on the Set up page only edits and shows it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from app.gui.settings import Preferences
from app.gui.state.base import State
from app.gui.state.model import ModelState
from app.gui.workers import Bridge
from tuner.core.errors import InputError
from tuner.core.options import Options, OwnCommand
from tuner.llamacpp.context_size import written_slots
from tuner.llamacpp.pasted import read_command
from tuner.llamacpp.pasted.command import PastedCommand
from tuner.llamacpp.running_servers import RunningServer

_READ_JOB = "read the user's command"
_TYPING_MS = 250


@dataclass(frozen=True)
class UserCommand:
    """The command that the user runs now, as it was read. All of it is empty if they have given none."""

    pasted: PastedCommand | None = None
    for_tuning: OwnCommand | None = None
    error: str = ""


@dataclass(frozen=True)
class SetupChoices:
    # The model and the command are left out of `options`, and options_for() adds them.
    options: Options
    field_errors: Mapping[str, str] = field(default_factory=dict)  # It says, by option, why the text typed is no value.
    pasted_text: str = ""  # It may hold a key, so it must never be saved.
    running_server: RunningServer | None = None  # Its command is used in place of the pasted text.
    command: UserCommand = field(default_factory=UserCommand)
    is_reading_command: bool = False  # While this is true, `command` is out of date.

    def options_for(self, model_path: str) -> Options:
        """Return the options for tuning that model. Raise InputError if a field or the command cannot be used."""
        if self.command.error:
            raise InputError(f"Your command cannot be used. {self.command.error}")
        if self.field_errors:
            raise InputError(next(iter(self.field_errors.values())))
        command = self.command.for_tuning
        users = self.options.users
        if users is None and command:
            users = written_slots(command)
        return replace(self.options, model=model_path, command=command, users=users)


class SetupState(State[SetupChoices]):
    def __init__(self, bridge: Bridge, preferences: Preferences, model: ModelState) -> None:
        super().__init__(SetupChoices(Options(model="", server=preferences.server() or None)))
        self._bridge = bridge
        self._model = model
        self._is_command_edited = False
        self._named_model = ""  # This is the model that the command named after the last edit.
        model.changed.connect(self._read_command_for_new_model)

    def set_option(self, name: str, value: Any) -> None:
        """Set the field of Options that has this name."""
        errors = {option: message for option, message in self.value.field_errors.items() if option != name}
        self._update(options=replace(self.value.options, **{name: value}), field_errors=errors)

    def set_field_error(self, name: str, message: str) -> None:
        """Note that what is typed for this option is no value. Nothing can be tuned until it is set again."""
        self._update(field_errors={**self.value.field_errors, name: message})

    def set_pasted_text(self, text: str) -> None:
        self._is_command_edited = True
        self._update(pasted_text=text, is_reading_command=True)
        self._bridge.debounce(_READ_JOB, _TYPING_MS, self._read_command)

    def use_running_server(self, server: RunningServer | None) -> None:
        """Take the command from that server. With None, go back to the pasted text."""
        self._is_command_edited = True
        self._update(running_server=server, is_reading_command=True)
        self._read_command()

    def _read_command_for_new_model(self) -> None:
        """Read the text again, because the open model picks among several commands in it."""
        if self.value.pasted_text:
            self._update(is_reading_command=True)
            self._read_command()

    def _read_command(self) -> None:
        choices = self.value
        model = self._model.value.model
        model_path = model.path if model else ""
        self._bridge.call(
            _READ_JOB,
            lambda _: _read(choices, model_path),
            self._take_command,
            lambda message: self._take_command(UserCommand(error=message)),
        )

    def _take_command(self, command: UserCommand) -> None:
        self._update(command=command, is_reading_command=False)
        if self._is_command_edited:
            self._is_command_edited = False
            self._open_newly_named_model(command.for_tuning)

    def _open_newly_named_model(self, command: OwnCommand | None) -> None:
        named_before = self._named_model
        self._named_model = command.model if command else ""
        if command and command.model and command.model != named_before:
            self._model.open_named_by(command)


def _read(choices: SetupChoices, model_path: str) -> UserCommand:
    server = choices.running_server
    if server:
        return UserCommand(server.command, server.command.for_tuning(server.folder))
    if choices.pasted_text.strip():
        pasted = read_command(choices.pasted_text, model_path)
        return UserCommand(pasted, pasted.for_tuning())
    return UserCommand()
