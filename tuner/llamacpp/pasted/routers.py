"""Finds the servers that llama-server starts as a router: in its presets, and in its log."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tuner.llamacpp.config_files import INI_SECTION, ini_sections, without_ini_comment
from tuner.llamacpp.flag_table import FLAGS, look_up, name_of
from tuner.llamacpp.flags import Option, last_values, words_of
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.pasted.options import launch_options
from tuner.llamacpp.pasted.reading import Reading

SPAWNING = "spawning server instance with args"  # a router logs this, and then the words of a server, one to a line

_PRESET = re.compile(
    r"^[ \t]*+\[[^\]\"'\n]+\][ \t]*+(?:[#;].*)?\n"  # the header
    r"(?:[ \t]*+(?:(?:[a-z]|LLAMA_)[\w.-]*+ *=.*|[#;].*|)(?:\n|\Z))*+",  # keys, comments and empty lines
    re.MULTILINE,
)
_SPAWNED_SERVER = re.compile(
    r"(?:with name=(\S+).*\n(?:.*\n){0,9}?.*)?"  # its name comes a few lines earlier
    rf"{SPAWNING}:?[ \t]*\n((?:.*?\w: {{2,3}}\S.*\n?)+)"
)


def read_preset(text: str, _: Reading) -> list[Launch]:
    """Returns a launch for each model in a file of presets. There are none if the text is something else."""
    if not _looks_like_presets(text):
        return []
    sections = ini_sections(text)
    shared = sections.pop("*", [])
    if len(sections) > 1:
        sections.pop("default", None)  # it holds the keys that stand before the first header
    if not sections:
        sections = {"": []}
    launches = []
    for name, own in sections.items():
        replaced = last_values(own)  # a model's key replaces the shared one, even for a flag that could be repeated
        options = [option for option in shared if name_of(option[0]) not in replaced] + own
        known = [option for option in options if option[0] in FLAGS]
        if len(known) > len(options) / 2:  # otherwise it is some other program's INI file
            launches.append(Launch(words_of(options), name=name))
    return launches


def read_router_log(text: str, _: Reading) -> list[Launch]:
    """Returns the servers that a router's log says it started. Of one model, the last start counts."""
    if SPAWNING not in text:
        return []
    launches = {}
    for name, lines in _SPAWNED_SERVER.findall(text):
        prefix = re.search(r"\w+:(?= {2,3}\S)", lines)
        assert prefix
        program, *words = re.findall(rf"(?m)^.*?{prefix[0]} {{2,3}}(.*?)\s*$", lines)
        words = behind_router(launch_options(Launch(words)), [])
        launches[name or " ".join(words)] = Launch(words, program=program, name=name)
    return list(launches.values())


def split_off_presets(text: str) -> tuple[str, str]:
    """Returns the presets in a text that also holds their router's command, and the rest of the text."""
    presets = [block for block in _PRESET.findall(text) if any(ini_sections(block).values())]
    for block in presets:
        text = text.replace(block, "\n")
    return "\n".join(presets), text


def preset_file(launch: Launch) -> str:
    """Returns the path of a router's presets. It is empty for any other launch."""
    return last_values(launch_options(launch)).get("--models-preset", "")


def with_presets(router: Launch, presets: list[Launch]) -> list[Launch]:
    """Returns the servers that the router starts. Each gets its preset, and the router's flags override that."""
    passed_on = [option for option in launch_options(Launch(router.words)) if not option[0].startswith("--models-")]
    overridden = last_values(passed_on)
    environment = {name: value for name, value in router.environment.items() if "_ARG_MODELS_" not in name}
    launches = []
    for preset in presets:
        options = [
            option
            for option in launch_options(preset)
            if name_of(option[0]) not in overridden and not _is_about_access(option)
        ]
        words = words_of([*options, *passed_on])
        launches.append(replace(router, words=words, name=preset.name, environment=environment))
    return launches


def behind_router(server: Sequence[Option], router: Sequence[Option]) -> list[str]:
    """Returns the words of a model's server, as it would have to be started to take its router's place.

    Clients talk to the router, so its address and keys count, and not those that it gives to the model's server.
    """
    options = [option for option in server if not _is_about_access(option)]
    options += [option for option in router if _is_about_access(option)]
    return words_of(options)


def _is_about_access(option: Option) -> bool:
    flag = look_up(option[0])
    return flag.name in ("--host", "--port", "--api-key") or flag.protects


def _looks_like_presets(text: str) -> bool:
    lines = [line.strip() for line in text.split("\n")]
    lines = [line for line in lines if line and not line.startswith(("#", ";"))]
    holds_a_command = re.search(r"llama-server\S* +[-\\]", "\n".join(lines))
    has_header = any(INI_SECTION.fullmatch(without_ini_comment(line)) for line in lines)
    has_only_keys = all(re.match(r"[a-z][\w-]* ?= ?", line) for line in lines) and not re.search(r" --?[a-z]", text)
    return not holds_a_command and (has_header or has_only_keys)
