"""Finds the starts of llama-server in YAML for Compose, Kubernetes or llama-swap."""

import re
from collections.abc import Iterator
from typing import Any

from tuner.core.errors import InputError
from tuner.llamacpp.flag_table import look_up
from tuner.llamacpp.flags import is_flag_variable
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.pasted.options import launch_options
from tuner.llamacpp.pasted.reading import Reading
from tuner.llamacpp.pasted.routers import behind_router
from tuner.llamacpp.pasted.scripts import read_words
from tuner.llamacpp.pasted.shell import bash
from tuner.llamacpp.pasted.shell.lexer import split_words
from tuner.llamacpp.pasted.wrappers import load_variables, named_values

_KEY_OF_A_COMMAND = re.compile(r"""^[ \t{-]*+"?(?:cmd|command|args|image|entrypoint)"?:""", re.MULTILINE)
_FOLDED_COMMAND = re.compile(r"^([ \t]*+(?:cmd|command): *)>", re.MULTILINE)
_NO_BREAK_SPACES_IN_SYNTAX = re.compile(r"^[ \xa0]+|(?<=[:-])\xa0", re.MULTILINE)
_FLAG_IN_A_LIST = re.compile(r"""^[ \t]*+- +["']?--?[a-z]""", re.MULTILINE)
_TAB_WIDTHS = (4, 2, 8)  # YAML forbids tabs, but editors put them in
_MACRO = re.compile(r"\$\{([\w.-]+)\}")
_DEEPEST_MACRO = 8
_LLAMA_SWAP_ADDRESS = re.compile(r"""llama-swap --listen ['"]?\[?(?P<host>[^\s\]'"]*)\]?:(?P<port>[0-9]+)""")
_KUBERNETES_VARIABLE = re.compile(r"\$\((\w+)\)")


def read_yaml(text: str, reading: Reading) -> list[Launch]:
    """Returns the launches in a YAML file. There are none if the text is something else."""
    if not _KEY_OF_A_COMMAND.search(text):
        return []
    # Folding the lines of a command would let a comment swallow the flags after it.
    _, documents = _load(_FOLDED_COMMAND.sub(r"\1|", text))
    if not documents:
        return []
    reading.file = ("compose", text)
    # Compose fills in the file's variables from the .env beside it.
    dot_env = Launch([])
    load_variables(".env", dot_env, reading)
    reading.scope.variables = {name: [value] for name, value in dot_env.environment.items()}

    launches = list(_launches_in(documents, name="", macros={}, reading=reading, seen=set()))
    reading.broken_lines.clear()  # YAML joins the lines
    has_keys = any(_mapping(document).get("apiKeys") for document in documents)
    address = _LLAMA_SWAP_ADDRESS.search(text)
    for launch in launches:
        launch.may_have_key = has_keys
        if address:
            launch.words = _at_address_of_llama_swap(launch, address)
    return launches


def whole_compose_file(text: str, service: str) -> str:
    """Returns the text with its indentation mended, if it is a Compose file with that service. Else it is empty."""
    text, documents = _load(text)
    is_compose = len(documents) == 1 and service in _mapping(_mapping(documents[0]).get("services"))
    return text if is_compose else ""


def _load(text: str) -> tuple[str, list[Any]]:
    """Returns the text as it could be loaded, and its documents, as strings, lists and dictionaries only.

    There are none if it is not YAML.
    """
    import yaml  # it is slow to import, and most texts are not YAML

    text = _NO_BREAK_SPACES_IN_SYNTAX.sub(lambda spaces: " " * len(spaces[0]), text)
    place = None
    for version in dict.fromkeys([text, *(text.expandtabs(width) for width in _TAB_WIDTHS)]):
        try:
            return version, list(yaml.load_all(version, yaml.BaseLoader))
        except (yaml.YAMLError, RecursionError) as error:
            place = getattr(error, "problem_mark", None)
    if _FLAG_IN_A_LIST.search(text):  # read as a script, it would lose its values
        where = f" near line {place.line + 1}" if place else ""
        raise InputError(f"The text is broken YAML{where}. Mend its indentation, or paste only the command.")
    return text, []


def _at_address_of_llama_swap(launch: Launch, address: re.Match[str]) -> list[str]:
    """Returns the launch's words with the address that clients use, which is llama-swap's."""
    options = launch_options(Launch(launch.words))
    listening = [("--host", address["host"] or "0.0.0.0"), ("--port", address["port"])]
    keys = [option for option in options if "key" in option[0]]
    return behind_router(options, [*listening, *keys])


def _launches_in(node: Any, name: str, macros: dict[str, Any], reading: Reading, seen: set[int]) -> Iterator[Launch]:
    """Yields the launches anywhere within a node. `name` is its key, and `macros` are llama-swap's."""
    if not isinstance(node, dict | list) or id(node) in seen:  # aliases can repeat a node without end
        return
    seen.add(id(node))
    if isinstance(node, list):
        for item in node:
            yield from _launches_in(item, name, macros, reading, seen)
        return
    node = _mapping(node)
    macros = macros | _mapping(node.get("macros"))
    if "cmd" in node:
        yield from _llama_swap_entry(node, name, macros | {"MODEL_ID": name}, reading)
    elif node.keys() & {"command", "args", "image", "entrypoint"}:
        yield from _Container(node, name, reading).launches()
    for key, child in node.items():
        if key != "macros" and not key.startswith(("x-", "<<", "healthcheck")):
            yield from _launches_in(child, key, macros, reading, seen)


def _llama_swap_entry(node: dict[str, Any], name: str, macros: dict[str, Any], reading: Reading) -> list[Launch]:
    def value_of(reference: re.Match[str]) -> str:
        macro = macros.get(reference[1])
        if not isinstance(macro, str):
            return reading.as_unknown(reference[0])
        reading.spend(len(macro))
        return macro.strip()

    def with_macros(text: str) -> str:
        for _ in range(_DEEPEST_MACRO):
            text = _MACRO.sub(value_of, text)
        return text

    environment = {key: with_macros(text) for key, text in _environment(node.get("env")).items()}
    words = [word for text in _texts(node["cmd"]) for word in _split_lines(with_macros(text))]
    return read_words(words, reading, Launch([], name=name, environment=environment))


class _Container:
    """A service of Compose, or a container of Kubernetes."""

    def __init__(self, node: dict[str, Any], name: str, reading: Reading) -> None:
        self._node = node
        self._reading = reading
        self._is_compose = "args" not in node and "env" not in node
        self._launch = Launch([], name=name)

    def launches(self) -> list[Launch]:
        launch = self._launch
        self._read_surroundings()
        words = self._command()
        has_llama_image = "llama" in str(self._node.get("image"))
        is_llama = has_llama_image or any(is_flag_variable(name) for name in launch.environment)
        if words and words[0].startswith("-") and not is_llama:
            # Behind a program of another name, only a telltale flag makes it a llama-server.
            return read_words(["program", *words], self._reading, launch)
        launches = read_words(words, self._reading, launch)
        if launches or not is_llama:
            return launches
        # The image's own command is used, and its flags come from variables.
        launch.program = "llama-server"
        launch.words = [word for word in words if not self._reading.is_known(word)]
        return [launch]

    def _read_surroundings(self) -> None:
        """Reads all but the command."""
        node = self._node
        launch = self._launch
        is_compose_service = self._is_compose and ("image" in node or "build" in node)
        launch.in_container = is_compose_service or "llama" in "".join(_texts(node.get("image")))
        launch.shares_network = node.get("network_mode") == "host"
        launch.volumes = self._short_forms("volumes", ("source", "target"))
        launch.ports = self._short_forms("ports", ("host_ip", "published", "target"))
        launch.inner_folder = "".join(_texts(node.get("working_dir")))
        launch.affinity = "".join(_texts(node.get("cpuset")))
        for path in self._short_forms("env_file", ("path",)):
            load_variables(path, launch, self._reading)
        if "envFrom" in node:
            launch.unread_files = ["envFrom"]
        for name, text in _environment(node.get("environment") or node.get("env")).items():
            launch.environment[name] = self._with_variables(text)

    def _command(self) -> list[str]:
        words: list[str] = []
        for key in ("entrypoint", "command", "args"):
            part = self._node.get(key)
            for text in _texts(part):
                is_script = words[-1:] in (["-c"], ["-lc"], ["-ec"]) and words[0].endswith("sh")
                is_free_text = bool(words) and look_up(words[-1]).is_free_text
                is_flag_with_value = re.match(r"--?[\w-]+ ", text) and not is_script and not is_free_text
                if isinstance(part, str) or is_flag_with_value:
                    words += _split_lines(self._with_variables(text))
                else:
                    words.append(self._with_variables(text))
        return words

    def _short_forms(self, key: str, parts: tuple[str, ...]) -> list[str]:
        """Returns the items of a list such as `volumes`, each as A:B. Compose's long form has a key for each part."""
        items = self._node.get(key)
        texts = _texts(items)
        for long_form in _mappings(items):
            texts.append(":".join(_texts([long_form.get(part) for part in parts])))
        return [self._with_variables(text) for text in texts]

    def _with_variables(self, text: str) -> str:
        if self._is_compose:
            return bash.expanded(text, self._reading)
        return _KUBERNETES_VARIABLE.sub(self._kubernetes_value, text)

    def _kubernetes_value(self, reference: re.Match[str]) -> str:
        return self._launch.environment.get(reference[1]) or self._reading.as_unknown(reference[0])


def _split_lines(text: str) -> list[str]:
    """Returns the words of a command on several lines, some of which may be comments."""
    lines = [line for line in text.split("\n") if not line.lstrip().startswith("#")]
    return split_words("\n".join(lines))


def _environment(node: Any) -> dict[str, str]:
    """Returns variables that are written as NAME=value, as a mapping, or as Kubernetes's `name` and `value`."""
    variables: dict[str, Any] = named_values(_texts(node)) | _mapping(node)
    for item in _mappings(node):
        if isinstance(item.get("name"), str):
            variables[item["name"]] = item.get("value", "")
    return {name: value for name, value in variables.items() if isinstance(value, str)}


def _mapping(node: Any) -> dict[str, Any]:
    """Returns the node with the keys that << merges into it. It is empty if the node is no mapping."""
    if not isinstance(node, dict):
        return {}
    merged = node.get("<<")
    inherited: dict[str, Any] = {}
    for other in _mappings(merged if isinstance(merged, list) else [merged]):
        inherited = other | inherited
    return inherited | node


def _mappings(node: Any) -> list[dict[str, Any]]:
    """Returns the mappings in a list."""
    if not isinstance(node, list):
        return []
    return [item for item in node if isinstance(item, dict)]


def _texts(node: Any) -> list[str]:
    """Returns the strings in a list, or the node itself if it is a string."""
    items = node if isinstance(node, list) else [node]
    return [item for item in items if isinstance(item, str)]
