"""Finds the start of llama-server in a systemd unit, or in a Quadlet file for Podman."""

import re

from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.pasted.pieces import piece_of, unit_words
from tuner.llamacpp.pasted.reading import Reading
from tuner.llamacpp.pasted.scripts import read_words
from tuner.llamacpp.pasted.shell import bash
from tuner.llamacpp.pasted.shell.lexer import split_words
from tuner.llamacpp.pasted.wrappers import load_variables, named_values

Section = dict[str, list[str]]  # each key with all its values, in order

_STARTS_SOMETHING = re.compile(r"^[ \t]*+(?:ExecStart|Exec|Image)[ \t]*=", re.MULTILINE)
# A value goes on after a backslash, and also if the next line starts with a flag and its backslash was lost.
_HEADER_OR_KEY = re.compile(
    r"^[ \t]*+(?:\[(\w+)\]|([A-Z]\w+)[ \t]*=[ \t]*((?:.*\\[ \t]*\n|.*\n(?=[ \t]+-))*.*))", re.MULTILINE
)
_COMMENT = re.compile(r"^[ \t]*+[#;].*\n?", re.MULTILINE)
_SIGN_OF_SYSTEM_UNIT = re.compile(r"^[^\S\n]*+(User=|WantedBy=multi-user)", re.MULTILINE)
_CURLY_QUOTED_WORD = re.compile(r'(?:"(?:\\.|[^"\\])*+"|[^"])*?\s[“\u2018]')
_SECTION = re.compile(r"^[ \t]*\[(?:Unit|Service|Container|Install)\]", re.MULTILINE)
_COMMAND_PREFIXES = "-+!:"  # these say how systemd runs the command
# Quadlet turns each of these keys into an option of `podman run`.
_PODMAN_OPTIONS = {
    "Volume": "--volume",
    "Mount": "--mount",
    "PublishPort": "--publish",
    "Network": "--network",
    "Secret": "--secret",
    "EnvironmentFile": "--env-file",
    "WorkingDir": "--workdir",
    "Entrypoint": "--entrypoint",
}
# These are the folders that specifiers such as %E stand for.
_USER_FOLDERS = {"E": ".config", "C": ".cache", "S": ".local/state", "D": ".local/share", "L": ".local/state/log"}
_SYSTEM_FOLDERS = {"E": "/etc", "C": "/var/cache", "S": "/var/lib", "D": "/usr/share", "L": "/var/log"}


def read_unit(text: str, reading: Reading) -> list[Launch]:
    """Returns the launches in a unit. There are none if the text is something else."""
    if not _STARTS_SOMETHING.search(text):
        return []
    reading.file = ("systemd", text)
    service, container = _sections(text, reading)
    around = _surroundings(service, reading)
    reading.scope.variables = {name: [value] for name, value in around.environment.items()}
    if "Exec" in container or "Image" in container:
        commands = [_podman_run(container)]
    else:
        commands = [_split(line.lstrip(_COMMAND_PREFIXES)) for line in service.get("ExecStart", [])]
    launches = []
    for words in commands:
        launches += read_words(_with_variables(words, reading), reading, around)
    return launches


def whole_unit(text: str) -> str:
    """Returns the unit without the prompt or the sentences before it. It is empty if only some lines were copied."""
    first = _SECTION.search(text)
    if not first or not re.search(r"(?m)^[ \t]*\[(Service|Container)\]", text):
        return ""
    lines = text[: first.start()].splitlines(keepends=True)
    comments = [line for line in lines if not line.strip() or _COMMENT.match(line)]
    return "".join(comments) + text[first.start() :]


def _sections(text: str, reading: Reading) -> tuple[Section, Section]:
    """Returns the keys of [Service] and of [Container]."""
    text = _COMMENT.sub("", text)
    is_system_unit = bool(_SIGN_OF_SYSTEM_UNIT.search(text))
    service: Section = {}
    container: Section = {}
    section = service if "ExecStart" in text else container  # the header may not have been copied
    for header, key, value in _HEADER_OR_KEY.findall(text):
        if header:
            section = container if header == "Container" else service
        elif value.strip():
            value = re.sub(r"\\[ \t]*\n", " ", value.strip())
            section.setdefault(key, []).append(_with_specifiers(value, is_system_unit, reading))
        else:  # a key with no value clears its earlier ones
            section.pop(key, None)
    return service, container


def _surroundings(service: Section, reading: Reading) -> Launch:
    """Returns the folder, the affinity and the variables that the service gives its command."""
    cpus = " ".join(service.get("CPUAffinity", [])).replace(",", " ").split()
    launch = Launch([], affinity=",".join(cpus), environment=named_values(_words(service, "Environment")))
    # A leading "-" means that the folder or file may be missing.
    if "WorkingDirectory" in service:
        launch.folder = service["WorkingDirectory"][-1].lstrip("-")
    for path in service.get("EnvironmentFile", []):  # these override Environment=, wherever they stand
        load_variables(path.removeprefix("-"), launch, reading)
    return launch


def _with_specifiers(value: str, is_system_unit: bool, reading: Reading) -> str:
    """Fills in specifiers such as %h, the home folder."""

    def meaning(specifier: re.Match[str]) -> str:
        letter = specifier[1]
        if letter == "%":
            return "%"
        if letter == "h":
            return "~"
        if letter in _SYSTEM_FOLDERS:
            return _SYSTEM_FOLDERS[letter] if is_system_unit else f"~/{_USER_FOLDERS[letter]}"
        if letter == "Y":  # the folder of the unit's file
            return reading.folder or "."
        if letter == "u" and not is_system_unit:
            return reading.value_of("USER", specifier[0])[0]
        return reading.as_unknown(specifier[0])

    return re.sub("%([%A-Za-z])", meaning, value)


def _words(section: Section, key: str) -> list[str]:
    return [word for line in section.get(key, []) for word in _split(line)]


def _split(line: str) -> list[str]:
    """Splits a line into words. Backslashes follow systemd's rules, and the lexer forgives what copying has spoilt."""
    if "\\" in line and not _CURLY_QUOTED_WORD.match(line):
        return [word.text for word in unit_words(piece_of(line))]
    return split_words(line)


def _podman_run(container: Section) -> list[str]:
    """Returns the command that Quadlet makes of the section."""
    words = ["podman", "run"]
    for key, option in _PODMAN_OPTIONS.items():
        words += [option + "=" + value.strip('"') for value in container.get(key, [])]
    words += [f"--env={word}" for word in _words(container, "Environment")]
    return [*words, *_words(container, "PodmanArgs"), "image", *_words(container, "Exec")]


def _with_variables(words: list[str], reading: Reading) -> list[str]:
    """Fills in variables. To systemd, $NAME alone is any number of words, and ${NAME} is a part of one."""
    filled = []
    for word in words:
        if re.fullmatch(r"\$\w+", word):
            filled += split_words(bash.expanded(word, reading))
        elif re.search(r"\s", word):  # this is a script for a shell, which sees the same variables
            filled.append(word.replace("$$", "$"))
        else:
            filled.append(bash.expanded(word, reading))
    return filled
