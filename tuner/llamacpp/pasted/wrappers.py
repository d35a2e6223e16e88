"""Finds llama-server among one command's words, behind wrappers, containers and other shells."""

import re
from dataclasses import dataclass, field, replace

from tuner.llamacpp.flags import DASHES
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.pasted.paths import file_name, joined
from tuner.llamacpp.pasted.reading import SECRET_NAME, UNDECIDED_START, Reading
from tuner.llamacpp.pasted.shell import bash
from tuner.llamacpp.pasted.shell.assignments import ASSIGNMENT
from tuner.llamacpp.pasted.shell.lexer import split_words
from tuner.llamacpp.shells import Shell

_PROGRAM = re.compile(
    r"(?:.*[/\\`(])?(?:llama[-_](?:server|cli|bench|batched-bench)[\w.-]*|server|main|llama_cpp\.server)(?:\.exe)?",
    re.IGNORECASE | re.DOTALL,
)
_VARIABLE_FOR_PROGRAM = re.compile(f"[$%!{UNDECIDED_START}].*(llama|server|bin|exe)", re.IGNORECASE)
_PROGRAM_WITH_SUBCOMMAND = re.compile(r"(?:.*[/\\`])?llama(?:\.exe)?", re.IGNORECASE)
_START_OF_FLAG = re.compile(f"[-{DASHES}]+[A-Za-z]")
# Only a command for llama.cpp has such a word.
_TELLTALE_WORD = re.compile(
    rf"\.gguf$|^[-{DASHES}]{{1,2}}(ngl|ncmoe|ub|ctk|hf|(n.)?gpu.layers|ctx.size|(n.)?cpu.moe)(=|$)"
)
# These may name llama-server or a model, but do not start it.
_ONLY_MENTIONING = (
    "echo", "echo.", "printf", "write-host", "write-output", "write-error", "write-warning", "pkill", "killall",
    "taskkill", "tasklist", "pgrep", "grep", "cmake", "title", "which", "where", "type", "find", "du", "stat", "chmod",
    "wget", "curl", "hf", "huggingface-cli", "ls", "cp", "mv", "rm", "ln", "gguf-tuner", "vllm", "max", "aria2c",
    "invoke-webrequest", "get-childitem", "get-command", "test-path", "log", "info", "warn", "die",
)  # fmt: skip
_COMMAND_IN_ONE_WORD = re.compile(r"(?:llama[-_]server|llama serve)\S*\s+[-\\]")  # as it is given to ssh or tmux
_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
_SPEED_WRAPPERS = ("numactl", "nice", "chrt", "ionice")
_DOCKER_SWITCHES = re.compile(
    r"-[ditPq]+|--(rm|detach|interactive|tty|init|privileged|read-only|replace|publish-all|no-healthcheck|env-host)"
)
_POWERSHELL_PARAMETER = re.compile(r"-[A-Z][a-z]\w{2,}")
_LINE_OF_VARIABLE = re.compile(r"^[ \t]*(?:export +)?(\w+) *= *(.*)", re.MULTILINE)
_QUOTED_VALUE = re.compile(r"""(["'])(?P<value>.*)\1\s*(#.*)?$""")
_MOST_WORDS_BEFORE_PROGRAM = 200
_MOST_SHELL_OPTIONS = 6


@dataclass
class InnerScript:
    """A script that the command hands to another shell."""

    text: str
    around: Launch
    shell: Shell | None = None
    arguments: list[str] = field(default_factory=list)


def unwrap(words: list[str], reading: Reading, around: Launch) -> Launch | InnerScript | None:
    """Returns the launch in a command, or the script that may hold it. `around` is what is settled so far."""
    if not words:
        return None
    command = _program_name(words[0])
    if command in _ONLY_MENTIONING or words[:2] == ["command", "-v"]:
        return None
    launch = replace(around, environment=dict(around.environment), wrappers=list(around.wrappers))
    if command == "start-process":
        return unwrap(_started_process(words[1:], launch), reading, launch)

    for index, word in enumerate(words[:_MOST_WORDS_BEFORE_PROGRAM]):
        name = _program_name(word)
        rest = words[index + 1 :]
        assignment = ASSIGNMENT.fullmatch(word)
        flag_follows = bool(rest) and rest[0].startswith(("-", *DASHES))
        if name in _SHELLS and (script := _shell_script(rest, launch)):
            return script
        if _COMMAND_IN_ONE_WORD.search(word) and not (flag_follows and _PROGRAM.fullmatch(word)):
            return InnerScript(assignment["value"] if command == "alias" and assignment else word, launch)
        if assignment:
            launch.environment[assignment["name"]] = assignment["value"]
        elif name in ("docker", "podman", "nerdctl") and "run" in rest[:2]:
            return _container(rest[rest.index("run") + 1 :], reading, launch)
        elif _PROGRAM_WITH_SUBCOMMAND.fullmatch(word) and rest[:1] in (["serve"], ["server"], ["cli"]):
            return replace(launch, program=word, words=_arguments(rest[1:]))
        elif _PROGRAM.fullmatch(word) and (flag_follows or ("-" in name and not _is_prose(rest, reading))):
            # Without a flag after it, "server" or "main" is too common a word to count.
            return replace(launch, program=word.lstrip("`("), words=_arguments(rest))
        elif name == "taskset" and rest:
            launch.affinity = _taskset_affinity(rest)
        elif name in _SPEED_WRAPPERS:
            launch.wrappers.append(name)
        elif word == "--env-file" and rest:  # as dotenv and uv take it
            load_variables(rest[0], launch, reading)
    return _without_known_program(words, launch)


def load_variables(path: str, launch: Launch, reading: Reading) -> None:
    """Adds a file of NAME=value lines to the launch's environment, or notes that it could not be read."""
    text = reading.load(path)
    if text is None:
        launch.unread_files = [*launch.unread_files, path]
        return
    for name, written in _LINE_OF_VARIABLE.findall(text.replace("\\\n", "")):
        quoted = _QUOTED_VALUE.match(written)
        value = quoted["value"] if quoted else re.sub(r"\s+#.*", "", written).strip()
        is_json = value.startswith("{")
        if "$" in value and not is_json:
            value = " ".join(bash.words(value, reading))
        if value and SECRET_NAME.search(name):
            value = reading.as_unknown(f"${name}")  # so that no flag can carry it into a saved session
        launch.environment[name] = value


def named_values(texts: list[str]) -> dict[str, str]:
    """Returns texts of the form NAME=value as a dictionary."""
    pairs = [text.partition("=") for text in texts]
    return {name: value for name, _, value in pairs}


def _program_name(word: str) -> str:
    return file_name(word).lower().removesuffix(".exe")


def _is_prose(words: list[str], reading: Reading) -> bool:
    """Returns whether what follows the name llama-server is a sentence, and not a variable that may hold flags."""
    return bool(words) and reading.is_known(words[0])


def _without_known_program(words: list[str], launch: Launch) -> Launch | None:
    """Recognises a launch by its flags, if the program has a name of its own, is a variable, or was not copied."""
    first_flag = next((index for index, word in enumerate(words) if _START_OF_FLAG.match(word)), None)
    if first_flag is None:
        return None
    flags = words[first_flag:]
    if first_flag == 0:
        is_implied = launch.in_container  # the image supplies the program
    else:
        names_model = "-m" in flags or "--model" in flags
        is_implied = names_model and bool(_VARIABLE_FOR_PROGRAM.match(words[first_flag - 1]))
    if is_implied or any(_TELLTALE_WORD.search(word) for word in flags):
        return replace(launch, words=_arguments(flags))
    return None


def _taskset_affinity(words: list[str]) -> str:
    """taskset takes either -c and a list of CPUs, or a hexadecimal mask."""
    if words[0].startswith("-") and len(words) > 1:
        return words[1]
    return f"0x{words[0].removeprefix('0x')}"


def _shell_script(words: list[str], around: Launch) -> InnerScript | None:
    """Returns the script that a shell is given with -c. `words` are those after the shell's name."""
    for index, word in enumerate(words[:_MOST_SHELL_OPTIONS]):
        if re.fullmatch("-[a-z]*c[a-z]*", word):
            rest = words[index + 1 :]
            if rest[:1] == ["--"]:
                rest = rest[1:]
            # The word after the script is its $0.
            return InnerScript(rest[0], around, "bash", arguments=rest[2:]) if rest else None
        if not word.startswith("-") and word != "pipefail":
            break
    return None


def _arguments(words: list[str]) -> list[str]:
    """Returns the words as the program gets them. After PowerShell's --%, they are still quoted for Windows."""
    if "--%" not in words:
        return words
    at = words.index("--%")
    return words[:at] + [_without_windows_quotes(word) for word in words[at + 1 :]]


def _without_windows_quotes(word: str) -> str:
    def unescaped(quote: re.Match[str]) -> str:
        pairs, odd = divmod(len(quote[1]), 2)
        backslashes = "\\" * pairs
        return backslashes + '"' if odd else backslashes

    return re.sub(r'(\\*)"', unescaped, word) if word.startswith('"') else word


def _started_process(words: list[str], launch: Launch) -> list[str]:
    """Returns the command that Start-Process runs, and sets the launch's folder."""
    name = "-filepath"  # the first parameter needs no name
    parameters: dict[str, list[str]] = {name: []}
    for word in words:
        if _POWERSHELL_PARAMETER.fullmatch(word):
            name = word.lower()
        else:
            parameters.setdefault(name, []).append(word)
    launch.folder = joined(launch.folder, "".join(parameters.get("-workingdirectory", ["."])))
    command = parameters["-filepath"][:1]
    unnamed_arguments = parameters["-filepath"][1:]
    named_arguments = parameters.get("-argumentlist") or parameters.get("-args", [])
    for word in unnamed_arguments + named_arguments:
        if word.startswith(("-", '"')):  # all the flags are often in one string
            command += split_words(word, "cmd")
        else:
            command.append(word)
    return command


def _container(words: list[str], reading: Reading, around: Launch) -> Launch | InnerScript | None:
    """Reads the words after `docker run`. Only those after the image belong to llama-server."""
    launch = Launch([], in_container=True, folder=around.folder, name=around.name, unread_files=around.unread_files)
    entrypoint: list[str] = []
    variables: dict[str, str] = {}
    remaining = iter(words)
    for word in remaining:
        if not word.startswith("-"):
            break  # this is the image
        option, equals, value = word.partition("=")
        if not equals and not _DOCKER_SWITCHES.fullmatch(option):
            value = next(remaining, "")
        if option in ("-e", "--env"):
            variables |= _passed_variable(value, around)
        elif option == "--entrypoint":
            entrypoint = split_words(value)
        else:
            _apply_container_option(option, value, launch, reading)
    else:
        return None
    launch.environment |= variables  # -e overrides --env-file, wherever it stands
    command = [word for word in remaining if word != "--server"]  # that picks the program in the full image
    return unwrap(entrypoint + command, reading, launch) or launch


def _passed_variable(text: str, around: Launch) -> dict[str, str]:
    """Returns what `-e NAME=value` sets. `-e NAME` passes the variable on from the host."""
    name, equals, value = text.partition("=")
    if equals:
        return {name: value}
    if name in around.environment:
        return {name: around.environment[name]}
    if re.search("KEY|TOKEN", name):  # its value does not matter, but the export has to ask for it
        return {name: "from outside"}
    return {}


def _apply_container_option(option: str, value: str, launch: Launch, reading: Reading) -> None:
    if option == "--env-file":
        load_variables(value, launch, reading)
    elif option == "--secret":
        launch.unread_files = [*launch.unread_files, f"the secret {value.split(',')[0]}"]
    elif option in ("-v", "--volume"):
        launch.volumes.append(value)
    elif option == "--mount":
        keys = named_values(value.split(","))
        outside = keys.get("source") or keys.get("src")
        inside = keys.get("target") or keys.get("dst") or keys.get("destination")
        launch.volumes.append(f"{outside}:{inside}")
    elif option in ("-p", "--publish"):
        launch.ports.append(value)
    elif option in ("--network", "--net"):
        launch.shares_network = value == "host"
    elif option == "--cpuset-cpus":
        launch.affinity = value
    elif option in ("-w", "--workdir"):
        launch.inner_folder = value
