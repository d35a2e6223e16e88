"""Runs what the shells module writes in real shells, with a stand-in program that records its arguments."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tuner.core.errors import InputError
from tuner.llamacpp.shells import SCRIPT_SUFFIX, SHELLS, Shell, command_line, native_shell, script

WINDOWS = sys.platform == "win32"
JSON = '{"enable_thinking": false}'
WORDS = [
    *("", " ", "a b", "a\u00a0b", "it's", '"', 'a"b&c', '"a b"', 'a\\" b', "‘a’ ‚b‛", "“a” „b", "\u2013dash"),  # noqa: RUF001
    *("$PATH", "$(pwd)", "`pwd`", "%PATH%", "%PATH:a=b%", "50%", "%%", "%1", "%~", "a\\%b", "!PATH!", "!!"),
    *("^", "a^b", "a&b", "a|b", "<a>", "#a", "a,b", "a;b", "(a)", "{a,b}", "@a", "*", "~", "/?", "--", "--%"),
    *("C:\\models\\", "C:\\my models\\", "a b\\\\", "\\\\host\\share", "модель", "模型 🦙.gguf"),
    *(r"blk\.(1|2)\.ffn_.*=CPU", JSON, '{"a b": "<c> & d"}', "-0.5", "-a.b", "-a:b", "--a=b", "-1", "-01"),
    *("0.50", "007", "1e3", "0x10", "1kb", "127.0.0.1", "123456789012345678901234567890123456789"),
]
CONTROL_WORDS = ["a\nb", "a\r\nb", "a\tb", "\x1b[0m", 'it\'s\n!! \\ $a `b “c” "d"', "a\u2028b", "\x85"]
FOLDERS = ["a b", "it's ‘a’ “b”", "$a `b", "50%", "%PATH%", "!a! ^b", "a&b #c", "(a),b;c=d", "[a]", "модель 模型"]  # noqa: RUF001
COMMENTS = [
    *WORDS,
    *(f"name{line_end}exit 3" for line_end in ("\n", "\r", "\r\n", "\x85", "\u2028", " & ", '" & ', "; ")),
    *("name ^", "name \\", "name `", "<#", "\x00\x1a\udc80", "requires -Version 99", "SIG # Begin signature block"),
    *("begin signature", "#> exit 3", "> exit 3 #", "long" * 3000),
]


@dataclass
class Console:
    shell: Shell
    launcher: list[str]
    folder: Path
    stand_in: Path
    environment: dict[str, str]
    prelude: str = ""

    @property
    def is_wine(self) -> bool:
        return self.shell == "cmd" and not WINDOWS

    def path(self, file: Path) -> str:
        return "Z:" + str(file).replace("/", "\\") if self.is_wine else str(file)

    def argv(self, *arguments: str) -> list[str]:
        return [self.path(self.stand_in), *arguments]

    def run(self, command: str | list[str], typed: str = "", exit_code: int = 0) -> subprocess.CompletedProcess[bytes]:
        # From a pipe, Wine's cmd would run only the first line.
        keyboard = self.folder / "typed"
        keyboard.write_bytes(typed.encode())
        with keyboard.open("rb") as stdin:
            return subprocess.run(
                command,
                stdin=stdin,
                cwd=self.folder,
                env=self.environment | {"RECORD_FILE": "record", "RECORD_EXIT_CODE": str(exit_code)},
                capture_output=True,
                timeout=120,
                # Keeps an interactive bash away from the terminal that runs the tests.
                start_new_session=True,
            )

    def paste(self, lines: Sequence[str]) -> list[list[str]]:
        if self.shell == "powershell":
            # Its standard input would be read in the console's code page.
            (self.folder / "pasted.ps1").write_text("\n".join([self.prelude, *lines]), encoding="utf-8-sig")
            self.run([*self.launcher, "-File", "pasted.ps1"])
        elif self.shell == "bash":
            self.run([*self.launcher, "-i"], "\n".join([*lines, "exit\n"]))
        elif self.is_wine:
            self.run(self.launcher, "\r\n".join([*lines, "exit\r\n"]))
        else:
            # cmd garbles piped UTF-8, and /c follows the prompt's rules.
            for line in lines:
                self.run(f'{subprocess.list2cmdline(self.launcher)} /s /c "{line}"')
        return self.recorded()

    def save(self, name: str, argv: Sequence[str], comments: Sequence[str] = ()) -> str:
        file = self.folder / (name + SCRIPT_SUFFIX[self.shell])
        file.write_bytes(script(argv, self.shell, comments))
        file.chmod(0o755)
        return (".\\" if self.shell == "cmd" else "./") + file.name

    def launch(self, saved: str, exit_code: int = 0) -> subprocess.CompletedProcess[bytes]:
        option = {"bash": [], "powershell": ["-File"], "cmd": ["/c"]}[self.shell]
        return self.run([*self.launcher, *option, saved], exit_code=exit_code)

    def recorded(self) -> list[list[str]]:
        record = self.folder / "record"
        record.touch()
        fields = iter(record.read_bytes().decode(errors="surrogateescape").split("\0")[:-1])
        record.unlink()
        return [[next(fields) for _ in range(int(count))] for count in fields]

    def assert_carries(self, commands: Sequence[list[str]]) -> None:
        lines = [command_line(argv, self.shell) for argv in commands]
        assert all(len(line.splitlines()) == 1 for line in lines)
        scripts = [self.save(f"script{number}", argv) for number, argv in enumerate(commands)]
        assert self.paste(lines + scripts) == [argv[1:] for argv in commands] * 2


def find(program: str) -> str:
    return shutil.which(program) or pytest.skip(f"{program} is not on PATH")


def wine_command() -> list[str]:
    """Debian's Wine fails one start in a few thousand, when Linux puts its heap at an address that Windows needs."""
    fixed_addresses = [find("setarch"), "--addr-no-randomize"]
    is_allowed = subprocess.run([*fixed_addresses, "true"]).returncode == 0  # Docker forbids it.
    return [*fixed_addresses, find("wine")] if is_allowed else [find("wine")]


@pytest.fixture(scope="module")
def windows_stand_in(tmp_path_factory: pytest.TempPathFactory) -> Path:
    compiler = find("gcc" if WINDOWS else "x86_64-w64-mingw32-gcc")
    program = tmp_path_factory.mktemp("program") / "llama-server.exe"
    subprocess.run([compiler, "-municode", "-o", program, Path(__file__).with_name("record_arguments.c")], check=True)
    return program


@pytest.fixture(scope="module")
def posix_stand_in(tmp_path_factory: pytest.TempPathFactory) -> Path:
    program = tmp_path_factory.mktemp("program") / "llama-server"
    program.write_text('#!/bin/sh\nprintf "%s\\0" "$#" "$@" >>"$RECORD_FILE"\nexit "$RECORD_EXIT_CODE"\n')
    program.chmod(0o755)
    return program


@pytest.fixture(scope="module")
def wine_environment(tmp_path_factory: pytest.TempPathFactory) -> Iterator[dict[str, str]]:
    wine, wineserver = wine_command(), find("wineserver")
    prefix, locales = tmp_path_factory.mktemp("wine"), tmp_path_factory.mktemp("locales")
    # Wine's cmd ignores chcp, but reads UTF-8 in a locale that has no older code page. Only the name matters.
    (locales / "hi_IN.UTF-8").symlink_to("/usr/lib/locale/C.utf8")
    environment = os.environ | {
        "WINEPREFIX": str(prefix),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree=;mshtml=;winedbg.exe=d;winemenubuilder.exe=d",
        "LOCPATH": str(locales),
        "LC_ALL": "hi_IN.UTF-8",
    }
    subprocess.run([wineserver, "--persistent=60"], env=environment, check=True)
    try:
        subprocess.run([*wine, "cmd", "/c", "exit"], env=environment, check=True, timeout=300)
        yield environment
    finally:
        subprocess.run([wineserver, "--kill"], env=environment)
        subprocess.run([wineserver, "--wait"], env=environment)
        shutil.rmtree(prefix)


@pytest.fixture(params=["bash", "pwsh", "windows-powershell", "cmd"])
def console(request: pytest.FixtureRequest, tmp_path: Path) -> Console:
    kind = request.param
    if kind == "bash" and WINDOWS:
        pytest.skip("the bash export is for Linux and macOS")
    environment = os.environ | {"HISTFILE": os.devnull, "POWERSHELL_TELEMETRY_OPTOUT": "1"}
    shell: Shell
    prelude = ""
    if kind == "bash":
        shell, launcher = "bash", [find("bash"), "--norc"]
    elif kind == "cmd" and WINDOWS:
        shell, launcher = "cmd", [find("cmd"), "/d"]
    elif kind == "cmd":
        shell, launcher = "cmd", [*wine_command(), "cmd", "/d"]
    else:
        program = find("powershell" if WINDOWS and kind == "windows-powershell" else "pwsh")
        shell, launcher = "powershell", [program, "-NoProfile", "-NonInteractive", "-ExecutionPolicy", "Bypass"]
        if kind == "windows-powershell" and not WINDOWS:
            # The nearest that PowerShell 7 comes to 5.1.
            prelude = "$PSNativeCommandArgumentPassing = 'Legacy'"
    stand_in = request.getfixturevalue("windows_stand_in" if WINDOWS or kind == "cmd" else "posix_stand_in")
    if kind == "cmd" and not WINDOWS:
        environment = request.getfixturevalue("wine_environment")
    environment = environment | {
        "PATH": f"{stand_in.parent}{os.pathsep}{environment['PATH']}",
        "WINEPATH": f"Z:{stand_in.parent}",
    }
    return Console(shell, launcher, tmp_path, stand_in, environment, prelude)


def only(*kinds: str) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("console", kinds, indirect=True)


@pytest.fixture(scope="module")
def generated_arguments() -> list[list[str]]:
    """Gathered first and run together, because a shell is too slow to start once for each example."""
    pieces = st.sampled_from([*"\"'\\% !^&|<>()$`#,;=-.:@*a1é", "“", "’", "%PATH%", '\\"'])
    any_text = st.text(st.characters(exclude_categories=["Cc", "Cs", "Zl", "Zp"]), max_size=6)
    examples = []

    @settings(derandomize=True, database=None, max_examples=5, deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.lists(st.lists(pieces, max_size=8).map("".join) | any_text, min_size=50, max_size=50))
    def gather(arguments: list[str]) -> None:
        examples.append(arguments)
        examples.append([word for word in arguments if word and word.count('"') % 2 == 0])

    gather()
    return examples


def test_awkward_words_arrive_unchanged(console: Console) -> None:
    # A quote changes how PowerShell spells the words after it, and an unpaired one how cmd spells them all.
    paired = [word for word in WORDS if word.count('"') % 2 == 0]
    ordinary = [word for word in WORDS if "--%" not in command_line(["program", word], "powershell")]
    groups = [[], ordinary, [JSON, *paired], ['"', *WORDS], ["", "end"], ["--%", "end"], ["a b\\", "end"]]
    console.assert_carries([console.argv(*group) for group in groups])


def test_nothing_starts_without_its_secrets(console: Console) -> None:
    argv, needs = console.argv("a (b)"), ({"GGML_A": "1,0", "LLAMA_ARG_B": ""}, ["KEY_ONE", "KEY_TWO"])
    file = console.folder / ("guarded" + SCRIPT_SUFFIX[console.shell])
    file.write_bytes(script(argv, console.shell, (), *needs))
    for keys, started in (({"KEY_ONE": "a"}, 0), ({"KEY_ONE": "a", "KEY_TWO": "b"}, 2)):
        console.environment = console.environment | keys
        assert bool(console.launch(file.name).returncode) == (not started)
        assert console.paste([command_line(argv, console.shell, *needs)]) == [argv[1:]] * started


def test_variables_reach_the_program_and_leave_the_terminal_as_it_was(console: Console) -> None:
    """A second shell is the program, since it can pass its variables on to the stand-in as words."""
    variables = {"GGML_A": "new", "GGML_B": "1,0", "GGML_C": ""}
    console.environment = console.environment | {"GGML_A": "a", "GGML_C": "c"}
    if console.shell == "cmd":
        (console.folder / "show.cmd").write_text('@llama-server "[%GGML_A%][%GGML_B%][%GGML_C%]"\r\n')
        show = [".\\show.cmd"]
    elif WINDOWS:
        show = ["cmd", "/c", "llama-server [%GGML_A%][%GGML_B%][%GGML_C%]"]
    else:
        show = ["sh", "-c", 'llama-server "[$GGML_A][$GGML_B][$GGML_C]"']
    file = console.folder / ("with" + SCRIPT_SUFFIX[console.shell])
    file.write_bytes(script(show, console.shell, (), variables))
    file.chmod(0o755)
    for line in (command_line(show, console.shell, variables), (".\\" if console.shell == "cmd" else "./") + file.name):
        seen = console.paste([line, command_line(show, console.shell)])
        assert [re.sub("%GGML_.%", "", word) for (word,) in seen] == ["[new][1,0][]", "[a][][c]"]


def test_awkward_words_and_folders_survive_beside_variables(console: Console) -> None:
    paired = [word for word in WORDS if word.count('"') % 2 == 0]
    commands = [console.argv(JSON, *paired), console.argv('"', *WORDS)]
    for name in FOLDERS:
        (console.folder / name).mkdir()
        commands.append([console.path(Path(shutil.copy(console.stand_in, console.folder / name))), "%PATH%"])
    lines = [command_line(argv, console.shell, {"GGML_A": "1"}) for argv in commands]
    assert console.paste(lines) == [argv[1:] for argv in commands]


def test_generated_words_arrive_unchanged(console: Console, generated_arguments: list[list[str]]) -> None:
    console.assert_carries([console.argv(*arguments) for arguments in generated_arguments])


@only("bash", "pwsh", "windows-powershell")
def test_control_characters_arrive_unchanged(console: Console) -> None:
    console.assert_carries([console.argv(*CONTROL_WORDS), console.argv(JSON, *CONTROL_WORDS)])


@only("bash")
def test_bash_carries_a_file_name_that_is_not_utf8(console: Console) -> None:
    console.assert_carries([console.argv("caf\udce9.gguf")])


def test_the_program_is_found_by_name_and_in_awkward_folders(console: Console) -> None:
    commands = [["llama-server", "by name"]]
    for name in FOLDERS:
        (console.folder / name).mkdir()
        program = Path(shutil.copy(console.stand_in, console.folder / name))
        commands.append([console.path(program), name, "%PATH%"])
    console.assert_carries(commands)


def test_a_script_passes_its_arguments_on(console: Console) -> None:
    lines = [f'{console.save(f"s{len(word)}", console.argv(word))} --temp 0.50 "a b"' for word in ("-v", JSON)]
    assert console.paste(lines) == [[word, "--temp", "0.50", "a b"] for word in ("-v", JSON)]


@only("pwsh", "windows-powershell")
def test_a_powershell_script_quotes_its_own_arguments_after_json(console: Console) -> None:
    extra = ["", JSON, "a b\\", 'a\\"b', "%PATH%", "a\\%b", "a\nb", "--%"]
    line = " ".join([console.save("run", console.argv(JSON)), *(f"'{word}'" for word in extra)])
    assert console.paste([line]) == [[JSON, *extra]]


@only("pwsh")
def test_a_pasted_line_leaves_the_powershell_session_as_it_was(console: Console) -> None:
    lines = [command_line(console.argv(JSON), "powershell"), "llama-server $PSNativeCommandArgumentPassing"]
    assert console.paste(["$PSNativeCommandArgumentPassing = 'Standard'", *lines]) == [[JSON], ["Standard"]]


def test_comments_do_nothing(console: Console) -> None:
    result = console.launch(console.save("run", console.argv("ran"), COMMENTS))
    assert (result.returncode, result.stdout, result.stderr, console.recorded()) == (0, b"", b"", [["ran"]])


def test_a_script_returns_the_exit_code_and_only_cmd_pauses(console: Console) -> None:
    result = console.launch(console.save("run", console.argv(JSON)), exit_code=7)
    assert result.returncode == 7
    assert bool(result.stdout) == (console.shell == "cmd")


def test_a_script_fails_when_the_program_is_missing(console: Console) -> None:
    assert console.launch(console.save("run", [console.path(console.folder / "missing")])).returncode != 0


@only("cmd")
def test_a_cmd_script_named_after_the_program_does_not_run_itself(console: Console) -> None:
    console.launch(console.save("llama-server", ["llama-server", "a\tb"]))
    assert console.recorded() == [["a\tb"]]


@pytest.mark.parametrize("shell", SHELLS)
def test_plain_words_stay_unquoted(shell: Shell) -> None:
    line = "llama-server -m /models/a-Q4_K_M.gguf -ngl -1 --flash-attn on --temp 0.6 --host 127.0.0.1 -ot exps=CPU"
    assert command_line(line.split(), shell) == line


def test_each_script_is_encoded_as_its_shell_reads_it() -> None:
    bash, powershell, cmd = (script(["llama-server", "модель"], shell, ["模型"]) for shell in SHELLS)
    assert all("模型".encode() in content for content in (bash, powershell, cmd))
    assert bash.startswith(b"#!/usr/bin/env bash\n") and b"\r" not in bash
    assert powershell.startswith(b"\xef\xbb\xbf")
    assert cmd.count(b"\n") == cmd.count(b"\r\n")
    before_utf8, _ = cmd.split(b"chcp 65001")
    assert before_utf8.isascii()


@pytest.mark.parametrize(
    ("argv", "shell", "remedy"),
    [
        *(([], shell, "give the path") for shell in SHELLS),
        *((["a", "b\0"], shell, "remove it") for shell in SHELLS),
        *((["a", "\ud800"], shell, "rename the file") for shell in SHELLS),
        (["a", "caf\udce9"], "powershell", "rename the file"),
        *((["a", f"b{character}c"], "cmd", "use PowerShell") for character in "\n\r\x1a"),
        (["a", "b" * 8200], "cmd", "use PowerShell"),
        (['a"b'], "cmd", "correct the program's path"),
    ],
)
def test_what_a_shell_cannot_carry_is_refused_in_one_line(argv: list[str], shell: Shell, remedy: str) -> None:
    for write in (command_line, script):
        with pytest.raises(InputError, match=remedy) as raised:
            write(argv, shell)
        assert str(raised.value).isprintable()


def test_a_tab_is_refused_at_the_cmd_prompt() -> None:
    with pytest.raises(InputError, match="save a script"):
        command_line(["a", "b\tc"], "cmd")


@pytest.mark.slow
@pytest.mark.parametrize(("platform", "shell"), [("win32", "cmd"), ("linux", "bash"), ("darwin", "bash")])
def test_the_native_shell_follows_the_platform(monkeypatch: pytest.MonkeyPatch, platform: str, shell: Shell) -> None:
    monkeypatch.setattr(sys, "platform", platform)
    assert native_shell() == shell
