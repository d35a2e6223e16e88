"""Follows a script to the starts of llama-server, taking only the branches that the script would take.

Nothing is run. Where a condition cannot be known, each branch is followed. A variable on which they disagree is left
undecided, and so are launches that exclude each other. That matters only if it reaches the command.
"""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

from tuner.llamacpp.flags import is_flag_variable
from tuner.llamacpp.pasted import powershell
from tuner.llamacpp.pasted.assignments import (
    assign_in_cmd,
    assign_in_powershell,
    assign_parameters,
    assign_words,
    change_unread,
)
from tuner.llamacpp.pasted.conditions import bash_condition, cmd_condition, matches
from tuner.llamacpp.pasted.expansions import bash_words, expanded
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.pasted.lexer import Lexer, escape_in, shell_of
from tuner.llamacpp.pasted.options import sets_something
from tuner.llamacpp.pasted.reading import FOLDER, Array, Reading, Scope, any_holds, gives_default, joined, negated
from tuner.llamacpp.pasted.syntax import Block, Chain, Choice, Command, Function, Node, Pattern, parse
from tuner.llamacpp.pasted.wrappers import Inner, unwrap
from tuner.llamacpp.shells import Shell

_PROMPT = re.compile(
    r"^[^\S\n]{0,80}+(?:\([\w .-]{1,40}\) )?(?:"
    r"PS(?: [^>\n]{0,200})?>|[A-Za-z]:\\(?:(?! -)[^>\n\"]){0,200}(?<! )(?<! 2)>|More\?|\w{0,9}quote>(?= )"
    r"|\[?[\w.-]{1,64}@[\w.-]{1,64}[^$#%>\n]{0,200}[$#%>](?= )|(?:ba|z)?sh-[\d.]{1,9}[$#]"  # user@host:~$
    r"|(?:[~/][^\s$]{0,200} ?)?[$%\u276f\u279c\u03bb\u00bb](?= )|\u2514\u2500[$#]|!(?=[\w./])(?!\w+!)"
    r") ?",
    re.MULTILINE,
)
_ROOT_PROMPT = re.compile(r"^# (?=\S*llama-server|docker )", re.MULTILINE)
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-? ?["'\\]?(\w+)["']?(.*)\n((?:.*\n){0,500}?)[ \t]*\1$""", re.MULTILINE)
_HERE_STRING = re.compile(r"""@(["'])[ \t]*\n((?s:.{0,20000}?))\n\1@""")
_CHANGING_FOLDER = ("cd", "chdir", "pushd", "set-location", "push-location", "workdir")
_SUCCEEDING = ("true", ":", "echo", "printf", "mkdir", "sleep", "ulimit", "clear", "cls", "chcp", "title")
# These prepare a compiler, a driver or Python, and hold neither keys nor flags.
_TOOLCHAIN = re.compile(
    r"(?i)(activate|conda|setvars|oneapi-vars|vcvars\w*|setup-env|os-release|cargo/env)(\.\w+)?$"
    r"|\b(conda|mamba|brew|pyenv) "
)
# These set variables whose names are not in the script, nearly always from a file.
_SETS_ANY_VARIABLE = re.compile(
    r"""^[^#\n]*(?:\b(?:export|env) +"?[$`]|\bset +"?%%\w|(?:Set|New)-Item.*env:|SetEnvironmentVariable *\()""",
    re.IGNORECASE | re.MULTILINE,
)
_DEEPEST = 12
_HOLDS_FLAGS = re.compile(r"(^|\s)--?[A-Za-z]")


def read_script(text: str, reading: Reading) -> list[Launch]:
    at_cmd_prompt = re.search(r"(?m)^[A-Za-z]:\\[^\s>]{0,200}>", text)
    shell = "cmd" if at_cmd_prompt else shell_of(text)
    text = _PROMPT.sub("", text)
    shell = shell_of(text) if shell == "bash" else shell
    found = _follow(text, shell, reading, Launch([]), 0)
    if not found and _ROOT_PROMPT.search(text):  # it looked like a comment
        return read_script(_ROOT_PROMPT.sub("", text), reading)
    variables = {name: reading.scope.text(name) for name in reading.scope.variables if is_flag_variable(name)}
    if not found and any(name.startswith("LLAMA_ARG_") for name in variables):
        return [Launch([], environment=variables)]
    return found


def read_words(words: list[str], reading: Reading, around: Launch, depth: int = 0) -> list[Launch]:
    """The launches in one command. `around` is what the script or file has settled so far."""
    found = unwrap(words, reading, around)
    if not isinstance(found, Inner):
        return [found] if found else []
    if depth >= _DEEPEST:
        return []
    outer, environment = reading.scope, found.around.environment
    reading.scope = Scope({name: [value] for name, value in environment.items()}, set(environment))
    reading.scope.variables["@"] = Array(found.arguments)
    if not found.around.in_container and FOLDER in outer.variables:
        reading.scope.variables[FOLDER] = outer.variables[FOLDER]
    launches = _follow(found.script, found.shell or shell_of(found.script), reading, found.around, depth + 1)
    reading.scope = outer
    return launches


def _follow(text: str, shell: Shell, reading: Reading, around: Launch, depth: int) -> list[Launch]:
    start = reading.scope
    if _SETS_ANY_VARIABLE.search(text):
        start.unread_files += ("the script's file of variables",)
    script = _Script(text, shell, reading, around, depth)
    script.follow(start.copy())
    if not script.launches:  # it needs an argument, such as `start`, or it only defines a function
        script.search(start.copy())
    return script.launches


class _Script:
    def __init__(self, text: str, shell: Shell, reading: Reading, around: Launch, depth: int) -> None:
        self._shell, self._reading, self._around, self._depth = shell, reading, around, depth
        self._escape = escape_in(text, shell)
        self._documents = [found[3] for found in _HERE_DOCUMENT.finditer(text)] if shell == "bash" else []
        self._nodes = self._parse(text)
        self._functions: dict[str, Node] = {}
        self._is_searching = False
        self._status: bool | None = True  # whether the last command succeeded
        self._jumps: list[tuple[str, Scope]] = []  # the paths that wait at a goto
        self._returns: list[Scope] = []  # the paths that have left the current function
        self.launches: list[Launch] = []
        self._deciders: list[str] = []  # of each launch

    def _parse(self, text: str) -> list[Node]:
        if self._shell == "bash":
            text = _HERE_DOCUMENT.sub(r"\2", text)
        elif self._shell == "powershell":
            text = _HERE_STRING.sub(_as_plain_string, text)
        self._reading.spend(len(text))
        return parse(text, self._shell)

    def follow(self, scope: Scope) -> Scope:
        ends = self._paths(0, scope)
        self._reading.scope = ends[0] if ends else self._reading.scope
        return self._reading.scope

    def search(self, scope: Scope) -> None:
        """Looks where the script does not go by itself."""
        self._is_searching = True
        end = self.follow(scope)
        if not self.launches:
            for body in list(self._functions.values()):
                self._run(body, replace(end.copy(), started=frozenset(range(len(self.launches)))))
        if not self.launches:
            for document in self._documents:
                self._run(Block("", self._parse(document)), end.copy())
        self._reading.scope = end

    def _paths(self, start: int, scope: Scope) -> list[Scope]:
        """Follows the script from that statement, along every goto. Returns how the paths end."""
        labels = {node.text: index for index, node in enumerate(self._nodes) if _is_label(node)}
        outer = self._jumps, self._returns
        self._jumps, self._returns = [], []
        waiting = [(start, scope)]
        seen: list[tuple[int, dict[str, list[str]]]] = []
        ends = []
        while waiting:
            start, scope = waiting.pop(0)
            self._reading.spend(10 * len(seen))
            if (start, scope.variables) in seen or sum(index == start for index, _ in seen) > 20:
                continue  # a loop
            seen.append((start, dict(scope.variables)))
            end = self._run(Block("", self._nodes[start:]), scope)
            if end:
                ends.append(end)
            waiting += [(labels[label], jumper) for label, jumper in self._jumps if label in labels]
            self._jumps.clear()
        ends += self._returns
        self._jumps, self._returns = outer
        return ends

    def _run(self, node: Node, scope: Scope) -> Scope | None:
        """The scope afterwards, or None if the path does not go on from here."""
        self._reading.scope = scope
        self._reading.spend(10)
        match node:
            case Choice():
                return self._choice(node, scope)
            case Chain():
                return self._chain(node, scope)
            case Block():
                return self._block(node, scope)
            case Command():
                return self._command(node, scope)
            case Function():
                self._functions[node.name] = node.body
            case Pattern():
                subject, *patterns = (
                    "".join(bash_words(each, self._reading)) for each in (node.subject, *node.patterns)
                )
                self._status = any_holds([matches(subject, pattern, self._reading) for pattern in patterns])
        return scope

    def _block(self, block: Block, scope: Scope) -> Scope | None:
        inner: Scope | None = scope.copy() if block.kind == "subshell" else scope
        self._status = True
        for node in block.body:
            if inner:
                inner = self._run(node, inner)
        if block.kind == "negation":
            self._status = negated(self._status)
        elif block.kind == "pipeline":
            self._status = None
        elif block.kind == "subshell":
            return replace(scope, started=inner.started if inner else frozenset(range(len(self.launches))))
        return inner

    def _test(self, condition: Node, statement: Node, scope: Scope) -> Scope | None:
        self._reading.spend(len(statement.text) // 10)
        self._reading.unset_is_default = gives_default(condition.text, statement.text)
        after = self._run(condition, scope)
        self._reading.unset_is_default = False
        return after

    def _choice(self, choice: Choice, scope: Scope) -> Scope | None:
        possible: list[Node] = []
        others: list[Node] = []
        decider, is_settled = "", False
        for condition, body in choice.arms:
            holds: bool | None = False
            if not is_settled:
                scope = self._test(condition, choice, scope) or scope
                holds = self._status
            (others if holds is False else possible).append(body)
            if holds is None and not decider:
                decider = condition.text
            is_settled = is_settled or bool(holds)
        (others if is_settled else possible).append(choice.otherwise)
        after = self._either(possible, others, decider or "".join(arm[0].text for arm in choice.arms[:1]), scope)
        if len(possible) > 1:
            self._status = None
        return after

    def _chain(self, chain: Chain, scope: Scope) -> Scope | None:
        after = self._test(chain.first, chain, scope)
        first, nothing = self._status, Block("", [])
        if not after:
            return None
        if first is None:
            # `nothing` comes first, so that the status afterwards is that of the second command.
            after = self._either([nothing, chain.second], [], chain.first.text, after)
            self._status = None if self._status == chain.goes_on_if or not after else self._status
        elif first == chain.goes_on_if:
            after = self._either([chain.second], [nothing], chain.first.text, after)
        else:
            after = self._either([nothing], [chain.second], chain.first.text, after)
            self._status = first
        return after

    def _either(self, possible: list[Node], others: list[Node], decider: str, scope: Scope) -> Scope | None:
        """One of the `possible` branches is taken. If they only complain and exit, the script is meant to be
        started so that one of the `others` is."""
        progress = len(self.launches), len(self._jumps), len(self._returns)
        ends = self._branches(possible, scope, decider if len(possible) > 1 else scope.decider)
        status = self._status
        is_dead_end = not ends and progress == (len(self.launches), len(self._jumps), len(self._returns))
        if is_dead_end or self._is_searching:
            other_ends = self._branches(others, scope, decider)
            ends, self._status = ends or other_ends, status if ends else None
        return self._merged(ends, decider)

    def _branches(self, branches: list[Node], scope: Scope, decider: str) -> list[Scope]:
        self._reading.spend(len(branches) * len(scope.variables) // 10)
        ends = (self._run(branch, replace(scope.copy(), decider=decider)) for branch in branches)
        return [end for end in ends if end]

    def _merged(self, scopes: Sequence[Scope], decider: str) -> Scope | None:
        if not scopes:
            return None
        merged = scopes[0].copy()
        for scope in scopes[1:]:
            merged.exported |= scope.exported
            merged.started |= scope.started
            merged.unread_files = tuple(dict.fromkeys(merged.unread_files + scope.unread_files))
        for name in dict.fromkeys(name for scope in scopes[1:] for name in (*merged.variables, *scope.variables)):
            values = [scope.variables.get(name, []) for scope in scopes]
            if any(value != values[0] for value in values):
                merged.variables[name] = self._undecided(name, values, decider)
        self._reading.scope = merged
        return merged

    def _undecided(self, name: str, values: list[list[str]], decider: str) -> list[str]:
        """The flags that all branches agree on stay, so that the rest of the command can still be explained."""
        marker = self._reading.as_undecided(name, decider)
        if any(isinstance(value, Array) for value in values):
            return Array([*_shared_start(values), marker])
        shared = " ".join(_shared_start([" ".join(value).split(" ") for value in values]))
        return [f"{shared} {marker}" if _HOLDS_FLAGS.search(shared) else marker]

    def _command(self, command: Command, scope: Scope) -> Scope | None:
        text, reading = command.text, self._reading
        reading.spend(len(text))
        self._status = True
        if change_unread(text, reading, self._shell):
            self._status = None
        elif command.kind == "test" and self._shell == "powershell":
            self._status = powershell.truth(powershell.evaluate(text, reading), reading)
        elif command.kind == "test":
            self._status = bash_condition(text, reading) if self._shell == "bash" else cmd_condition(text, reading)
        elif command.kind == "loop":
            self._status = self._loop(text, scope)
        elif command.kind == "parameters":
            assign_parameters(text, scope.variables.get("@", []), reading)
        elif command.kind == "assignment":
            if rest := assign_in_powershell(text, reading).strip().removeprefix("&"):
                return self._words(rest, scope)
        elif command.kind == "words" and not (self._shell == "cmd" and assign_in_cmd(text, reading)):
            return self._words(text, scope)
        return scope

    def _loop(self, header: str, scope: Scope) -> bool | None:
        """Sets the loop's variable, and says whether there is a round."""
        items: list[str] | None = None
        name = "".join(re.findall(r"%(\w)\s+in" if self._shell == "cmd" else r"\s\$?(\w+)", header, re.I)[:1])
        if self._shell == "bash" and re.match(r"for \w+( in\b|\s*$)", header):
            items = list(filter(None, bash_words(header if " in" in header else f"{header} in $@", self._reading)[3:]))
        elif self._shell == "cmd" and (listed := re.fullmatch(r'for\s+%+\w\s+in\s*\(("[^"]*"|\S*)\)', header, re.I)):
            items = [item for item in [expanded(listed[1], self._reading, "cmd").strip('"')] if item]
        key = {"bash": name, "powershell": name.upper(), "cmd": f"%%{name}"}[self._shell]
        if items is not None and len(items) < 2 and "*" not in "".join(items):
            scope.variables[key] = list(items)
            return bool(items) if self._reading.is_known("".join(items)) else None
        scope.variables[key] = [self._reading.as_undecided(name, header)]
        return None

    def _words(self, text: str, scope: Scope) -> Scope | None:
        words = Lexer(text, self._reading, self._shell, self._escape).words()
        if not words or assign_words(words, text, self._reading, self._shell):
            if "$(" in text and not self._reading.is_known(" ".join(words)):
                self._status = None  # that of the command in the brackets
            return scope
        verb, rest = words[0].lower(), words[1:]
        function = self._functions.get(words[0] if self._shell == "bash" else verb)
        if function and self._depth < _DEEPEST:
            return self._call(function, rest, scope)
        if self._shell == "cmd" and re.match(r"(goto|call) ?:|goto ", " ".join(words[:2]), re.IGNORECASE):
            return self._jump(" ".join(words), scope)
        if verb == "return" or (verb == "exit" and self._depth and rest[:1] in (["/b"], ["/B"])):
            self._returns.append(scope)
            return None
        if verb in ("exit", "throw"):
            return None
        if verb in _CHANGING_FOLDER and rest:
            scope.variables[FOLDER] = [joined(scope.text(FOLDER), rest[-1])]
        elif verb in ("source", ".", "call") and rest and not {"-m", "--model", "-hf"} & set(rest):
            return self._source(rest[0], scope)
        elif verb == "eval" and rest[:1] and rest[0] in self._reading.unknown:
            if not _TOOLCHAIN.search(text):
                scope.unread_files += ("what eval is given",)
        elif verb in ("eval", "invoke-expression", "iex") and self._depth < _DEEPEST:
            return self._call(Block("", self._parse(" ".join(rest))), scope.variables.get("@", []), scope)
        elif verb == "shift" and "@" in scope.variables:
            scope.variables["@"] = Array(scope.variables["@"][2 if rest == ["2"] else 1 :])
        elif verb == "set" and rest[:1] == ["--"]:
            scope.variables["@"] = Array(rest[1:])
        elif verb == "setlocal" and "enabledelayedexpansion" in text.lower():
            scope.variables["!"] = []
        elif verb in ("false", "getopts"):  # there are no arguments for getopts to find
            self._status = False
        elif verb not in _SUCCEEDING:
            return self._start(words, scope)
        return scope

    def _call(self, body: Node, arguments: list[str], scope: Scope) -> Scope | None:
        before, outer_returns, self._returns = dict(scope.variables), self._returns, []
        scope.variables["@"] = Array(arguments)
        self._depth += 1
        end = self._run(body, scope)
        self._depth -= 1
        ends, self._returns = [*self._returns, *([end] if end else [])], outer_returns
        # In PowerShell, a function's variables are its own unless it says otherwise.
        local = ["@", *re.findall(r"\blocal +(?:-\w +)?(\w+)", body.text)]
        for end in ends:
            if self._shell == "powershell":
                shared = [name.upper() for name in re.findall(r"(?i)\$(?:script|global):(\w+)", body.text)]
                local = [name for name in end.variables if name not in shared and not name.startswith("ENV:")]
            for name in local:
                end.variables.pop(name, None)
            end.variables |= {name: before[name] for name in local if name in before}
        self._status = None
        return self._merged(ends, ends[0].decider if ends else "")

    def _jump(self, command: str, scope: Scope) -> Scope | None:
        verb, label, *arguments = [*re.split(r"[\s:]+", command, maxsplit=2), ""]
        label = label.lower()
        if verb.lower() == "goto":
            if label == "eof":
                if self._depth:
                    self._returns.append(scope)
            elif self._reading.is_known(command):
                self._jumps.append((label, scope))
            else:
                labels = [node.text for node in self._nodes if _is_label(node)]
                self._jumps += [(each, replace(scope.copy(), decider=command)) for each in labels]
            return None
        start = next((index for index, node in enumerate(self._nodes) if _is_label(node) and node.text == label), None)
        if start is None or self._depth >= _DEEPEST:
            return scope
        scope.variables["@"] = Array(arguments[0].split())
        self._depth += 1
        ends = self._paths(start, scope)
        self._depth -= 1
        for end in ends:
            end.variables.pop("@", None)
        self._status = None
        return self._merged(ends, ends[0].decider if ends else "")

    def _source(self, path: str, scope: Scope) -> Scope | None:
        if _TOOLCHAIN.search(path):
            return scope
        text = self._reading.load(path) if self._depth < _DEEPEST else None
        if text is None:
            scope.unread_files += (path,)
            return scope
        before = scope.copy()
        self._reading.scope = self._call(Block("", self._parse(text)), [], scope) or scope
        self._reading.hide_secrets(before)
        self._status = True
        return self._reading.scope

    def _start(self, words: list[str], scope: Scope) -> Scope | None:
        around = replace(
            self._around,
            environment=scope.environment(),
            unread_files=[*self._around.unread_files, *scope.unread_files],
        )
        if around.in_container:
            around.inner_folder = joined(around.inner_folder, scope.text(FOLDER) or ".")
        else:
            around.folder = scope.text(FOLDER) or around.folder
        launches = [each for each in read_words(words, self._reading, around, self._depth) if sets_something(each)]
        self._reading.scope = scope
        for launch in launches:
            if launch in self.launches:  # reached along another path
                scope.started |= {self.launches.index(launch)}
                continue
            for number, rival in enumerate(self.launches):
                if number not in scope.started and rival.is_server and launch.is_server and rival.differs_from(launch):
                    launch.decider = rival.decider = self._deciders[number] or scope.decider
            self._reading.spend(10 * len(self.launches))
            scope.started |= {len(self.launches)}
            self.launches.append(launch)
            self._deciders.append(scope.decider)
        self._status = True if launches else None
        return None if words[0] == "exec" and words[1:] else scope


def _shared_start(lists: list[list[str]]) -> list[str]:
    columns = zip(*lists, strict=False)
    return [column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, columns)]


def _is_label(node: Node) -> bool:
    return isinstance(node, Command) and node.kind == "label"


def _as_plain_string(found: re.Match[str]) -> str:
    quote = found[1]
    return quote + found[2].replace(quote, "''" if quote == "'" else '`"') + quote
