"""Finds the starts of llama-server in YAML for Compose, Kubernetes or llama-swap."""

import re
from collections.abc import Iterator
from typing import Any

from tuner.core.errors import InputError
from tuner.llamacpp.flags import is_flag_variable
from tuner.llamacpp.pasted.expansions import expanded
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.pasted.lexer import split_words
from tuner.llamacpp.pasted.options import launch_options
from tuner.llamacpp.pasted.reading import Reading
from tuner.llamacpp.pasted.routers import behind_router
from tuner.llamacpp.pasted.scripts import read_words
from tuner.llamacpp.pasted.wrappers import load_variables

_YAML_KEY = re.compile(r"""^[ \t{-]*+"?(?:cmd|command|args|image|entrypoint)"?:""", re.MULTILINE)
_LISTED_FLAG = re.compile(r"""^[ \t]*+- +["']?--?[a-z]""", re.MULTILINE)
_MACRO = re.compile(r"\$\{([\w.-]+)\}")
_MACRO_DEPTH = 8
_SWAP_ADDRESS = re.compile(r"""llama-swap --listen ['"]?\[?([^\s\]'"]*)\]?:([0-9]+)""")


def read_yaml(text: str, reading: Reading) -> list[Launch]:
    if not _YAML_KEY.search(text):
        return []
    import yaml

    # Folding its lines would let a comment swallow the flags after it.
    text = re.sub(r"(?m)^([ \t]*+(?:cmd|command): *)>", r"\1|", text)
    text = re.sub(r"(?m)^[ \xa0]+|(?<=[:-])\xa0", lambda found: " " * len(found[0]), text)
    for tab in (4, 2, 8) if "\t" in text else (4,):  # YAML forbids tabs, but editors put them in
        try:  # this loader builds only strings, lists and dictionaries
            documents = list(yaml.load_all(text.expandtabs(tab), yaml.BaseLoader))
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
        else:
            return _launches(documents, text, reading)
    if _LISTED_FLAG.search(text):  # read as a script, it would lose its values
        where = f" near line {mark.line + 1}" if mark else ""
        raise InputError(f"The text is broken YAML{where}. Mend its indentation, or paste only the command.")
    return []


def _launches(documents: list[Any], text: str, reading: Reading) -> list[Launch]:
    beside = Launch([])
    load_variables(".env", beside, reading)  # Compose fills in the file's variables from it
    reading.scope.variables = {name: [value] for name, value in beside.environment.items()}
    launches = list(_entries(documents, "", {}, reading, set()))
    reading.broken_lines.clear()  # YAML joins the lines
    for launch in launches:
        launch.may_have_key = any(_mapping(document).get("apiKeys") for document in documents)
        if address := _SWAP_ADDRESS.search(text):  # clients talk to llama-swap
            listening = [("--host", address[1] or "0.0.0.0"), ("--port", address[2])]
            options = launch_options(Launch(launch.words))
            keys = [option for option in options if "key" in option[0]]
            launch.words = behind_router(options, [*listening, *keys])
    return launches


def _entries(node: Any, name: str, macros: dict[str, Any], reading: Reading, seen: set[int]) -> Iterator[Launch]:
    if not isinstance(node, dict | list) or id(node) in seen:  # aliases can repeat a node without end
        return
    seen.add(id(node))
    if isinstance(node, list):
        for item in node:
            yield from _entries(item, name, macros, reading, seen)
        return
    node = _mapping(node)
    macros = macros | _mapping(node.get("macros"))
    if "cmd" in node:
        yield from _swap_entry(node, name, macros | {"MODEL_ID": name}, reading)
    elif node.keys() & {"command", "args", "image", "entrypoint"}:
        yield from _container(node, name, reading)
    for key, child in node.items():
        if key != "macros" and not key.startswith(("x-", "<<", "healthcheck")):
            yield from _entries(child, key, macros, reading, seen)


def _swap_entry(node: dict[str, Any], name: str, macros: dict[str, Any], reading: Reading) -> list[Launch]:
    def value(found: re.Match[str]) -> str:
        macro = macros.get(found[1])
        if not isinstance(macro, str):
            return reading.as_unknown(found[0])[0]
        reading.spend(len(macro))
        return macro.strip()

    def filled_in(text: str) -> str:
        for _ in range(_MACRO_DEPTH):
            text = _MACRO.sub(value, text)
        return text

    environment = {key: filled_in(text) for key, text in _environment(node.get("env")).items()}
    words = [word for text in _texts(node["cmd"]) for word in _split(filled_in(text))]
    return read_words(words, reading, Launch([], name=name, environment=environment))


def _container(node: dict[str, Any], name: str, reading: Reading) -> list[Launch]:
    is_compose = "args" not in node and "env" not in node

    def filled_in(text: str) -> str:
        if is_compose:
            return expanded(text, reading)
        return re.sub(r"\$\((\w+)\)", lambda found: launch.environment.get(found[1]) or unknown(found[0]), text)

    def unknown(text: str) -> str:
        return reading.as_unknown(text)[0]

    launch = Launch([], name=name, in_container="llama" in "".join(_texts(node.get("image"))))
    launch.in_container = launch.in_container or bool(is_compose and node.keys() & {"image", "build"})
    launch.shares_network = node.get("network_mode") == "host"
    launch.volumes = [filled_in(text) for text in _short_forms(node.get("volumes"), ("source", "target"))]
    launch.ports = [filled_in(text) for text in _short_forms(node.get("ports"), ("host_ip", "published", "target"))]
    launch.inner_folder = "".join(_texts(node.get("working_dir")))
    launch.affinity = "".join(_texts(node.get("cpuset")))
    for path in _short_forms(node.get("env_file"), ("path",)):
        load_variables(filled_in(path), launch, reading)
    if "envFrom" in node:
        launch.unread_files = ["envFrom"]
    for key, text in _environment(node.get("environment") or node.get("env")).items():
        launch.environment[key] = filled_in(text)

    words: list[str] = []
    for part in map(node.get, ("entrypoint", "command", "args")):
        for text in _texts(part):
            is_script = words[-1:] in (["-c"], ["-lc"], ["-ec"]) and words[0].endswith("sh")
            if isinstance(part, str) or (re.match(r"--?[\w-]+ ", text) and not is_script):
                words += _split(filled_in(text))
            else:
                words.append(filled_in(text))
    is_llama = "llama" in str(node.get("image")) or any(map(is_flag_variable, launch.environment))
    if words and words[0].startswith("-") and not is_llama:  # only a telltale flag makes it a llama-server
        launches = read_words(["program", *words], reading, launch)
    else:
        launches = read_words(words, reading, launch)
    if not launches and is_llama:
        launch.program = "llama-server"
        launch.words = [word for word in words if not reading.is_known(word)]
        return [launch]
    return launches


def _split(text: str) -> list[str]:
    lines = [line for line in text.split("\n") if not line.lstrip().startswith("#")]
    return split_words("\n".join(lines))


def _short_forms(node: Any, keys: tuple[str, ...]) -> list[str]:
    """Compose's long form of a volume or a port has a key for each part of the short one."""
    long_forms = [item for item in node if isinstance(item, dict)] if isinstance(node, list) else []
    return _texts(node) + [":".join(_texts([item.get(key) for key in keys])) for item in long_forms]


def _environment(node: Any) -> dict[str, str]:
    pairs = [text.partition("=")[::2] for text in _texts(node)] + list(_mapping(node).items())
    if isinstance(node, list):
        pairs += [(item.get("name"), item.get("value", "")) for item in node if isinstance(item, dict)]
    return {name: text for name, text in pairs if isinstance(name, str) and isinstance(text, str)}


def _mapping(node: Any) -> dict[str, Any]:
    """With the keys that << merges into it."""
    if not isinstance(node, dict):
        return {}
    merged = node.get("<<")
    shared: dict[str, Any] = {}
    for other in merged if isinstance(merged, list) else [merged]:
        if isinstance(other, dict):
            shared = other | shared
    return shared | node


def _texts(node: Any) -> list[str]:
    return [item for item in (node if isinstance(node, list) else [node]) if isinstance(item, str)]
