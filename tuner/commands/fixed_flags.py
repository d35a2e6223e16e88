"""Sorting the llama-server flags that the user wants held fixed."""

from collections.abc import Iterator, Sequence
from typing import Any

from tuner.commands.knobs import KNOBS, Config
from tuner.engines.info import Dialect, EngineInfo
from tuner.errors import InputError
from tuner.setup import FixedFlags

_SET_ELSEWHERE = {
    "Give the model as the first argument": "-m --model -hf -hfr --hf-repo -hff --hf-file -mu --model-url -dr "
    "--docker-repo --models-dir --models-preset",
    "Use --ctx": "-c --ctx-size --kv-unified-per-slot",
    "Use --users": "-np --parallel",
    "Use --vram-reserve": "-fit --fit -fitt --fit-target -fitc --fit-ctx",
    "It would be saved with the session; set LLAMA_API_KEY when you run the command": "--api-key",
    "It would be saved with the session, so add it to the exported command": "-hft --hf-token --connect-code "
    "--mcp-servers-json",
}
# Starts of the flags that make a server listen, write files or start tools, or would upset how trials talk to it.
_EXPORT_ONLY = (
    "--host", "--port", "--reuse-port", "--path", "--api-", "--ssl-", "--cors-", "--connect", "--tools", "--mcp-",
    "--allow-unauthenticated", "-ag", "--agent", "--ui", "--webui", "--props", "--media-", "--slot-save-path",
    "--log-", "-lv", "-v", "--verbos", "-lcd", "--lookup-cache-dynamic", "--sleep-idle", "-to", "--timeout",
    "-cram", "--cache-ram", "-n", "--predict", "--n-predict", "-r", "--reverse-prompt",
)  # fmt: skip
_KNOB_OF = {flag: name for name, knob in KNOBS.items() for flag in knob.flags}


def sort_flags(words: Sequence[str], engine: EngineInfo, layers: int) -> FixedFlags:
    pinned: dict[str, Any] = {}
    kept: list[str] = []
    export_only: list[str] = []
    for flag, *values in _options(words, engine.dialect):
        if flag in ("-cmoe", "--cpu-moe"):
            pinned["ncmoe"] = layers
        elif flag in _KNOB_OF and values:
            pinned[_KNOB_OF[flag]] = _knob_value(flag, values[0], layers)
        elif any(flag.startswith(start) if start.startswith("--") else flag == start for start in _EXPORT_ONLY):
            export_only += [flag, *values]
        elif engine.kind == "embedded":
            raise InputError(f"The embedded engine cannot apply {flag}. Tune on a llama-server, or leave it out.")
        else:
            kept += [flag, *values]
    return FixedFlags(Config(**pinned), tuple(kept), tuple(export_only))


def _options(words: Sequence[str], dialect: Dialect) -> Iterator[list[str]]:
    """Each flag with its value. A message never repeats a value, which may be a secret."""
    remaining = iter(words)
    for word in remaining:
        flag, glued, value = word.partition("=")
        flag = flag.replace("_", "-") if flag.startswith("--") else flag
        for remedy, flags in _SET_ELSEWHERE.items():
            if flag in flags.split():
                raise InputError(f"{flag} cannot be held fixed. {remedy}.")
        if not flag.startswith("-"):
            raise InputError("One of the fixed flags has a word too many after it. Quote values that hold spaces.")
        if flag not in dialect.flags:
            raise InputError(f"{dialect.program} does not accept {flag} here. Check it against llama-server --help.")
        if glued and not dialect.flags[flag]:
            raise InputError(f"{flag} takes no value. Leave out the part from '='.")
        values = [value if glued else next(remaining, None)] if dialect.flags[flag] else []
        if None in values:
            raise InputError(f"{flag} needs a value. Add one after it.")
        yield [flag, *map(str, values)]


def _knob_value(flag: str, text: str, layers: int) -> int | str | None:
    name = _KNOB_OF[flag]
    knob = KNOBS[name]
    if not knob.is_number:
        if not knob.accepts(text):
            wanted = f"one of {', '.join(knob.choices)}" if knob.choices else "a list with commas and no spaces"
            raise InputError(f"{flag} has no such value. Give {wanted}.")
        return text
    if name == "ngl" and text in ("all", "auto", "-1"):
        return layers + 1 if text == "all" else None
    if not (text.isascii() and text.isdigit() and len(text) < 8 and int(text) >= knob.least):
        raise InputError(f"{flag} needs a whole number of at least {knob.least}.")
    return min(int(text), {"ngl": layers + 1, "ncmoe": layers, "ncffn": layers}.get(name, int(text)))
