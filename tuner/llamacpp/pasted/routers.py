"""Finds the servers that llama-server starts as a router: in its presets, and in its log."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tuner.llamacpp.config_files import INI_SECTION, ini_sections
from tuner.llamacpp.flag_table import FLAGS, name_of
from tuner.llamacpp.flags import Option, last_values
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.pasted.options import launch_options
from tuner.llamacpp.pasted.reading import Reading

SPAWNING = "spawning server instance with args"
# Clients talk to the router, so its address and keys count, and not those that it gives to a model's server.
_ROUTERS_OWN = ("--host", "--port", "--api-key", "--api-key-file", "--ssl-key-file", "--ssl-cert-file")
_PRESET = re.compile(
    r"^[ \t]*+\[[^\]\"'\n]+\][ \t]*+(?:[#;].*)?\n(?:[ \t]*+(?:(?:[a-z]|LLAMA_)[\w.-]*+ *=.*|[#;].*|)(?:\n|\Z))*+",
    re.MULTILINE,
)
_SPAWNED = re.compile(rf"(?:with name=(\S+).*\n(?:.*\n){{0,9}}?.*)?{SPAWNING}:?[ \t]*\n((?:.*?\w: {{2,3}}\S.*\n?)+)")


def read_preset(text: str, _: Reading) -> list[Launch]:
    lines = [line for line in map(str.strip, text.split("\n")) if line and line[0] not in "#;"]
    is_bare = all(re.match(r"[a-z][\w-]* ?= ?", line) for line in lines) and not re.search(r" --?[a-z]", text)
    if not (is_bare or any(map(INI_SECTION.fullmatch, (re.split("[#;]", line)[0].strip() for line in lines)))):
        return []
    if re.search(r"(?m)llama-server\S* +[-\\]", "\n".join(lines)):
        return []
    sections = ini_sections(text)
    shared = sections.pop("*", [])
    sections = {name: own for name, own in sections.items() if name != "default" or len(sections) == 1} or {"": []}
    launches = []
    for name, own in sections.items():
        replaced = last_values(own)  # even a flag that could be repeated
        options = [*(option for option in shared if name_of(option[0]) not in replaced), *own]
        if 2 * sum(option[0] in FLAGS for option in options) > len(options):
            launches.append(Launch([word for option in options for word in option], name=name))
    return launches


def split_off_presets(text: str) -> tuple[str, str]:
    """The presets in a text that also holds their router's command, and the rest."""
    presets = [block for block in _PRESET.findall(text) if any(ini_sections(block).values())]
    for block in presets:
        text = text.replace(block, "\n")
    return "\n".join(presets), text


def preset_file(launch: Launch) -> str:
    """Empty unless the launch is of a router with presets."""
    return last_values(launch_options(launch)).get("--models-preset", "")


def with_presets(router: Launch, presets: list[Launch]) -> list[Launch]:
    """Each model's server gets its preset, and then the router's own flags, which override it."""
    own = [option for option in launch_options(Launch(router.words)) if not option[0].startswith("--models-")]
    environment = {name: value for name, value in router.environment.items() if "_ARG_MODELS_" not in name}
    launches = []
    for preset in presets:
        replaced = {*last_values(own), *_ROUTERS_OWN}
        options = [option for option in launch_options(preset) if name_of(option[0]) not in replaced]
        words = [word for option in (*options, *own) for word in option]
        launches.append(replace(router, words=words, name=preset.name, environment=environment))
    return launches


def behind_router(server: Sequence[Option], router: Sequence[Option]) -> list[str]:
    """The words of a model's server, as it would have to be started to take its router's place."""
    options = [option for option in server if name_of(option[0]) not in _ROUTERS_OWN]
    options += [option for option in router if name_of(option[0]) in _ROUTERS_OWN]
    return [word for option in options for word in option]


def read_router_log(text: str, _: Reading) -> list[Launch]:
    """A router logs the words of each server that it starts, one to a line. Of one model, the last start counts."""
    if SPAWNING not in text:
        return []
    launches = {}
    for name, lines in _SPAWNED.findall(text):
        prefix = re.search(r"\w+:(?= {2,3}\S)", lines)
        assert prefix
        words = re.findall(rf"(?m)^.*?{prefix[0]} {{2,3}}(.*?)\s*$", lines)
        server = behind_router(launch_options(Launch(words[1:])), [])
        launches[name or " ".join(server)] = Launch(server, program=words[0], name=name)
    return list(launches.values())
