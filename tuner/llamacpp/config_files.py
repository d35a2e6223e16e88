"""llama.cpp's INI files. Every llama-server takes flags from config.ini, and a router takes its presets from one."""

import os
import re
import sys
from pathlib import Path

from tuner.core.errors import InputError
from tuner.core.text import read_text
from tuner.llamacpp.flag_table import FLAGS, is_preset
from tuner.llamacpp.flags import Option, option_for
from tuner.llamacpp.secrets import shown, without_secret

INI_SECTION = re.compile(r"\[([^\]\"']+)\]")

_INI_PAIR = re.compile(r"([A-Za-z_][\w.-]*)\s*=\s*(.*)")
# The last of these is the line by which our own export stops a router that has no key.
_KEYS_THAT_ARE_NO_FLAGS = re.compile(r"version|load-on-startup|stop-timeout|.*delete-this-line")
_LARGEST_CONFIG_BYTES = 1 << 20


class ConfigRefused(InputError):
    """No llama-server may be started while a config.ini is as it is."""


def ini_sections(text: str) -> dict[str, list[Option]]:
    """Returns the options of each section. Keys are flags without their dashes, and # or ; ends a value."""
    sections: dict[str, list[Option]] = {}
    name = "default"
    for line in text.split("\n"):
        line = without_ini_comment(line)
        header = INI_SECTION.fullmatch(line)
        pair = _INI_PAIR.fullmatch(line)
        if header:
            name = header[1].strip()
            sections.setdefault(name, [])
        elif pair and not _KEYS_THAT_ARE_NO_FLAGS.fullmatch(pair[1]):
            key, value = pair.groups()
            if re.fullmatch(r'"[^"]*"', value):
                value = value[1:-1]
            options = sections.setdefault(name, [])
            if option := option_for(key, value):
                options.append(option)
    return sections


def without_ini_comment(line: str) -> str:
    return re.split("[#;]", line, maxsplit=1)[0].strip()


def check_config_files() -> dict[Path, list[Option]]:
    """Returns what each config.ini sets, without secrets. Raises ConfigRefused if one would make a server act.

    No flag turns these files off, so this is called before every start of a llama-server.
    """
    found = {}
    for path in _config_paths():
        if not os.path.isfile(path):  # noqa: PTH113 (False for any path that cannot be looked at)
            continue
        options = _read_config(path)
        acting = [option[0] for option in options if _acts(option[0])]
        if acting:
            raise ConfigRefused(
                f"{path} gives every llama-server {', '.join(acting)}, which none that GGUF Tuner starts may have. "
                "Put ; before that line meanwhile."
            )
        if options:
            found[path] = [without_secret(option) for option in options]
    return found


def configured_options() -> list[Option]:
    """Returns the options of all config.ini files together."""
    return [option for options in check_config_files().values() for option in options]


def config_warning(path: Path, options: list[Option]) -> str:
    listed = " ".join(shown(option) for option in options)
    return (
        f"{path} sets {listed} wherever a command does not, in trials and the export "
        "alike, on builds that read it. Trials stay on loopback. If you change the file, tune again."
    )


def _config_paths() -> list[Path]:
    if sys.platform == "win32":
        roots = [os.environ.get("PROGRAMDATA"), os.environ.get("APPDATA")]
    else:
        roots = ["/etc", os.environ.get("XDG_CONFIG_HOME") or str(Path.home() / ".config")]
    return [Path(root, "llama.cpp", "config.ini") for root in roots if root]


def _read_config(path: Path) -> list[Option]:
    try:
        sections = ini_sections(read_text(str(path), _LARGEST_CONFIG_BYTES))
    except InputError as error:
        raise ConfigRefused(f"llama-server reads {path}, so it must be checked first. {error}") from None
    return [*sections.get("*", []), *sections.get("default", [])]


def _acts(flag: str) -> bool:
    # All of llama.cpp's programs share the file, and llama-server passes over the keys that are not its own.
    return is_preset(flag) or (flag in FLAGS and FLAGS[flag].effect == "acts")
