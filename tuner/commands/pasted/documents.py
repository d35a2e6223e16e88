"""Finds the starts of llama-server in systemd units, INI presets, and YAML for Compose, Kubernetes or llama-swap."""

import re
from collections.abc import Iterator
from typing import Any

from tuner.commands.catalogue import FLAGS, Option, option_for
from tuner.commands.pasted.launch import Launch
from tuner.commands.pasted.lexer import Lexer, Reading
from tuner.commands.pasted.scripts import read_script, read_words
from tuner.errors import InputError

_UNIT_LINE = re.compile(
    r"^[ \t]*+(ExecStart|Exec|Environment|WorkingDirectory)[ \t]*=[-@+! ]??((?:.*\\[ \t]*\n|[#;].*\n)*.*)", re.M
)
_SECTION = re.compile(r"\[([^\]\"']+)\]")
_PAIR = re.compile(r"([A-Za-z_][\w.-]*)\s*=\s*(.*)")
_ROUTER_KEYS = ("version", "load-on-startup", "stop-timeout")
_YAML_KEY = re.compile(r"""^[ \t{-]*+"?(?:cmd|command|args|image)"?:""", re.MULTILINE)
_LISTED_FLAG = re.compile(r"""^[ \t]*+- +["']?--?[a-z]""", re.MULTILINE)
_MACRO = re.compile(r"\$\{([\w-]+)\}")
_MACRO_DEPTH = 8


def read_unit(text: str, reading: Reading) -> list[Launch]:
    lines = _UNIT_LINE.findall(re.sub(r"(?m)^[ \t]*+[#;].*\n", "", text))
    # Their order does not matter to systemd.
    verbs = {"Environment": "export ", "WorkingDirectory": "cd ", "ExecStart": "", "Exec": "llama-server "}
    script = "\n".join(verb + rest for key, verb in verbs.items() for name, rest in lines if name == key)
    if not any(name.startswith("Exec") for name, _ in lines):
        return []
    return read_script(re.sub(r"(?m)^[-@+!]+(?=/)", "", script).replace("%h", "~"), reading)


def ini_sections(text: str) -> dict[str, list[Option]]:
    """By llama.cpp's rules: keys are flags without dashes, and # or ; ends a value."""
    sections: dict[str, list[Option]] = {}
    name = "default"
    for line in text.split("\n"):
        line = re.split("[#;]", line, maxsplit=1)[0].strip()
        if header := _SECTION.fullmatch(line):
            name = header[1].strip()
            sections.setdefault(name, [])
        elif (pair := _PAIR.fullmatch(line)) and pair[1] not in _ROUTER_KEYS:
            value = pair[2][1:-1] if re.fullmatch(r'"[^"]*"', pair[2]) else pair[2]
            sections.setdefault(name, []).extend(filter(None, [option_for(pair[1], value)]))
    return sections


def read_preset(text: str, _: Reading) -> list[Launch]:
    lines = [line for line in map(str.strip, text.split("\n")) if line and line[0] not in "#;"]
    is_bare = all(re.match(r"[a-z][\w-]* ?= ?", line) for line in lines) and not re.search(r" --?[a-z]", text)
    if not (is_bare or any(map(_SECTION.match, lines))) or re.search(r"(?m)llama-server\S* +[-\\]", "\n".join(lines)):
        return []
    sections = ini_sections(text)
    shared = sections.pop("*", [])
    sections = {name: own for name, own in sections.items() if name != "default" or len(sections) == 1} or {"": []}
    merged = {name: [*shared, *own] for name, own in sections.items()}
    return [
        Launch([word for option in options for word in option], name=name)
        for name, options in merged.items()
        if 2 * sum(option[0] in FLAGS for option in options) > len(options)
    ]


def read_yaml(text: str, reading: Reading) -> list[Launch]:
    if not _YAML_KEY.search(text):
        return []
    import yaml

    # Folding its lines would let a comment swallow the flags after it.
    text = re.sub(r"(?m)^([ \t]*+(?:cmd|command): *)>", r"\1|", text.replace("\xa0", " "))
    for tab in (4, 2, 8) if "\t" in text else (4,):  # YAML forbids tabs, but editors put them in
        try:  # this loader builds only strings, lists and dictionaries
            return list(_entries(list(yaml.load_all(text.expandtabs(tab), yaml.BaseLoader)), "", {}, reading, set()))
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
    if _LISTED_FLAG.search(text):  # read as a script, it would lose its values
        where = f" near line {mark.line + 1}" if mark else ""
        raise InputError(f"The text is broken YAML{where}. Mend its indentation, or paste only the command.")
    return []


def _entries(node: Any, name: str, macros: dict[str, Any], reading: Reading, seen: set[int]) -> Iterator[Launch]:
    if not isinstance(node, dict | list) or id(node) in seen:  # aliases can repeat a node without end
        return
    seen.add(id(node))
    if isinstance(node, list):
        for item in node:
            yield from _entries(item, name, macros, reading, seen)
        return
    node = _mapping(node.get("<<")) | node
    macros = macros | _mapping(node.get("macros"))
    if node.keys() & {"cmd", "command", "args", "image"}:
        yield from _entry(node, name, macros | {"MODEL_ID": name}, reading)
    for key, child in node.items():
        if key != "macros" and not key.startswith(("x-", "<<", "healthcheck")):
            yield from _entries(child, key, macros, reading, seen)


def _entry(node: dict[str, Any], name: str, macros: dict[str, Any], reading: Reading) -> Iterator[Launch]:
    environment = _environment(node.get("environment") or node.get("env"))
    launch = Launch([], name=name, environment=environment, volumes=_texts(node.get("volumes")))
    launch.ports, launch.in_container = _texts(node.get("ports")), "llama" in "".join(_texts(node.get("image")))
    launch.shares_network = node.get("network_mode") == "host"
    words: list[str] = []
    for part in map(node.get, ("entrypoint", "cmd", "command", "args")):
        for text in _texts(part):
            text = _with_macros(text, macros, reading)
            if isinstance(part, str) or re.match(r"--?[\w-]+ |\$\{", text):
                lines = (line.rstrip(" \\") for line in text.split("\n") if not line.lstrip().startswith("#"))
                joined = " ".join(re.sub(r"""\s#[^"']*$""", "", line) for line in lines)
                words += [word for command in Lexer(joined, reading).commands() for word in command]
            else:
                words.append(text)
    found = list(read_words(words, reading, launch))
    yield from found or [launch] * any(variable.startswith("LLAMA_ARG_") for variable in environment)


def _with_macros(text: str, macros: dict[str, Any], reading: Reading) -> str:
    def value(found: re.Match[str]) -> str:
        macro = macros.get(found[1])
        reading.spend(len(macro) if isinstance(macro, str) else 0)
        return macro.strip() if isinstance(macro, str) else found[0]

    for _ in range(_MACRO_DEPTH):
        text = _MACRO.sub(value, text)
    return text


def _environment(node: Any) -> dict[str, str]:
    pairs = [text.partition("=")[::2] for text in _texts(node)] + list(_mapping(node).items())
    if isinstance(node, list):
        pairs += [(item.get("name"), item.get("value", "")) for item in node if isinstance(item, dict)]
    default = re.compile(r"\$\{\w+:?-([^{}]*)\}")
    return {name: default.sub(r"\1", text) for name, text in pairs if isinstance(name, str) and isinstance(text, str)}


def _mapping(node: Any) -> dict[str, Any]:
    return node if isinstance(node, dict) else {}


def _texts(node: Any) -> list[str]:
    return [item for item in (node if isinstance(node, list) else [node]) if isinstance(item, str)]
