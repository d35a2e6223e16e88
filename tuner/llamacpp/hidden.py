"""Flags that llama-server takes from outside its command: LLAMA_ARG_ variables and config.ini files."""

import os
import re
import sys
from pathlib import Path

from tuner.core.errors import InputError
from tuner.core.text import read_text
from tuner.llamacpp.catalogue import BEARING_ON_SPEED, FLAGS, Option, effect_of, is_preset, name_of, option_for
from tuner.llamacpp.pasted.flags import without_secret
from tuner.llamacpp.pasted.routers import ini_sections

_VARIABLE = re.compile("LLAMA_ARG_[A-Z0-9_]{1,60}")
_LARGEST_CONFIG_BYTES = 1 << 20


class ConfigRefused(InputError):
    """No llama-server may be started while a config.ini is as it is."""


def is_cleared(name: str) -> bool:
    """Whether the export unsets this variable. Those that set an address or a key are the user's to keep."""
    option = option_for(name, "1") if _VARIABLE.fullmatch(name) else None
    return option is not None and (effect_of(option[0]) == "computes" or name_of(option[0]) in BEARING_ON_SPEED)


def may_be_unset(name: str) -> bool:
    """Whether any version's export could unset it without taking away a key, an address or a certificate."""
    return bool(_VARIABLE.fullmatch(name)) and not re.search("KEY|SSL|HOST$|CORS|CONNECT", name.replace("NO_HOST", ""))


def variable_options() -> dict[str, Option]:
    """What each LLAMA_ARG_ variable of this process amounts to."""
    options = {name: option_for(name, value) for name, value in sorted(os.environ.items()) if _VARIABLE.fullmatch(name)}
    return {name: option for name, option in options.items() if option}


def hidden_variables() -> tuple[dict[str, str], list[str]]:
    """Trials never see them. Returns those that the export must unset to match, and warnings."""
    effects = {name: f"{name} ({_shown(option)})" for name, option in variable_options().items()}
    cleared = dict.fromkeys(filter(is_cleared, effects), "")
    warnings = []
    for names, export in (
        (cleared, "unsets that"),
        (effects.keys() - cleared, "will take that up, if it is still set"),
    ):
        if names:
            listed = ", ".join(effect for name, effect in effects.items() if name in names)
            warnings.append(
                f"The shell that started the tuning sets {listed}. Trials run without it, and the export {export}."
            )
    return cleared, warnings


def check_config_files() -> dict[Path, list[Option]]:
    """No flag turns these files off, so every llama-server reads them. Returns what each sets, without secrets."""
    found = {}
    for path in filter(os.path.isfile, _config_files()):
        try:
            sections = ini_sections(read_text(str(path), _LARGEST_CONFIG_BYTES))
        except InputError as error:
            raise ConfigRefused(f"llama-server reads {path}, so it must be checked first. {error}") from None
        # The file is shared by all of llama.cpp's programs, each of which passes over the keys that are not its own.
        options = [*sections.get("*", []), *sections.get("default", [])]
        acting = [flag for flag, *_ in options if is_preset(flag) or (flag in FLAGS and effect_of(flag) == "acts")]
        if acting:
            raise ConfigRefused(
                f"{path} gives every llama-server {', '.join(acting)}, which none that GGUF Tuner starts may have. "
                "Put ; before that line meanwhile."
            )
        if options:
            found[path] = list(map(without_secret, options))
    return found


def configured_options() -> list[Option]:
    return [option for options in check_config_files().values() for option in options]


def config_warning(path: Path, options: list[Option]) -> str:
    return (
        f"{path} sets {' '.join(map(_shown, options))} wherever a command does not, in trials and the export "
        "alike, on builds that read it. Trials stay on loopback. If you change the file, tune again."
    )


def _config_files() -> list[Path]:
    variable = os.environ.get
    if sys.platform == "win32":
        roots = [variable("PROGRAMDATA"), variable("APPDATA")]
    else:
        roots = ["/etc", variable("XDG_CONFIG_HOME") or str(Path.home() / ".config")]
    return [Path(root, "llama.cpp", "config.ini") for root in roots if root]


def _shown(option: Option) -> str:
    return " ".join(without_secret(option))[:200]
