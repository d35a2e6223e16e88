"""Follows a script to the starts of llama-server, taking only the branches that the script would take.

Nothing is run. Where a condition cannot be known, each branch is followed. A variable on which they disagree is left
undecided, and so are launches that exclude each other. That matters only if it reaches the command.
"""

import re
from dataclasses import replace

from tuner.llamacpp.flags import is_flag_variable
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.pasted.options import sets_something
from tuner.llamacpp.pasted.paths import joined
from tuner.llamacpp.pasted.reading import ARGUMENTS, FOLDER, Array, Reading, Scope, gives_default
from tuner.llamacpp.pasted.shell import assignments, bash, cmd, powershell
from tuner.llamacpp.pasted.shell.arithmetic import any_holds, negated
from tuner.llamacpp.pasted.shell.lexer import Lexer, escape_in, shell_of
from tuner.llamacpp.pasted.shell.syntax import (
    Block,
    Chain,
    Choice,
    Command,
    Function,
    Node,
    Pattern,
    here_documents,
    parse_script,
    without_here_texts,
)
from tuner.llamacpp.pasted.wrappers import InnerScript, unwrap
from tuner.llamacpp.shells import Shell

_PROMPT = re.compile(
    r"^[^\S\n]{0,80}+(?:\([\w .-]{1,40}\) )?(?:"  # perhaps after (venv)
    r"PS(?: [^>\n]{0,200})?>"  # PS C:\>
    r"|[A-Za-z]:\\(?:(?! -)[^>\n\"]){0,200}(?<! )(?<! 2)>"  # C:\models>
    r"|More\?|\w{0,9}quote>(?= )"  # cmd and zsh, waiting for the rest of a command
    r"|\[?[\w.-]{1,64}@[\w.-]{1,64}[^$#%>\n]{0,200}[$#%>](?= )"  # user@host:~$
    r"|(?:ba|z)?sh-[\d.]{1,9}[$#]"  # bash-5.2$
    r"|(?:[~/][^\s$]{0,200} ?)?[$%\u276f\u279c\u03bb\u00bb](?= )|\u2514\u2500[$#]"  # a sign, perhaps after a folder
    r"|!(?=[\w./])(?!\w+!)"  # a cell of a notebook
    r") ?",
    re.MULTILINE,
)
_CMD_PROMPT = re.compile(r"^[A-Za-z]:\\[^\s>]{0,200}>", re.MULTILINE)
_ROOT_PROMPT = re.compile(r"^# (?=\S*llama-server|docker )", re.MULTILINE)
_CHANGING_FOLDER = ("cd", "chdir", "pushd", "set-location", "push-location", "workdir")
_ALWAYS_SUCCEEDING = ("true", ":", "echo", "printf", "mkdir", "sleep", "ulimit", "clear", "cls", "chcp", "title")
_MODEL_FLAGS = frozenset({"-m", "--model", "-hf"})
# These prepare a compiler, a driver or Python, and hold neither keys nor flags.
_TOOLCHAIN = re.compile(
    r"(activate|conda|setvars|oneapi-vars|vcvars\w*|setup-env|os-release|cargo/env)(\.\w+)?$"
    r"|\b(conda|mamba|brew|pyenv) ",
    re.IGNORECASE,
)
# These set variables whose names are not in the script, nearly always from a file.
_SETS_ANY_VARIABLE = re.compile(
    r"""^[^#\n]*(?:\b(?:export|env) +"?[$`]|\bset +"?%%\w|(?:Set|New)-Item.*env:|SetEnvironmentVariable *\()""",
    re.IGNORECASE | re.MULTILINE,
)
_CMD_LOOP_OVER_ONE_ITEM = re.compile(r'for\s+%+\w\s+in\s*\(("[^"]*"|\S*)\)', re.IGNORECASE)
_DEEPEST_CALL = 12
_MOST_VISITS_OF_A_LABEL = 20
# These count as much towards the limit of a Reading as so many characters do.
_EFFORT_OF_A_STEP = 10
_EFFORT_OF_A_COMMAND = 50


def read_script(text: str, reading: Reading) -> list[Launch]:
    """Returns the launches in a script, or in commands that were copied from a terminal with their prompts."""
    shell = "cmd" if _CMD_PROMPT.search(text) else shell_of(text)
    text = _PROMPT.sub("", text)
    if shell == "bash":  # a prompt may have hidden the sign of another shell
        shell = shell_of(text)
    launches = _follow(text, shell, reading, Launch([]), depth=0)
    if launches:
        return launches
    if _ROOT_PROMPT.search(text):  # it looked like a comment
        return read_script(_ROOT_PROMPT.sub("", text), reading)
    # The text may be a file of variables, with no command.
    variables = {name: reading.scope.text(name) for name in reading.scope.variables if is_flag_variable(name)}
    if any(name.startswith("LLAMA_ARG_") for name in variables):
        return [Launch([], environment=variables)]
    return []


def read_words(words: list[str], reading: Reading, around: Launch, depth: int = 0) -> list[Launch]:
    """Returns the launches in one command. `around` is what the script or file has settled so far."""
    found = unwrap(words, reading, around)
    if found is None:
        return []
    if isinstance(found, Launch):
        return [found]
    if depth >= _DEEPEST_CALL:
        return []
    return _follow_inner(found, reading, depth + 1)


def _follow_inner(inner: InnerScript, reading: Reading, depth: int) -> list[Launch]:
    """Follows a script that another shell is given. That shell sees only the exported variables."""
    outer_scope = reading.scope
    environment = inner.around.environment
    scope = Scope({name: [value] for name, value in environment.items()}, exported=set(environment))
    scope.variables[ARGUMENTS] = Array(inner.arguments)
    if not inner.around.in_container and FOLDER in outer_scope.variables:
        scope.variables[FOLDER] = outer_scope.variables[FOLDER]
    reading.scope = scope
    launches = _follow(inner.text, inner.shell or shell_of(inner.text), reading, inner.around, depth)
    reading.scope = outer_scope
    return launches


def _follow(text: str, shell: Shell, reading: Reading, around: Launch, depth: int) -> list[Launch]:
    start = reading.scope
    if _SETS_ANY_VARIABLE.search(text):
        start.unread_files += ("the script's file of variables",)
    script = _Script(text, shell, reading, around, depth)
    script.follow(start.copy())
    if not script.launches:  # it needs an argument, such as `start`, or it only defines a function
        script.search_everywhere(start.copy())
    return script.launches


class _Script:
    """Walks through a script, and collects its launches.

    Most methods take the scope before a statement and return the scope after it, or None if the path ends there.
    """

    def __init__(self, text: str, shell: Shell, reading: Reading, around: Launch, depth: int) -> None:
        self.launches: list[Launch] = []
        self._shell = shell
        self._reading = reading
        self._around = around
        self._depth = depth
        self._escape = escape_in(text, shell)
        self._here_documents = here_documents(text) if shell == "bash" else []
        self._statements = self._parse(text)
        self._labels = [
            (node.text, index)
            for index, node in enumerate(self._statements)
            if isinstance(node, Command) and node.kind == "label"
        ]
        self._functions: dict[str, Node] = {}
        self._takes_every_branch = False
        self._succeeded: bool | None = True  # whether the last command did; None if that cannot be known
        self._jumps: list[tuple[str, Scope]] = []  # the paths that wait at a goto, each with its label
        self._returns: list[Scope] = []  # the paths that have left the current function
        self._open_conditions: list[str] = []  # of the path to each launch

    def follow(self, scope: Scope) -> Scope:
        """Follows the script from its start, and returns the scope at its end."""
        ends = self._follow_jumps(0, scope)
        if ends:
            self._reading.scope = ends[0]
        return self._reading.scope

    def search_everywhere(self, scope: Scope) -> None:
        """Looks where the script does not go by itself: other branches, then functions, then here-documents."""
        self._takes_every_branch = True
        end = self.follow(scope)
        if not self.launches:
            for body in list(self._functions.values()):
                self._run(body, replace(end.copy(), started=self._all_launches()))
        if not self.launches:
            for document in self._here_documents:
                self._run(Block("", self._parse(document)), end.copy())
        self._reading.scope = end

    def _parse(self, text: str) -> list[Node]:
        text = without_here_texts(text, self._shell)
        self._reading.spend(len(text))
        return parse_script(text, self._shell)

    def _all_launches(self) -> frozenset[int]:
        return frozenset(range(len(self.launches)))

    def _follow_jumps(self, start: int, scope: Scope) -> list[Scope]:
        """Follows the script from that statement, along every goto. Returns the scope at the end of each path."""
        index_of_label = dict(self._labels)
        outer_jumps, outer_returns = self._jumps, self._returns
        self._jumps, self._returns = [], []
        waiting = [(start, scope)]
        visits: list[tuple[int, dict[str, list[str]]]] = []
        ends = []
        while waiting:
            start, scope = waiting.pop(0)
            self._reading.spend(_EFFORT_OF_A_STEP * len(visits))
            visits_here = [variables for index, variables in visits if index == start]
            if scope.variables in visits_here or len(visits_here) > _MOST_VISITS_OF_A_LABEL:
                continue  # the script loops
            visits.append((start, dict(scope.variables)))
            if end := self._run(Block("", self._statements[start:]), scope):
                ends.append(end)
            for label, scope_at_jump in self._jumps:
                if label in index_of_label:
                    waiting.append((index_of_label[label], scope_at_jump))
            self._jumps.clear()
        ends += self._returns
        self._jumps, self._returns = outer_jumps, outer_returns
        return ends

    def _run(self, node: Node, scope: Scope) -> Scope | None:
        self._reading.scope = scope
        self._reading.spend(_EFFORT_OF_A_STEP)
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
                subject = "".join(bash.words(node.subject, self._reading))
                patterns = ["".join(bash.words(pattern, self._reading)) for pattern in node.patterns]
                self._succeeded = any_holds([bash.matches(subject, pattern, self._reading) for pattern in patterns])
        return scope

    def _block(self, block: Block, scope: Scope) -> Scope | None:
        inner: Scope | None = scope.copy() if block.kind == "subshell" else scope
        self._succeeded = True
        for node in block.body:
            if inner is None:
                break
            inner = self._run(node, inner)
        if block.kind == "negation":
            self._succeeded = negated(self._succeeded)
        elif block.kind == "pipeline":
            self._succeeded = None
        elif block.kind == "subshell":  # its variables are gone, and its `exit` does not end the script
            return replace(scope, started=inner.started if inner else self._all_launches())
        return inner

    def _test(self, condition: Node, statement: Node, scope: Scope) -> Scope | None:
        """Runs the condition of a statement. Whether it holds is then in `_succeeded`."""
        self._reading.spend(len(statement.text) // _EFFORT_OF_A_STEP)
        self._reading.unset_is_default = gives_default(condition.text, statement.text)
        after = self._run(condition, scope)
        self._reading.unset_is_default = False
        return after

    def _choice(self, choice: Choice, scope: Scope) -> Scope | None:
        possible: list[Node] = []
        ruled_out: list[Node] = []
        open_condition = ""
        is_settled = False
        for condition, body in choice.arms:
            if is_settled:
                ruled_out.append(body)
                continue
            scope = self._test(condition, choice, scope) or scope
            if self._succeeded is False:
                ruled_out.append(body)
                continue
            possible.append(body)
            if self._succeeded:
                is_settled = True
            elif not open_condition:
                open_condition = condition.text
        if is_settled:
            ruled_out.append(choice.otherwise)
        else:
            possible.append(choice.otherwise)
        if not open_condition and choice.arms:
            first_condition, _ = choice.arms[0]
            open_condition = first_condition.text
        after = self._one_of(possible, ruled_out, open_condition, scope)
        if len(possible) > 1:
            self._succeeded = None
        return after

    def _chain(self, chain: Chain, scope: Scope) -> Scope | None:
        after = self._test(chain.first, chain, scope)
        if after is None:
            return None
        first_succeeded = self._succeeded
        nothing = Block("", [])
        if first_succeeded is None:
            # `nothing` comes first, so that `_succeeded` is then that of the second command.
            after = self._one_of([nothing, chain.second], [], chain.first.text, after)
            if after is None or self._succeeded == chain.goes_on_if:
                self._succeeded = None
        elif first_succeeded == chain.goes_on_if:
            after = self._one_of([chain.second], [nothing], chain.first.text, after)
        else:
            after = self._one_of([nothing], [chain.second], chain.first.text, after)
            self._succeeded = first_succeeded
        return after

    def _one_of(self, possible: list[Node], ruled_out: list[Node], condition: str, scope: Scope) -> Scope | None:
        """Follows each possible branch, and merges their ends.

        If they only complain and exit, the script is meant to be started so that one of the others is taken.
        """
        progress_before = self._progress()
        ends = self._branches(possible, scope, condition if len(possible) > 1 else scope.open_condition)
        is_dead_end = not ends and self._progress() == progress_before
        if is_dead_end or self._takes_every_branch:
            succeeded = self._succeeded if ends else None
            other_ends = self._branches(ruled_out, scope, condition)
            ends = ends or other_ends
            self._succeeded = succeeded
        return self._reading.merge(ends, condition)

    def _progress(self) -> tuple[int, int, int]:
        return len(self.launches), len(self._jumps), len(self._returns)

    def _branches(self, branches: list[Node], scope: Scope, open_condition: str) -> list[Scope]:
        """Follows each branch with a copy of the scope, and returns the scopes of those that go on."""
        self._reading.spend(len(branches) * len(scope.variables) // _EFFORT_OF_A_STEP)
        ends = [self._run(branch, replace(scope.copy(), open_condition=open_condition)) for branch in branches]
        return [end for end in ends if end]

    def _command(self, command: Command, scope: Scope) -> Scope | None:
        text = command.text
        reading = self._reading
        reading.spend(_EFFORT_OF_A_COMMAND + len(text))
        self._succeeded = True
        if assignments.mark_unfollowed_change(text, reading, self._shell):
            self._succeeded = None
        elif command.kind == "test":
            self._succeeded = self._condition_holds(text)
        elif command.kind == "loop":
            self._succeeded = self._enter_loop(text, scope)
        elif command.kind == "parameters":
            assignments.assign_parameters(text, scope.arguments(), reading)
        elif command.kind == "assignment":
            assigned_command = assignments.assign_in_powershell(text, reading).strip().removeprefix("&")
            if assigned_command:
                return self._plain_command(assigned_command, scope)
        elif command.kind == "words":
            is_cmd_assignment = self._shell == "cmd" and assignments.assign_in_cmd(text, reading)
            if not is_cmd_assignment:
                return self._plain_command(text, scope)
        return scope

    def _condition_holds(self, text: str) -> bool | None:
        if self._shell == "powershell":
            return powershell.condition_holds(text, self._reading)
        if self._shell == "cmd":
            return cmd.condition_holds(text, self._reading)
        return bash.condition_holds(text, self._reading)

    def _enter_loop(self, header: str, scope: Scope) -> bool | None:
        """Sets the loop's variable, and returns whether there is a round. With several, the variable is undecided."""
        found = re.search(r"%(\w)\s+in" if self._shell == "cmd" else r"\s\$?(\w+)", header, re.IGNORECASE)
        name = found[1] if found else ""
        key = f"%%{name}" if self._shell == "cmd" else assignments.variable_key(name, self._shell)
        items = self._loop_items(header)
        if items is None or len(items) > 1 or "*" in "".join(items):
            scope.variables[key] = [self._reading.as_undecided(name, header)]
            return None
        scope.variables[key] = items
        return bool(items) if self._reading.is_known("".join(items)) else None

    def _loop_items(self, header: str) -> list[str] | None:
        """Returns what the loop goes through, or None if that is not understood."""
        if self._shell == "bash" and re.match(r"for \w+( in\b|\s*$)", header):
            if " in" not in header:
                header += " in $@"
            items = bash.words(header, self._reading)[3:]  # those after `for NAME in`
            return [item for item in items if item]
        if self._shell == "cmd" and (loop := _CMD_LOOP_OVER_ONE_ITEM.fullmatch(header)):
            item = cmd.expanded(loop[1], self._reading).strip('"')
            return [item] if item else []
        return None

    def _plain_command(self, text: str, scope: Scope) -> Scope | None:
        """Follows a command that sets variables, changes the flow of the script, or starts a program."""
        words = Lexer(text, self._reading, self._shell, self._escape).words()
        if not words or assignments.assign_words(words, text, self._reading, self._shell):
            if "$(" in text and not self._reading.is_known(" ".join(words)):
                self._succeeded = None  # it succeeds if the command in the brackets does
            return scope
        name = words[0].lower()
        arguments = words[1:]
        may_call = self._depth < _DEEPEST_CALL

        function = self._functions.get(words[0] if self._shell == "bash" else name)
        if function and may_call:
            return self._call(function, arguments, scope)
        if self._shell == "cmd" and re.match(r"(goto|call) ?:|goto ", " ".join(words[:2]), re.IGNORECASE):
            return self._go_to_label(" ".join(words), scope)
        leaves_cmd_subroutine = name == "exit" and self._depth > 0 and arguments[:1] in (["/b"], ["/B"])
        if name == "return" or leaves_cmd_subroutine:
            self._returns.append(scope)
            return None
        if name in ("exit", "throw"):
            return None
        if name in ("source", ".", "call") and arguments and _MODEL_FLAGS.isdisjoint(arguments):
            return self._source(arguments[0], scope)
        if name == "eval" and arguments and arguments[0] in self._reading.placeholders:
            if not _TOOLCHAIN.search(text):
                scope.unread_files += ("what eval is given",)
            return scope
        if name in ("eval", "invoke-expression", "iex") and may_call:
            return self._call(Block("", self._parse(" ".join(arguments))), scope.arguments(), scope)
        if self._follow_builtin(name, arguments, scope):
            return scope
        return self._start_program(words, scope)

    def _follow_builtin(self, name: str, arguments: list[str], scope: Scope) -> bool:
        """Applies a command of the shell's own that changes at most the scope. Returns False for any other."""
        if name in _CHANGING_FOLDER and arguments:
            scope.variables[FOLDER] = [joined(scope.text(FOLDER), arguments[-1])]
        elif name == "shift" and ARGUMENTS in scope.variables:
            count = 2 if arguments == ["2"] else 1
            scope.variables[ARGUMENTS] = Array(scope.arguments()[count:])
        elif name == "set" and arguments[:1] == ["--"]:
            scope.variables[ARGUMENTS] = Array(arguments[1:])
        elif name == "setlocal" and "enabledelayedexpansion" in " ".join(arguments).lower():
            scope.variables[cmd.DELAYED_EXPANSION] = []
        elif name in ("false", "getopts"):  # there are no arguments for getopts to find
            self._succeeded = False
        else:
            return name in _ALWAYS_SUCCEEDING
        return True

    def _call(self, body: Node, arguments: list[str], scope: Scope) -> Scope | None:
        """Follows a function, and then gives its local variables their earlier values again."""
        before = dict(scope.variables)
        outer_returns = self._returns
        self._returns = []
        scope.variables[ARGUMENTS] = Array(arguments)
        self._depth += 1
        last = self._run(body, scope)
        self._depth -= 1
        ends = [*self._returns, last] if last else self._returns
        self._returns = outer_returns
        for end in ends:
            for name in self._local_names(body, end):
                end.variables.pop(name, None)
                if name in before:
                    end.variables[name] = before[name]
        return self._after_call(ends)

    def _local_names(self, body: Node, scope: Scope) -> list[str]:
        """In PowerShell, a function's variables are its own unless it says otherwise. In bash it is the reverse."""
        if self._shell != "powershell":
            return [ARGUMENTS, *re.findall(r"\blocal +(?:-\w +)?(\w+)", body.text)]
        shared = [name.upper() for name in re.findall(r"(?i)\$(?:script|global):(\w+)", body.text)]
        return [name for name in scope.variables if name not in shared and not name.startswith("ENV:")]

    def _after_call(self, ends: list[Scope]) -> Scope | None:
        self._succeeded = None
        return self._reading.merge(ends, ends[0].open_condition) if ends else None

    def _go_to_label(self, command: str, scope: Scope) -> Scope | None:
        """Follows cmd's `goto :label` or `call :label arguments`."""
        keyword, label, *arguments = re.split(r"[\s:]+", command, maxsplit=2)
        label = label.lower()
        if keyword.lower() == "call":
            return self._call_label(label, "".join(arguments).split(), scope)
        if label == "eof":
            if self._depth > 0:
                self._returns.append(scope)
        elif self._reading.is_known(command):
            self._jumps.append((label, scope))
        else:  # it could be any label
            self._jumps += [(name, replace(scope.copy(), open_condition=command)) for name, _ in self._labels]
        return None

    def _call_label(self, label: str, arguments: list[str], scope: Scope) -> Scope | None:
        start = next((index for name, index in self._labels if name == label), None)
        if start is None or self._depth >= _DEEPEST_CALL:
            return scope
        scope.variables[ARGUMENTS] = Array(arguments)
        self._depth += 1
        ends = self._follow_jumps(start, scope)
        self._depth -= 1
        for end in ends:
            end.variables.pop(ARGUMENTS, None)
        return self._after_call(ends)

    def _source(self, path: str, scope: Scope) -> Scope:
        """Follows another script that sets variables for this one, or notes that it could not be read."""
        if _TOOLCHAIN.search(path):
            return scope
        text = self._reading.load(path) if self._depth < _DEEPEST_CALL else None
        if text is None:
            scope.unread_files += (path,)
            return scope
        before = scope.copy()
        self._reading.scope = self._call(Block("", self._parse(text)), [], scope) or scope
        self._reading.hide_secrets(before)
        self._succeeded = True
        return self._reading.scope

    def _start_program(self, words: list[str], scope: Scope) -> Scope | None:
        around = replace(
            self._around,
            environment=scope.environment(),
            unread_files=[*self._around.unread_files, *scope.unread_files],
        )
        if around.in_container:
            around.inner_folder = joined(around.inner_folder, scope.text(FOLDER) or ".")
        else:
            around.folder = scope.text(FOLDER) or around.folder
        found = read_words(words, self._reading, around, self._depth)
        launches = [launch for launch in found if sets_something(launch)]
        self._reading.scope = scope
        for launch in launches:
            self._record(launch, scope)
        self._succeeded = True if launches else None
        replaces_the_shell = words[0] == "exec" and len(words) > 1
        return None if replaces_the_shell else scope

    def _record(self, launch: Launch, scope: Scope) -> None:
        """Adds a launch. If another path starts a different server instead, both depend on an open condition."""
        if launch in self.launches:  # it was reached along another path too
            scope.started |= {self.launches.index(launch)}
            return
        for number, other in enumerate(self.launches):
            is_on_another_path = number not in scope.started
            if is_on_another_path and other.is_server and launch.is_server and other.differs_from(launch):
                condition = self._open_conditions[number] or scope.open_condition
                launch.open_condition = other.open_condition = condition
        self._reading.spend(_EFFORT_OF_A_STEP * len(self.launches))
        scope.started |= {len(self.launches)}
        self.launches.append(launch)
        self._open_conditions.append(scope.open_condition)
