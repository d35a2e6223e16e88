"""Rewrites flags for the llama-server in use, by what its --help lists."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tuner.llamacpp.catalogue import FALSE, FLAGS, RETIRED, TRUE, Option, name_of

_EVERY_LAYER = "999"
OLD_LOAD_FLAGS = ("--mmap", "--no-mmap", "--mlock", "--direct-io", "--no-direct-io")
_LOAD_MODES = {
    "auto": (),
    "mmap": (),
    "none": ("--no-mmap",),
    "mmap+mlock": ("--mlock",),
    "mlock": ("--no-mmap", "--mlock"),
    "dio": ("--direct-io",),
}
_DRAFTING = {"--model-draft", "--spec-type"}
_ON_OR_OFF = ("--flash-attn", "--log-colors")  # switches once, which now take on, off or auto


@dataclass
class Translation:
    options: list[Option] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)  # a sentence for each
    lost: list[str] = field(default_factory=list)  # flags that this llama-server has in no form

    def put(self, old: Sequence[Option], new: Sequence[Option]) -> None:
        self.options += new
        before, after = (" ".join(word for option in side for word in option) for side in (old, new))
        if before != after:
            becomes = f"is written {after}" if after else "needs no flag"
            self.changes.append(f"For this llama-server, {before} {becomes}.")


def translate(options: Sequence[Option], accepted: Mapping[str, bool]) -> Translation:
    """`accepted` holds each flag of the binary, and whether it takes a value."""
    done = Translation()
    loading = [option for option in options if name_of(option[0]) in OLD_LOAD_FLAGS]
    if "--load-mode" in accepted and any(option[0] not in accepted for option in loading):
        done.put(loading, [("--load-mode", _load_mode(loading))])
        options = [option for option in options if option not in loading]
    for option in options:
        new = _rewritten(option, accepted)
        if new is not None and all(_is_whole(each, accepted) for each in new):
            done.put([option], new)
        else:
            done.lost.append(option[0])
    names, is_old = {name_of(flag) for flag, *_ in options}, any(flag in RETIRED for flag, *_ in options)
    if is_old and {"--spec-type", "--spec-draft-n-max"} <= accepted.keys() and names & _DRAFTING == {"--model-draft"}:
        done.options.append(("--spec-type", "draft-simple"))
        done.changes.append("For this llama-server, the draft model gains --spec-type draft-simple.")
    return done


def _load_mode(options: Sequence[Option]) -> str:
    on = {name_of(flag).replace("--no-", "--"): not name_of(flag).startswith("--no-") for flag, *_ in options}
    if on.get("--direct-io"):
        return "dio"
    if on.get("--mmap", True):
        return "mmap+mlock" if "--mlock" in on else "mmap"
    return "mlock" if "--mlock" in on else "none"


def _rewritten(option: Option, accepted: Mapping[str, bool]) -> list[Option] | None:
    flag, *values = option
    name, value = name_of(flag), "".join(values).lower()
    if name == "--load-mode" and name not in accepted and value in _LOAD_MODES:
        return [(old,) for old in _LOAD_MODES[value]]
    spellings = FLAGS[flag].spellings if flag in FLAGS else ()
    wishes = spellings if flag in RETIRED and spellings[0] in accepted else (flag, *spellings)
    if not (spelling := next((each for each in wishes if each in accepted), None)):
        return [] if name == "--mmap" else None
    if name in _ON_OR_OFF:
        state = "on" if value in ("", *TRUE) else "off" if value in FALSE else "auto" if value == "-1" else value
        if accepted[spelling]:
            return [(spelling, state)]
        return [(spelling,)] if state in ("on", "auto") else [] if state == "off" else None
    if name in ("--n-gpu-layers", "--gpu-layers-draft") and value in ("all", "auto") and "--fit" not in accepted:
        values = [_EVERY_LAYER]
    return [(spelling, *values)]


def _is_whole(option: Option, accepted: Mapping[str, bool]) -> bool:
    """With a value too few or too many, llama-server would take a flag for a value, or a value for a flag."""
    flag = option[0]
    most = max(1, FLAGS[flag].values) if flag in FLAGS else 1
    return flag in accepted and len(option) == 1 + most * accepted[flag]
