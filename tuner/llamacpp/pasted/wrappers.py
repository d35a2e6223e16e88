"""Finds llama-server among one command's words, behind wrappers, containers and other shells."""

import re
from dataclasses import dataclass, field, replace

from tuner.llamacpp.flags import DASHES
from tuner.llamacpp.pasted.assignments import ASSIGNMENT
from tuner.llamacpp.pasted.expansions import bash_words
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.pasted.lexer import split_words
from tuner.llamacpp.pasted.reading import SECRET_NAME, Reading, joined
from tuner.llamacpp.shells import Shell

_PROGRAM = re.compile(
    r"(?:.*[/\\`(])?(?:llama[-_](?:server|cli|bench|batched-bench)[\w.-]*|server|main|llama_cpp\.server)(?:\.exe)?",
    re.I | re.S,
)
_UNKNOWN_PROGRAM = re.compile(r"[$%!\u2039].*(llama|server|bin|exe)", re.IGNORECASE)  # a variable that is so named
_WITH_SUBCOMMAND = re.compile(r"(?:.*[/\\`])?llama(?:\.exe)?", re.IGNORECASE)
_TELLTALE = re.compile(rf"\.gguf$|^[-{DASHES}]{{1,2}}(ngl|ncmoe|ub|ctk|hf|(n.)?gpu.layers|ctx.size|(n.)?cpu.moe)(=|$)")
_ONLY_MENTIONING = (
    "echo", "echo.", "printf", "write-host", "write-output", "write-error", "write-warning", "pkill", "killall",
    "taskkill", "tasklist", "pgrep", "grep", "cmake", "title", "which", "where", "type", "find", "du", "stat", "chmod",
    "wget", "curl", "hf", "huggingface-cli", "ls", "cp", "mv", "rm", "ln", "gguf-tuner", "vllm", "max", "aria2c",
    "invoke-webrequest", "get-childitem", "get-command", "test-path", "log", "info", "warn", "die",
)  # fmt: skip
_QUOTED_COMMAND = re.compile(r"(?:llama[-_]server|llama serve)\S*\s+[-\\]")  # as given to ssh or tmux
_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
_SPEED_WRAPPERS = ("numactl", "nice", "chrt", "ionice")
_DOCKER_SWITCHES = re.compile(
    r"-[ditPq]+|--(rm|detach|interactive|tty|init|privileged|read-only|replace|publish-all|no-healthcheck|env-host)"
)
_POWERSHELL_PARAMETER = re.compile(r"-[A-Z][a-z]\w{2,}")


@dataclass
class Inner:
    """A script that the command hands to another shell."""

    script: str
    around: Launch
    shell: Shell | None = None
    arguments: list[str] = field(default_factory=list)


def unwrap(words: list[str], reading: Reading, around: Launch) -> Launch | Inner | None:
    names = [re.split(r"[/\\]", word)[-1].lower().removesuffix(".exe") for word in words]
    launch = replace(around, environment=dict(around.environment), wrappers=list(around.wrappers))
    if not words or names[0] in _ONLY_MENTIONING or words[:2] == ["command", "-v"]:
        return None
    if names[0] == "start-process":
        return unwrap(_started_process(words[1:], launch), reading, launch)
    for index, (word, name) in enumerate(zip(words[:200], names, strict=False)):
        rest, assignment = words[index + 1 :], ASSIGNMENT.fullmatch(word)
        flag_follows = re.match(f"[-{DASHES}]", "".join(rest[:1]))
        if name in _SHELLS and (given := _shell_script(rest)):
            return Inner(given[0], launch, "bash", given[2:])
        if _QUOTED_COMMAND.search(word) and not (flag_follows and _PROGRAM.fullmatch(word)):
            return Inner(assignment[3] if names[0] == "alias" and assignment else word, launch)
        if assignment:
            launch.environment[assignment[1]] = assignment[3]
        elif name in ("docker", "podman", "nerdctl") and "run" in rest[:2]:
            return _container(rest[rest.index("run") + 1 :], reading, launch)
        elif _WITH_SUBCOMMAND.fullmatch(word) and rest[:1] in (["serve"], ["server"], ["cli"]):
            return replace(launch, program=word, words=_arguments(rest[1:]))
        elif _PROGRAM.fullmatch(word) and (flag_follows or ("-" in name and not _is_prose(rest, reading))):
            return replace(launch, program=word.lstrip("`("), words=_arguments(rest))
        elif name == "taskset" and rest:
            launch.affinity = rest[1] if rest[0].startswith("-") and rest[1:] else f"0x{rest[0].removeprefix('0x')}"
        elif name in _SPEED_WRAPPERS:
            launch.wrappers.append(name)
        elif word == "--env-file" and rest:  # as dotenv and uv take it
            load_variables(rest[0], launch, reading)
    # The program has a name of its own, is a variable, or was not copied.
    first = next((index for index, word in enumerate(words) if re.match(f"[-{DASHES}]+[A-Za-z]", word)), None)
    if first is None:
        return None
    is_named_so = first and _UNKNOWN_PROGRAM.match(words[first - 1]) and {"-m", "--model"} & set(words)
    if is_named_so or any(map(_TELLTALE.search, words[first:])) or (launch.in_container and not first):
        return replace(launch, words=_arguments(words[first:]))
    return None


def load_variables(path: str, launch: Launch, reading: Reading) -> None:
    """Adds a file of NAME=value lines to the launch's environment, or notes that it could not be read."""
    text = reading.load(path)
    if text is None:
        launch.unread_files = [*launch.unread_files, path]
        return
    for name, value in re.findall(r"(?m)^[ \t]*(?:export +)?(\w+) *= *(.*)", text.replace("\\\n", "")):
        quoted = re.match(r"""(["'])(.*)\1\s*(#.*)?$""", value)
        value = quoted[2] if quoted else re.sub(r"\s+#.*", "", value).strip()
        if "$" in value and not value.startswith("{"):
            value = " ".join(bash_words(value, reading))
        if value and SECRET_NAME.search(name):
            value = reading.as_unknown(f"${name}")[0]  # so that no flag can carry it into a saved session
        launch.environment[name] = value


def _is_prose(words: list[str], reading: Reading) -> bool:
    return bool(words) and reading.is_known(words[0])


def _shell_script(words: list[str]) -> list[str]:
    """After a shell's name: the script of its -c, then its $0 and its arguments."""
    for index, word in enumerate(words[:6]):
        if re.fullmatch("-[a-z]*c[a-z]*", word):
            return words[index + 2 :] if words[index + 1 : index + 2] == ["--"] else words[index + 1 :]
        if not word.startswith("-") and word != "pipefail":
            break
    return []


def _arguments(words: list[str]) -> list[str]:
    """After PowerShell's --%, words are quoted as the program itself reads them."""
    if "--%" not in words:
        return words
    at = words.index("--%")
    return words[:at] + [_as_windows_reads(word) for word in words[at + 1 :]]


def _as_windows_reads(word: str) -> str:
    if not word.startswith('"'):
        return word
    return re.sub(r'(\\*)"', lambda found: "\\" * (len(found[1]) // 2) + '"' * (len(found[1]) % 2), word)


def _started_process(words: list[str], launch: Launch) -> list[str]:
    """Start-Process takes the program's words after -ArgumentList, often in one string."""
    parameters: dict[str, list[str]] = {"-filepath": []}
    name = "-filepath"
    for word in words:
        if _POWERSHELL_PARAMETER.fullmatch(word):
            name = word.lower()
        else:
            parameters.setdefault(name, []).append(word)
    launch.folder = joined(launch.folder, "".join(parameters.get("-workingdirectory", ["."])))
    command = parameters["-filepath"][:1]
    for word in parameters["-filepath"][1:] + parameters.get("-argumentlist", parameters.get("-args", [])):
        command += split_words(word, "cmd") if word.startswith(("-", '"')) else [word]
    return command


def _container(words: list[str], reading: Reading, around: Launch) -> Launch | Inner | None:
    """Only what follows the image belongs to llama-server, and only -e and --env-file pass variables on."""
    launch, remaining = Launch([], in_container=True, folder=around.folder, name=around.name), iter(words)
    launch.unread_files = around.unread_files
    entrypoint: list[str] = []
    variables = {}
    for word in remaining:
        if not word.startswith("-"):
            break
        flag, glued, value = word.partition("=")
        value = value if glued or _DOCKER_SWITCHES.fullmatch(flag) else next(remaining, "")
        if flag in ("-e", "--env"):
            name, given, value = value.partition("=")
            if given or name in around.environment or re.search("KEY|TOKEN", name):
                variables[name] = value if given else around.environment.get(name, "from outside")
        elif flag == "--env-file":
            load_variables(value, launch, reading)
        elif flag == "--secret":
            launch.unread_files = [*launch.unread_files, f"the secret {value.split(',')[0]}"]
        elif flag in ("-v", "--volume"):
            launch.volumes.append(value)
        elif flag == "--mount":
            parts = dict(part.partition("=")[::2] for part in value.split(","))
            inside = parts.get("target") or parts.get("dst") or parts.get("destination")
            launch.volumes.append(f"{parts.get('source', parts.get('src'))}:{inside}")
        elif flag in ("-p", "--publish"):
            launch.ports.append(value)
        elif flag in ("--network", "--net"):
            launch.shares_network = value == "host"
        elif flag == "--cpuset-cpus":
            launch.affinity = value
        elif flag in ("-w", "--workdir"):
            launch.inner_folder = value
        elif flag == "--entrypoint":
            entrypoint = split_words(value)
    else:
        return None
    launch.environment |= variables
    command = [word for word in remaining if word != "--server"]  # which picks the program in the full image
    return unwrap(entrypoint + command, reading, launch) or launch
