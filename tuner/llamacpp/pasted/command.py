"""A pasted command, once it is read."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tuner.core.errors import InputError
from tuner.core.options import OwnCommand
from tuner.llamacpp.flag_table import look_up, name_of
from tuner.llamacpp.flags import CONTEXT_FLAGS, FALSE, MODEL_SOURCES, TRUE, Option, last_values
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.secrets import secret_of

Settings = dict[str, int | str]
_SHORT = {"--hf-repo": "-hf", "--hf-file": "-hff"}
_NOT_AMONG_FLAGS = (*MODEL_SOURCES, "--hf-file", *CONTEXT_FLAGS, "--models-dir", "--models-preset")
_BEARING_ON_TUNING = (
    "several-commands", "continuation-broken", "stray-words", "variable-left-out", "wrapper-left-out", "ubatch-cut",
    "context-divided", "context-shared", "secret-removed", "open-to-network", "value-cut-short", "file-unread",
)  # fmt: skip
_LEADING_NUMBER = re.compile(r"\s*[-+]?[0-9]{1,9}(?![0-9])")  # all that llama-server reads of a number


@dataclass(frozen=True)
class Remark:
    id: str
    text: str
    figures: dict[str, int | float | str] = field(default_factory=dict)


@dataclass(frozen=True)
class PastedCommand:
    """Nothing in it is secret: the value of a key or token is replaced by the name of a variable."""

    options: tuple[Option, ...]  # every flag in order, those that variables set first
    launch: Launch  # without its words, and with only the variables that carry over
    unknown: tuple[str, ...] = ()  # variables and $(...) in its values that the text does not define
    remarks: tuple[Remark, ...] = ()
    undecided: tuple[str, ...] = ()  # a sentence for each part of it that only running its script would settle
    # Reads the text again, with its folder, this machine's home folder, and the files of variables that it names.
    read_in_folder: Callable[[str], "PastedCommand"] | None = field(default=None, repr=False, compare=False)

    @property
    def settings(self) -> Settings:
        return settings_of(self.options)

    @property
    def kept(self) -> tuple[str, ...]:
        """The words of all flags that are no setting."""
        return tuple(word for option in self.options if not look_up(option[0]).setting for word in option)

    @property
    def env(self) -> dict[str, str]:
        return self.launch.environment

    @property
    def users(self) -> int:
        return max(1, int(self.settings.get("parallel", 1)))

    @property
    def ctx(self) -> int | None:
        """For each user, when all are at work. None where llama-server chooses."""
        per_slot = last_values(self.options).get("--kv-unified-per-slot", "")
        total = int(self.settings.get("ctx", 0))
        return total // self.users if total > 0 else int(per_slot) if re.fullmatch("[0-9]{1,9}", per_slot) else None

    def why_undecided(self) -> str:
        return (
            f"{' '.join(self.undecided[:3])} That cannot be known without running the script. "
            "Write the value in, or start the server and tune from the running one."
        )

    def in_folder(self, folder: str = "") -> "PastedCommand":
        """As it is started on this machine from a file in `folder`."""
        return self.read_in_folder(folder) if self.read_in_folder else self

    def for_tuning(self, folder: str = "") -> OwnCommand:
        """`folder` holds the pasted file. Raises InputError for a value that the text leaves open."""
        return self.in_folder(folder)._own_command(folder)

    def _own_command(self, folder: str) -> OwnCommand:
        if self.undecided:
            raise InputError(self.why_undecided())
        flags = [(flag, *map(self.launch.host_path, values)) for flag, *values in self.options]
        warnings = [remark.text for remark in self.remarks if remark.id in _BEARING_ON_TUNING]
        for option in flags[:]:
            unknown = next((text for text in self.unknown if text in "\n".join(option[1:])), None)
            if unknown and not secret_of(option):
                if name_of(option[0]) not in ("--port", "--alias", "--model"):
                    raise InputError(f"The command does not say what {unknown} is. Put its value after {option[0]}.")
                if name_of(option[0]) != "--model":
                    flags.remove(option)
                    warnings.append(f"{' '.join(option)} is left out, as the text does not say what it stands for.")
        given = last_values(flags)
        source = next(([flag, given[flag]] for flag in MODEL_SOURCES if given.get(flag)), ["--model", ""])
        naming = [
            word for flag in ("--hf-repo", "--hf-file") if given.get(flag) for word in (_SHORT[flag], given[flag])
        ]
        context_flags = [option for option in flags if name_of(option[0]) in CONTEXT_FLAGS]
        flags = [option for option in flags if name_of(option[0]) not in _NOT_AMONG_FLAGS]
        if not any("hf" in flag for flag in given if flag != "--hf-token"):  # nothing is downloaded with the token
            flags = [option for option in flags if name_of(option[0]) != "--hf-token"]
        if mask := self.launch.cpu_mask():
            flags += [("--cpu-mask", mask), ("--cpu-mask-batch", mask)]
            warnings.append(f"The command's CPU affinity ({self.launch.affinity}) is written --cpu-mask {mask}.")
        if self.launch.in_container:
            replaced = self.launch.address(given.get("--port"))
            flags = [option for option in flags if option[0] not in dict(replaced)] + replaced
            warnings.append("The command runs in a container. Trials and the export run outside it, at its address.")
        return OwnCommand(
            model=source[1],
            source=tuple(naming if source[0] == "--hf-repo" else ()),
            ctx=self.ctx,
            context_flags=tuple(context_flags),
            flags=tuple(flags),
            environment=self.env,
            folders=tuple(filter(None, (self.launch.folder, folder))),
            warnings=tuple(warnings),
        )


def settings_of(options: Sequence[Option]) -> Settings:
    settings: Settings = {}
    for option in options:
        if (key := look_up(option[0]).setting) and (value := setting_value(option)) is not None:
            settings[key] = value
    given = last_values(options)
    if "--cpu-moe" in given:
        settings["ncmoe"] = "all"  # these add up
    if source := next((given[flag] for flag in MODEL_SOURCES if given.get(flag)), None):
        settings["model"] = source
    return settings


def setting_value(option: Option) -> int | str | None:
    """None if it cannot be read."""
    name, text = name_of(option[0]), "".join(option[1:2])
    if name == "--cpu-moe":
        return "all"
    if name == "--flash-attn":
        choices = dict.fromkeys(("", *TRUE), "on") | dict.fromkeys(FALSE, "off") | {"auto": "auto", "-1": "auto"}
        return choices.get(text.lower())
    if name == "--model":
        return text or None
    if name.startswith("--cache-type"):
        return text.lower() if text.isidentifier() else None
    if name == "--n-gpu-layers" and text.lower() in ("all", "auto"):
        return text.lower()
    return int(number[0]) if (number := _LEADING_NUMBER.match(text)) else None
