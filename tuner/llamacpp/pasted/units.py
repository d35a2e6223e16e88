"""Finds the start of llama-server in a systemd unit, or in a Quadlet file for Podman."""

import re

from tuner.llamacpp.pasted.expansions import expanded
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.pasted.lexer import split_words
from tuner.llamacpp.pasted.reading import Reading
from tuner.llamacpp.pasted.scripts import read_words
from tuner.llamacpp.pasted.wrappers import load_variables

Keys = dict[str, list[str]]

_START = re.compile(r"^[ \t]*+(?:ExecStart|Exec|Image)[ \t]*=", re.MULTILINE)
_LINE = re.compile(r"^[ \t]*+(?:\[(\w+)\]|([A-Z]\w+)[ \t]*=[ \t]*((?:.*\\[ \t]*\n|.*\n(?=[ \t]+-))*.*))", re.MULTILINE)
# Quadlet turns each of these keys into an option of `podman run`.
_PODMAN_OPTIONS = {
    "Volume": "--volume", "Mount": "--mount", "PublishPort": "--publish", "Network": "--network", "Secret": "--secret",
    "EnvironmentFile": "--env-file", "WorkingDir": "--workdir", "Entrypoint": "--entrypoint",
}  # fmt: skip
_USER_FOLDERS = {"E": ".config", "C": ".cache", "S": ".local/state", "D": ".local/share", "L": ".local/state/log"}
_SYSTEM_FOLDERS = {"E": "/etc", "C": "/var/cache", "S": "/var/lib", "D": "/usr/share", "L": "/var/log"}


def read_unit(text: str, reading: Reading) -> list[Launch]:
    if not _START.search(text):
        return []
    service, container = _sections(text, reading)
    launch = Launch([], folder="".join(service.get("WorkingDirectory", [])[-1:]).lstrip("-"))
    launch.affinity = ",".join(" ".join(service.get("CPUAffinity", [])).replace(",", " ").split())
    launch.environment = dict(word.partition("=")[::2] for word in _words(service, "Environment"))
    for path in service.get("EnvironmentFile", []):  # these override Environment=, wherever they stand
        load_variables(path.removeprefix("-"), launch, reading)
    reading.scope.variables = {name: [value] for name, value in launch.environment.items()}

    commands = [split_words(line.lstrip("-+!:")) for line in service.get("ExecStart", [])]
    if "Exec" in container or "Image" in container:
        commands = [_podman_run(container)]
    return [found for words in commands for found in read_words(_filled_in(words, reading), reading, launch)]


def _sections(text: str, reading: Reading) -> tuple[Keys, Keys]:
    """The keys of [Service] and of [Container]. A key with no value clears its earlier ones."""
    text = re.sub(r"(?m)^[ \t]*+[#;].*\n?", "", text)
    is_system_unit = bool(re.search(r"(?m)^[^\S\n]*+(User=|WantedBy=multi-user)", text))
    service: Keys = {}
    container: Keys = {}
    keys = service if "ExecStart" in text else container
    for section, key, value in _LINE.findall(text):
        if section:
            keys = container if section == "Container" else service
        elif value.strip():
            value = re.sub(r"\\[ \t]*\n", " ", value.strip())
            keys.setdefault(key, []).append(_with_specifiers(value, is_system_unit, reading))
        else:
            keys.pop(key, None)
    return service, container


def _with_specifiers(value: str, is_system_unit: bool, reading: Reading) -> str:
    def meaning(found: re.Match[str]) -> str:
        letter = found[1]
        if letter == "%":
            return "%"
        if letter == "h":
            return "~"
        if letter in _SYSTEM_FOLDERS:
            return _SYSTEM_FOLDERS[letter] if is_system_unit else f"~/{_USER_FOLDERS[letter]}"
        if letter == "Y":
            return reading.folder or "."
        if letter == "u" and not is_system_unit:
            return reading.value_of("USER", found[0])[0]
        return reading.as_unknown(found[0])[0]

    return re.sub("%([%A-Za-z])", meaning, value)


def _words(keys: Keys, key: str) -> list[str]:
    return [word for line in keys.get(key, []) for word in split_words(line)]


def _podman_run(container: Keys) -> list[str]:
    words = ["podman", "run"]
    for key, option in _PODMAN_OPTIONS.items():
        words += [f"{option}={value.strip(chr(34))}" for value in container.get(key, [])]
    words += [f"--env={word}" for word in _words(container, "Environment")]
    return [*words, *_words(container, "PodmanArgs"), "image", *_words(container, "Exec")]


def _filled_in(words: list[str], reading: Reading) -> list[str]:
    """To systemd, $NAME alone is any number of words, and ${NAME} is a part of one."""
    filled = []
    for word in words:
        if re.fullmatch(r"\$\w+", word):
            filled += split_words(expanded(word, reading))
        elif re.search(r"\s", word):  # a script for a shell, which sees the same variables
            filled.append(word.replace("$$", "$"))
        else:
            filled.append(expanded(word, reading))
    return filled
