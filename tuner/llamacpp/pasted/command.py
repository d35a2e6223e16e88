"""A pasted command once it is read, and the step from there to a command that can be tuned."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tuner.core.errors import InputError
from tuner.core.options import OwnCommand, OwnFile
from tuner.llamacpp.file_paths import with_each_path
from tuner.llamacpp.flag_table import look_up, name_of
from tuner.llamacpp.flags import CONTEXT_FLAGS, MODEL_SOURCES, Option, last_values, words_of
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.secrets import secret_of
from tuner.llamacpp.translation import on_off_or_auto

Settings = dict[str, int | str]

# The ids of the remarks that become warnings of a tuning.
_BEARING_ON_TUNING = (
    "several-commands", "continuation-broken", "stray-words", "variable-left-out", "wrapper-left-out", "ubatch-cut",
    "context-divided", "context-shared", "secret-removed", "open-to-network", "value-cut-short", "file-unread",
)  # fmt: skip
_LEADING_NUMBER = re.compile(r"\s*[-+]?[0-9]{1,9}(?![0-9])")  # this is all that llama-server reads of a number
_MOST_CAUSES_NAMED = 3


@dataclass(frozen=True)
class Remark:
    """Something worth knowing about a pasted command.

    Attributes:
        id: A short name that stays the same between releases, such as "context-divided".
        text: The remark, in sentences.
        figures: The numbers and names that the text mentions.
    """

    id: str
    text: str
    figures: dict[str, int | float | str] = field(default_factory=dict)


@dataclass(frozen=True)
class PastedCommand:
    """A llama-server command as `read_command` found it. `for_tuning()` gives the value for `Options.command`.

    Nothing in it is secret: the value of a key or token is replaced by the name of a variable.

    Attributes:
        options: Every flag with its values, in order. Those that variables set come first.
        launch: The program, folder and container that start it, without its words.
        unknown: The variables and $(...) in its values that the text does not define.
        remarks: The traps in the command, and what was not carried over from the text.
        undecided: A sentence for each part of it that only running its script would settle.
    """

    options: tuple[Option, ...]
    launch: Launch
    unknown: tuple[str, ...] = ()
    remarks: tuple[Remark, ...] = ()
    undecided: tuple[str, ...] = ()
    # A command that was read for tuning keeps the unit or the Compose file that it stands in.
    file: OwnFile | None = field(default=None, repr=False, compare=False)
    # This reads the text again, with its folder, this machine's home folder, and the files of variables that it names.
    read_in_folder: Callable[[str], "PastedCommand"] | None = field(default=None, repr=False, compare=False)

    @property
    def settings(self) -> Settings:
        """The model and the main settings that it gives, under keys such as "model", "ctx" and "ngl"."""
        return settings_of(self.options)

    @property
    def kept(self) -> tuple[str, ...]:
        """The words of all the flags that are not among the settings."""
        return tuple(words_of(option for option in self.options if not look_up(option[0]).setting))

    @property
    def env(self) -> dict[str, str]:
        """The environment variables that are carried over to trials and the export."""
        return self.launch.environment

    @property
    def users(self) -> int:
        """How many users it serves at once, by its -np."""
        return max(1, int(self.settings.get("parallel", 1)))

    @property
    def ctx(self) -> int | None:
        """The tokens of context for each user when all are at work, or None if llama-server chooses them."""
        total = int(self.settings.get("ctx", 0))
        if total > 0:
            return total // self.users
        per_slot = last_values(self.options).get("--kv-unified-per-slot", "")
        return int(per_slot) if re.fullmatch("[0-9]{1,9}", per_slot) else None

    def why_undecided(self) -> str:
        """Returns a message that says what the script leaves undecided, and what to do about it."""
        return (
            f"{' '.join(self.undecided[:_MOST_CAUSES_NAMED])} That cannot be known without running the script. "
            "Write the value in, or start the server and tune from the running one."
        )

    def in_folder(self, folder: str = "") -> "PastedCommand":
        """Returns the command as it would be started on this machine.

        Args:
            folder: The folder of the pasted file. Files of variables that the text names are read from there.
        """
        return self.read_in_folder(folder) if self.read_in_folder else self

    def for_tuning(self, folder: str = "") -> OwnCommand:
        """Returns the command as `Options.command` takes it.

        Args:
            folder: The folder of the pasted file, from which its relative paths may start.

        Raises:
            InputError: The text leaves a value open.
        """
        return _own_command(self.in_folder(folder), folder)


def settings_of(options: Sequence[Option]) -> Settings:
    """Returns the last readable value of each flag that flags.toml gives a `setting`."""
    settings: Settings = {}
    for option in options:
        key = look_up(option[0]).setting
        value = setting_value(option) if key else None
        if value is not None:
            settings[key] = value
    given = last_values(options)
    if "--cpu-moe" in given:
        settings["ncmoe"] = "all"  # a later --n-cpu-moe only adds to it
    if source := _model_source(given):
        settings["model"] = given[source]
    return settings


def setting_value(option: Option) -> int | str | None:
    """Returns the value that the option gives its setting, or None if llama-server could not read it."""
    name = name_of(option[0])
    text = option[1] if len(option) > 1 else ""
    if name == "--cpu-moe":
        return "all"
    if name == "--flash-attn":
        state = on_off_or_auto(text.lower())
        return state if state in ("on", "off", "auto") else None
    if name == "--model":
        return text or None
    if name.startswith("--cache-type"):
        return text.lower() if text.isidentifier() else None
    if name == "--n-gpu-layers" and text.lower() in ("all", "auto"):
        return text.lower()
    number = _LEADING_NUMBER.match(text)
    return int(number[0]) if number else None


def _model_source(given: dict[str, str]) -> str | None:
    """Returns the name of the flag from which llama-server takes its model."""
    return next((flag for flag in MODEL_SOURCES if given.get(flag)), None)


def _own_command(command: PastedCommand, folder: str) -> OwnCommand:
    if command.undecided:
        raise InputError(command.why_undecided())
    launch = command.launch
    warnings = [remark.text for remark in command.remarks if remark.id in _BEARING_ON_TUNING]
    options: list[Option] = []
    for flag, *values in command.options:
        if look_up(flag).path:
            option = with_each_path((flag, *values), launch.host_path)
        else:
            option = (flag, *(launch.host_path(value) for value in values))
        if _is_usable(option, command.unknown):
            options.append(option)
        else:
            warnings.append(f"{' '.join(option)} is left out, as the text does not say what it stands for.")

    given = last_values(options)
    context_flags = [option for option in options if name_of(option[0]) in CONTEXT_FLAGS]
    flags = [option for option in options if not _is_stored_apart(option) and not _is_unused_token(option, given)]
    if mask := launch.cpu_mask():
        flags += [("--cpu-mask", mask), ("--cpu-mask-batch", mask)]
        warnings.append(f"The command's CPU affinity ({launch.affinity}) is written --cpu-mask {mask}.")
    if launch.in_container:
        address = launch.address_options(given.get("--port"))
        flags = [option for option in flags if option[0] not in last_values(address)] + address
        warnings.append("The command runs in a container. Trials and exported scripts run outside it, at its address.")

    source = _model_source(given)
    return OwnCommand(
        model=given[source] if source else "",
        source=_repository_words(given),
        ctx=command.ctx,
        context_flags=tuple(context_flags),
        flags=tuple(flags),
        environment=command.env,
        folders=tuple(each for each in (launch.folder, folder) if each),
        warnings=tuple(warnings),
        file=command.file,
    )


def _is_usable(option: Option, unknown: Sequence[str]) -> bool:
    """Returns False for an option with an unknown value that can be left out. Raises InputError if it cannot be."""
    flag, *values = option
    placeholder = next((text for text in unknown if text in "\n".join(values)), None)
    # The user can name the model separately.
    if placeholder is None or secret_of(option) or name_of(flag) == "--model":
        return True
    if name_of(flag) in ("--port", "--alias"):
        return False
    raise InputError(f"The command does not say what {placeholder} is. Put its value after {flag}.")


def _is_stored_apart(option: Option) -> bool:
    """The model and the context have fields of their own in OwnCommand."""
    return look_up(option[0]).refusal in ("model", "context")


def _is_unused_token(option: Option, given: dict[str, str]) -> bool:
    """The export should not insist on a token for Hugging Face if nothing is downloaded from there."""
    downloads = any("hf" in flag for flag in given if flag != "--hf-token")
    return name_of(option[0]) == "--hf-token" and not downloads


def _repository_words(given: dict[str, str]) -> tuple[str, ...]:
    """Returns the words that name the model on Hugging Face, if it comes from there."""
    if not given.get("--hf-repo"):
        return ()
    if given.get("--hf-file"):
        return "-hf", given["--hf-repo"], "-hff", given["--hf-file"]
    return "-hf", given["--hf-repo"]
