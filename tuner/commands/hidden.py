"""Flags that llama-server takes from outside its command: LLAMA_ARG_ variables and config.ini files."""

import os
import re
import sys
from pathlib import Path

from tuner.commands.catalogue import FLAGS, Option, effect_of, option_for
from tuner.commands.pasted.documents import ini_sections
from tuner.commands.pasted.flags import without_secret
from tuner.errors import InputError
from tuner.text import read_text

_VARIABLE = re.compile("LLAMA_ARG_[A-Z0-9_]{1,60}")
_LARGEST_CONFIG_BYTES = 1 << 20


def is_cleared(name: str) -> bool:
    """Whether the export unsets this variable. Those that set an address or a key are the user's to keep."""
    option = option_for(name, "1") if _VARIABLE.fullmatch(name) else None
    return option is not None and effect_of(option[0]) == "computes"


def hidden_variables() -> tuple[dict[str, str], list[str]]:
    """Trials never see them. Returns those that the export must unset to match, and warnings."""
    options = {name: option_for(name, value) for name, value in sorted(os.environ.items()) if _VARIABLE.fullmatch(name)}
    effects = {name: f"{name} ({_shown(option)})" for name, option in options.items() if option}
    cleared = dict.fromkeys(filter(is_cleared, effects), "")
    warnings = []
    for names, export in (
        (cleared, "unsets that"),
        (effects.keys() - cleared, "will take that up, if it is still set"),
    ):
        if names:
            listed = ", ".join(effect for name, effect in effects.items() if name in names)
            warnings.append(f"Your environment sets {listed}. Trials run without it, and the export {export}.")
    return cleared, warnings


def check_config_files() -> list[str]:
    """No flag turns these files off, so trials and the export both read them. Returns warnings."""
    warnings = []
    for path in filter(os.path.isfile, _config_files()):
        try:
            sections = ini_sections(read_text(str(path), _LARGEST_CONFIG_BYTES))
        except InputError as error:
            raise InputError(f"llama-server reads {path}, so it must be checked first. {error}") from None
        # The file is shared by all of llama.cpp's programs, each of which passes over the keys that are not its own.
        options = [*sections.get("*", []), *sections.get("default", [])]
        if acting := [option[0] for option in options if option[0] in FLAGS and effect_of(option[0]) == "acts"]:
            raise InputError(
                f"{path} gives every llama-server {', '.join(acting)}, which no trial may have. "
                "Put ; before that line while you tune."
            )
        if options:
            warnings.append(
                f"{path} sets {' '.join(map(_shown, options))} wherever a command does not, in trials and the export "
                "alike, on builds that read it. Trials stay on loopback. If you change the file, tune again."
            )
    return warnings


def _config_files() -> list[Path]:
    variable = os.environ.get
    if sys.platform == "win32":
        roots = [variable("PROGRAMDATA"), variable("APPDATA")]
    else:
        roots = ["/etc", variable("XDG_CONFIG_HOME") or str(Path.home() / ".config")]
    return [Path(root, "llama.cpp", "config.ini") for root in roots if root]


def _shown(option: Option) -> str:
    return " ".join(without_secret(option))[:200]
