"""Rewrites flags for the build of llama-server in use, which may be older or newer than the user's."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tuner.llamacpp.flag_table import FLAGS, look_up
from tuner.llamacpp.flags import FALSE, TRUE, Option, last_values, words_of
from tuner.records.engine_info import Ability, Dialect

# Where no llama-server is at hand, the user's command is rewritten for a current one.
CURRENT_BUILD = Dialect(
    "llama-server",
    {
        spelling: bool(flag.values)
        for spelling, flag in FLAGS.items()
        if not flag.is_old_load_flag and spelling not in flag.python_aliases
    },
)

_EVERY_LAYER = "999"
_OLD_FLAGS_OF_LOAD_MODE = {
    "auto": (),
    "mmap": (),
    "none": ("--no-mmap",),
    "mmap+mlock": ("--mlock",),
    "mlock": ("--no-mmap", "--mlock"),
    "dio": ("--direct-io",),
}
_ON_OFF_OR_AUTO = ("--flash-attn", "--log-colors")  # older builds have these as switches
_LAYER_COUNTS = ("--n-gpu-layers", "--gpu-layers-draft")


@dataclass
class Translation:
    options: list[Option] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)  # a sentence for each
    lost: list[str] = field(default_factory=list)  # the flags that this llama-server has in no form

    def add(self, old: Sequence[Option], new: Sequence[Option]) -> None:
        """Adds the `new` options, and a sentence if they differ from the `old` ones that they stand for."""
        self.options += new
        before = " ".join(words_of(old))
        after = " ".join(words_of(new))
        if before != after:
            becomes = f"is written {after}" if after else "needs no flag"
            self.changes.append(f"For this llama-server, {before} {becomes}.")


def with_every_flag(dialect: Dialect) -> Dialect:
    """Returns a dialect that also accepts each flag that some other build has."""
    every_flag = {spelling: bool(flag.values) for spelling, flag in FLAGS.items()}
    return replace(dialect, flags=every_flag | dialect.flags)


def translate(options: Sequence[Option], dialect: Dialect) -> Translation:
    """Returns the options as this build spells them, with a sentence on each change, and the flags that it lacks."""
    translation = Translation()
    load_flags = [option for option in options if look_up(option[0]).is_old_load_flag]
    if dialect.can(Ability.LOAD_MODES) and any(option[0] not in dialect.flags for option in load_flags):
        translation.add(load_flags, [("--load-mode", _load_mode(load_flags))])
        options = [option for option in options if option not in load_flags]
    for option in options:
        rewritten = _rewritten(option, dialect)
        if rewritten is not None and all(_is_complete(each, dialect) for each in rewritten):
            translation.add([option], rewritten)
        else:
            translation.lost.append(option[0])
    if _draft_needs_a_type(options, dialect):
        translation.options.append(("--spec-type", "draft-simple"))
        translation.changes.append("For this llama-server, the draft model gains --spec-type draft-simple.")
    return translation


def on_off_or_auto(value: str) -> str:
    """Returns "on", "off" or "auto" for any way of writing those. No value means on, and other text stays as it is."""
    if value in ("", *TRUE):
        return "on"
    if value in FALSE:
        return "off"
    if value == "-1":
        return "auto"
    return value


def _load_mode(load_flags: Sequence[Option]) -> str:
    """Returns the value of --load-mode that does what these older flags do."""
    given = last_values(load_flags)
    if "--direct-io" in given:
        return "dio"
    if "--no-mmap" in given:
        return "mlock" if "--mlock" in given else "none"
    return "mmap+mlock" if "--mlock" in given else "mmap"


def _draft_needs_a_type(options: Sequence[Option], dialect: Dialect) -> bool:
    """Returns whether the command was written for a build that used a draft model unasked, unlike this one."""
    given = last_values(options)
    is_for_an_old_build = any(_is_retired(option[0]) for option in options)
    build_is_new = dialect.can(Ability.SPECULATION_TYPES) and "--spec-draft-n-max" in dialect.flags
    return is_for_an_old_build and build_is_new and "--model-draft" in given and "--spec-type" not in given


def _is_retired(spelling: str) -> bool:
    return spelling in look_up(spelling).retired_aliases


def _rewritten(option: Option, dialect: Dialect) -> list[Option] | None:
    """Returns the options that do the same in this build, which may be none. None means that it cannot be done."""
    written, *values = option
    name = look_up(written).name
    value = "".join(values).lower()
    if name == "--load-mode" and not dialect.can(Ability.LOAD_MODES) and value in _OLD_FLAGS_OF_LOAD_MODE:
        return [(old_flag,) for old_flag in _OLD_FLAGS_OF_LOAD_MODE[value]]
    spelling = _accepted_spelling(written, dialect)
    if spelling is None:
        return [] if name == "--mmap" else None  # a build without --mmap maps the file unless it is told not to
    if name in _ON_OFF_OR_AUTO:
        return _in_state(spelling, on_off_or_auto(value), takes_value=dialect.flags[spelling])
    if name in _LAYER_COUNTS and value in ("all", "auto") and not dialect.can(Ability.NAMED_LAYER_COUNTS):
        return [(spelling, _EVERY_LAYER)]
    return [(spelling, *values)]


def _accepted_spelling(written: str, dialect: Dialect) -> str | None:
    """Returns the user's own spelling if it works in this build, or else another that does."""
    flag = look_up(written)
    if _is_retired(written) and flag.name in dialect.flags:
        return flag.name
    return next((spelling for spelling in (written, *flag.spellings) if spelling in dialect.flags), None)


def _in_state(spelling: str, state: str, takes_value: bool) -> list[Option] | None:
    if takes_value:
        return [(spelling, state)]
    if state in ("on", "auto"):
        return [(spelling,)]
    if state == "off":
        return []
    return None


def _is_complete(option: Option, dialect: Dialect) -> bool:
    """With a value too few or too many, llama-server would take a flag for a value, or a value for a flag."""
    spelling, *values = option
    if spelling not in dialect.flags:
        return False
    if not dialect.flags[spelling]:
        return not values
    return len(values) == max(1, look_up(spelling).values)
