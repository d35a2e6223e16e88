"""Finds the starts of llama-server in a shell script or a terminal's text, behind wrappers and containers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tuner.commands.catalogue import is_flag_variable
from tuner.commands.pasted.launch import Launch
from tuner.commands.pasted.lexer import DASHES, Lexer, Reading, shell_of

_PROMPT = re.compile(
    r"^[^\S\n]{0,80}+(?:\([\w .-]{1,40}\) )?(?:"
    r"PS(?: [^>\n]{0,200})?>|[A-Za-z]:\\[^>\n\"]{0,200}(?<! )(?<! 2)>|More\?|(?:\w{0,9}quote)?>>?(?= )"
    r"|\[?[\w.-]{1,64}@[\w.-]{1,64}[^$#%>\n]{0,200}[$#%>](?= )|(?:ba|z)?sh-[\d.]{1,9}[$#]"  # user@host:~$
    r"|(?:[~/][^\s$]{0,200} ?)?[$%\u276f\u279c\u03bb\u00bb](?= )|\u2514\u2500[$#]|!(?=[\w./])"
    r") ?",
    re.MULTILINE,
)
_ROOT_PROMPT = re.compile(r"^# (?=\S*llama-server|docker )", re.MULTILINE)
_PROGRAM = re.compile(
    r"(?:.*[/\\`(])?(?:llama[-_](?:server|cli|bench|batched-bench)[\w.-]*|server|main|llama_cpp\.server)(?:\.exe)?",
    re.I,
)
_WITH_SUBCOMMAND = re.compile(r"(?:.*[/\\`])?llama(?:\.exe)?", re.IGNORECASE)
_TELLTALE = re.compile(rf"\.gguf$|^[-{DASHES}]{{1,2}}(ngl|ncmoe|ub|ctk|hf|(n.)?gpu.layers|ctx.size|(n.)?cpu.moe)(=|$)")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_DECLARING = ("export", "set", "setx", "declare", "local", "readonly", "setenv", "env", "arg")
_ONLY_MENTIONING = ("echo", "printf", "write-host", "pkill", "killall", "taskkill", "pgrep", "grep", "cmake", "title")
_FETCHING = ("wget", "curl", "hf", "huggingface-cli", "ls", "cp", "mv", "rm", "ln", "gguf-tuner", "vllm", "max")
_QUOTED_COMMAND = re.compile(r"(?:llama[-_]server|llama serve)\S*\s+[-\\]")  # as given to sh -c, ssh or tmux
_SPEED_WRAPPERS = ("numactl", "nice", "chrt", "ionice")
_DOCKER_SWITCHES = re.compile(r"-[ditPq]+|--(rm|detach|interactive|tty|init|privileged|read-only|replace|publish-all)")
_DEEPEST = 3


def read_script(text: str, reading: Reading) -> list[Launch]:
    shell = "cmd" if re.search(r"(?m)^[A-Za-z]:\\[^\s>]{0,200}>", text) else shell_of(text)
    text = _PROMPT.sub("", text)
    found = list(_launches(Lexer(text, reading, shell if shell != "bash" else None), reading, Launch([]), 0))
    if not found and _ROOT_PROMPT.search(text):  # it looked like a comment
        return read_script(_ROOT_PROMPT.sub("", text), reading)
    variables = {name: " ".join(values) for name, values in reading.variables.items() if is_flag_variable(name)}
    return found or [Launch([], environment=variables)] * any(name.startswith("LLAMA_ARG_") for name in variables)


def read_words(words: list[str], reading: Reading, around: Launch, depth: int = 0) -> Iterator[Launch]:
    """`around` is what the script or file has settled so far."""
    names = [re.split(r"[/\\]", word)[-1].lower().removesuffix(".exe") for word in words]
    launch = replace(around, environment=dict(around.environment), wrappers=list(around.wrappers))
    for index, (word, name) in enumerate(zip(words, names, strict=True)):
        rest = words[index + 1 :] if index < 200 else []
        if not index and name in (*_ONLY_MENTIONING, *_FETCHING):
            return
        assignment = _ASSIGNMENT.fullmatch(word)
        if _QUOTED_COMMAND.search(word) and depth < _DEEPEST:
            yield from _launches(
                Lexer(assignment[3] if names[0] == "alias" and assignment else word, reading),
                reading,
                launch,
                depth + 1,
            )
            return
        if assignment:
            launch.environment[assignment[1]] = assignment[3]
        elif name in ("docker", "podman", "nerdctl") and "run" in rest[:2]:
            yield from _container(rest[rest.index("run") + 1 :], reading, launch, depth)
            return
        elif _WITH_SUBCOMMAND.fullmatch(word) and rest[:1] in (["serve"], ["server"], ["cli"]):
            yield replace(launch, program=word, words=rest[1:])
            return
        elif _PROGRAM.fullmatch(word) and (re.match(f"[-{DASHES}]", "".join(rest[:1])) or (not rest and "-" in name)):
            yield replace(launch, program=word.lstrip("`("), words=_argument_list(rest, reading))
            return
        elif name == "taskset" and rest:
            launch.affinity = rest[1] if rest[0].startswith("-") and rest[1:] else f"0x{rest[0].removeprefix('0x')}"
        elif name in _SPEED_WRAPPERS:
            launch.wrappers.append(name)
    # The program has a name of its own, is a variable, or was not copied.
    first = next((index for index, word in enumerate(words) if re.match(f"[-{DASHES}]+[A-Za-z]", word)), None)
    if first is not None and (any(map(_TELLTALE.search, words[first:])) or (launch.in_container and not first)):
        yield replace(launch, words=words[first:])


def _launches(lexer: Lexer, reading: Reading, around: Launch, depth: int) -> Iterator[Launch]:
    around = replace(around, environment=dict(around.environment))
    for words in lexer.commands():
        verb = words[0].lower()
        if verb in ("cd", "pushd", "set-location", "workdir") and words[1:]:
            around.folder = words[-1]
        elif assigned := _assignments(words, lexer.shell == "cmd"):
            for name, adds, values in assigned:
                before = reading.variables.get(name.upper(), []) if adds else []
                is_text = len(before) == len(values) == 1 and values[0].startswith(" ")
                reading.variables[name.upper()] = values = [before[0] + values[0]] if is_text else before + values
                if name.isupper():
                    around.environment[name] = " ".join(values)
        else:
            yield from read_words(words, reading, around, depth)


def _assignments(words: Sequence[str], is_cmd: bool) -> list[tuple[str, bool, list[str]]]:
    """For a command that only sets variables: each name, whether it is added to, and its values."""
    declares = words[0].lower() in _DECLARING
    rest = [word for index, word in enumerate(words[declares:]) if index or not re.fullmatch(r"[-/]\w+", word)]
    found = list(map(_ASSIGNMENT.fullmatch, rest))
    if declares and words[0] != "env" and rest[1:] and rest[0].isidentifier():  # fish, csh, setx and Dockerfiles
        return [(rest[0], False, rest[1:])]
    if not found or not (first := found[0]):
        return []
    if is_cmd and declares:
        return [(first[1], False, [" ".join([first[3], *rest[1:]]).strip()])]
    if not first[3] and rest[1:] and not found[1] and not (rest[2:] and _PROGRAM.fullmatch(rest[1])):
        return [(first[1], bool(first[2]), rest[1:])]  # an array, or PowerShell's $name = value
    return [(each[1], bool(each[2]), [each[3]]) for each in found if each] if all(found) else []


def _argument_list(words: list[str], reading: Reading) -> list[str]:
    """Start-Process takes the program's words after -ArgumentList, often in one string."""
    if not words or words[0].lower() != "-argumentlist":
        return words
    own = [word for word in words[1:] if not re.fullmatch(r"-[A-Z][a-z]\w{2,}", word)]
    return next(Lexer(own[0], reading, "cmd").commands(), []) if own and " " in own[0] else own


def _container(words: list[str], reading: Reading, around: Launch, depth: int) -> Iterator[Launch]:
    """Only what follows the image belongs to llama-server, and only -e passes a variable on."""
    launch, remaining = Launch([], in_container=True, folder=around.folder), iter(words)
    for word in remaining:
        if not word.startswith("-"):
            break
        flag, glued, value = word.partition("=")
        value = value if glued or _DOCKER_SWITCHES.fullmatch(flag) else next(remaining, "")
        if flag in ("-e", "--env"):
            name, given, value = value.partition("=")
            if given or name in around.environment or re.search("KEY|TOKEN", name):
                launch.environment[name] = value if given else around.environment.get(name, "from outside")
        elif flag in ("-v", "--volume"):
            launch.volumes.append(value)
        elif flag == "--mount":
            parts = dict(part.partition("=")[::2] for part in value.split(","))
            launch.volumes.append(f"{parts.get('source', parts.get('src'))}:{parts.get('target', parts.get('dst'))}")
        elif flag in ("-p", "--publish"):
            launch.ports.append(value)
        elif flag in ("--network", "--net"):
            launch.shares_network = value == "host"
        elif flag == "--cpuset-cpus":
            launch.affinity = value
    else:
        return
    inside = [word for word in remaining if word != "--server"]  # which picks the program in the full image
    yield from (list(read_words(inside, reading, launch, depth + 1)) if depth < _DEEPEST else []) or [launch]
