"""Launchers as people write them: defaults, branches, their own folder, units, routers and files of variables."""

import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner import InputError
from tuner.features.explain import explain
from tuner.llamacpp.file_paths import locate_model
from tuner.llamacpp.pasted import looks_like_command, read_command

KEY = ("--api-key", "$LLAMA_API_KEY")
BASH = "\nllama-server -m a.gguf -c $N $MORE\n"
POWERSHELL = "\n& .\\llama-server.exe -m a.gguf -c $N @More\n"
CMD = "\nllama-server.exe -m a.gguf -c %N% %MORE%\n"
# Each leaves N at 64, and MORE empty.
IN_BASH = [
    "N=${N:-${M:-${L-64}}}", ': "${N:=64}"', "N=${1:-64}", "N=$2; N=${N:-64}", '[ -z "$N" ] && N=64',
    '[[ -n $N ]] || N=64', 'if [ -z "${N+x}" ]; then N=64; fi', 'test -z "$N" && export N=64', "declare -r N=64",
    'if [ "x$N" = x ]\nthen\n  N=64\nfi', "K=8; N=$((K * ($K - 1) + 8))", "F=x-64.gguf; F=${F%.*}; N=${F##*-}",
    "n=1; N=64; n=2", 'N=64; MORE=${P:+--mmproj "$P"}', 'N=64; if [ -n "$P" ]; then MORE="--mmproj $P"; fi',
    'S=0; N=64\nif [ "$S" = 1 ]; then\n N=1\n MORE="-ctk q4_0"\nfi',
    'S=b\nif [[ $S == a* ]]; then N=1\nelif [ $S = b -a 2 -gt 1 ]; then N=64\nelse N=2; fi',
    'S=${1:-big}\ncase "$S" in\n  small|s) N=1 ;;\n  # usual\n  "big"|b) N=64;;\n  *) N=2\nesac',
    "S=false; N=64; if $S; then N=1; fi; $S && MORE=-v", "S=3; (( S > 2 )) && N=64 || N=1", "N=64; ( N=1 )",
    "N=64\nunused() {\n  N=1\n}", 'set_n() { local M=$1; N=$M; }\nset_n 64', "N=64\ncat <<EOF\nN=1\nit's\nEOF",
    'N=64\nwhile [[ $# -gt 0 ]]; do\n case $1 in\n  -c) N=$2; shift 2;;\n  --v) MORE=-v;;\n esac\ndone',
    'N=64\nwhile getopts "c:" o; do case $o in c) N=$OPTARG;; esac; done', 'N=64; for a in "$@"; do N=$a; done',
    'N=64\n[ -f a.gguf ] || { echo "no model"; exit 1; }\nif ! command -v x >/dev/null; then\n echo no >&2\nfi',
    'die() { echo "$1"; exit 1; }\nif [ -d /x ]; then N=64; else die "gone"; fi',
    'N=64\nif [ $# -lt 1 ]; then echo usage; exit 2; fi', "if [ -d /x ]; then N=64; L=1; else N=64; L=2; fi",
    "N=64\nuname -m\nif pgrep x; then pkill x; fi", "make && N=64 || exit 1",
    'if [[ "${S:-on}" =~ ^(1|on|true)$ ]]; then N=64; else N=1; fi',
]  # fmt: skip
IN_POWERSHELL = [
    "param([int]$N = 64, [string[]]$More = @())",
    '[CmdletBinding()]\nparam(\n  # it\'s the size, in tokens\n  [Parameter(Mandatory = $false, HelpMessage = "a,")]\n'
    "  [ValidateRange(1, 99)][int]$N = 64,\n  [switch]$Small\n)\nif ($Small) { $N = 1; $More = @('-v') }",
    "param([int]$N)\nif (-not $N) { $N = 64 }",
    "param([string]$N)\nif ([string]::IsNullOrWhiteSpace($N)) {\n$N = 64\n}",
    "$N = if ($env:N) { $env:N } else { 64 }", "$N = $env:N ?? 64", "$N = $env:CTX\nif (!$N) { $N = 8 * 8 }",
    'param($P = "b")\nswitch ($P) {\n "a" { $N = 1 }\n "B" { $N = 64; break }\n default { $N = 2 }\n}',
    "$P = 'b'\n$N = switch ($P) {\n 'a' { 1 }\n 'b' { 64 }\n}",
    "$S = 2\nif ($S -eq 1) { $N = 1 }\nelseif ($S -gt 1 -and $true) { $N = 64 }\nelse { $N = 2 }",
    "param([switch]$V)\n$N = [int]\"64\"\nif ($V.IsPresent) { $More += '-v' }",
    "$N = 64\nif (-not (Test-Path a.gguf)) {\n  Write-Error \"it's gone\"\n  exit 1\n}",
    "<#\n.EXAMPLE\nllama-server -m b.gguf -c 1\n#>\n$N = 64\nfunction Unused { $N = 1 }\nGet-Process | % { $_.Kill() }",
    "param([Nullable[int]]$K, $N = 64)\nif ($null -ne $K) { $More = @('--top-k', $K) }",
    "$S = @{\n  Small = @{ Ctx = 1 }\n  Big = @{ Ctx = 64; Note = 'a' }\n}\n$N = $S['big'].Ctx",
    "$N = 64; $env:N = 1", "$S = $false\n$N = $S ? 1 : 64", "$N = 64\ntry { Get-Item x } catch { $N = 1 }",
]  # fmt: skip
IN_CMD = [
    'if not defined N set "N=64"', 'if "%N%"=="" set N=64', 'set "N=%~1"\nif "%N%"=="" set "N=64"',
    'if "%~1"=="" (set N=64) else (set N=%~1)', "if [%1]==[] set N=64", "set /a N=8*8",
    'set S=0\nset N=64\nif "%S%"=="1" (\n  set N=1\n  set "MORE=-ctk q4_0"\n)',
    'set S=B\nif /i "%S%"=="a" (\n set N=1\n) else if /i "%S%"=="b" (\n set N=64\n) else (\n set N=2\n)',
    "set S=2\nset N=64\nif %S% LSS 2 set N=1 & set MORE=-v",
    'set S=b\nif "%S%"=="a" goto a\ngoto %S%\n:a\nset N=1\ngoto run\n:b\nset N=64\n:run',
    "set N=64\nif not exist a.gguf (\n  echo it's gone ^(sorry^)\n  pause\n  exit /b 1\n)",
    "set N=64\nif exist a.gguf goto ok\necho gone\nexit /b 1\n:ok",
    "call :size 64\ngoto run\n:size\nset N=%1\nexit /b\n:run",
    "setlocal EnableDelayedExpansion\nset M=64\nset N=!M!",
]  # fmt: skip


def in_cmd(text):
    return f"@echo off\nset MORE=\n{text}{CMD}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [*(text + BASH for text in IN_BASH), *(text + POWERSHELL for text in IN_POWERSHELL), *map(in_cmd, IN_CMD)],
)
def test_defaults_are_taken_and_only_the_branch_that_runs(text):
    command = read_command(text)
    assert (command.settings, command.kept, command.undecided) == ({"model": "a.gguf", "ctx": 64}, (), ())
    assert command.for_tuning().ctx == 64


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "decider"),
    [
        ("N=64; if nvidia-smi | grep -q 4090; then N=128; fi" + BASH, "nvidia-smi | grep -q 4090"),
        ('N=64; [ "$BIG" = 1 ] && MORE="-ngl 9"' + BASH, "$BIG"),
        ('if [ -n "$BIG" ]; then N=128; else N=64; fi' + BASH, "$BIG"),
        ('case "$1" in a) N=1;; b) N=2;; *) exit 1;; esac' + BASH, "$1"),
        ('read -p "Context? " N; N=${N:-64}' + BASH, "read -p"),
        ("N=1; ((N++))" + BASH, "N++"),
        ("N=1; let N=N*2" + BASH, "let N"),
        ("N=1; printf -v N %d 2" + BASH, "printf -v N"),
        ('A=(-m a.gguf -c 1); A[3]=2\nllama-server "${A[@]}"', "A[3]=2"),
        ("$N = 1; $N++" + POWERSHELL, "$N++"),
        ("for N in 1 2; do" + BASH + "done", "for N in 1 2"),
        ("N=64; [ -e /dev/kfd ] && export HIP_VISIBLE_DEVICES=1" + BASH, "/dev/kfd"),
        ('A=(-m a.gguf); [ -f p.gguf ] && A+=(-mm p.gguf)\nllama-server "${A[@]}"', "-f p.gguf"),
        ("if [ -e /x ]; then exec llama-server -m a.gguf -c 1; fi\nllama-server -m a.gguf -c 2", "-e /x"),
        ('. "$(find_config)"\nllama-server -m a.gguf -c ${N:-64}', "find_config"),
        ("llama-server -m a.gguf $(cat flags)", "$(cat flags)"),
        ("[Service]\nEnvironmentFile=/nowhere\nExecStart=/bin/llama-server $FLAGS", "$FLAGS"),
        ("$N = 64\nif (Test-Path p.gguf) { $More = @('-mm', 'p.gguf') }" + POWERSHELL, "Test-Path p.gguf"),
        ("$N = Read-Host 'Context'" + POWERSHELL, "Read-Host"),
        ("$N = if ($env:COMPUTERNAME -eq 'a') { 1 } else { 2 }" + POWERSHELL, "COMPUTERNAME"),
        (in_cmd("set N=64\nif exist p.gguf set MORE=-mm p.gguf"), "exist p.gguf"),
        (in_cmd("set N=64\nset /p N=Context?"), "set /p N"),
        (in_cmd("choice /c 12\nif errorlevel 2 goto b\nset N=1\ngoto run\n:b\nset N=2\n:run"), "errorlevel 2"),
    ],
)
def test_what_only_running_would_settle_is_named_and_stops_a_tuning(text, decider):
    with pytest.raises(InputError, match="cannot be known without running") as refusal:
        read_command(text).for_tuning()
    assert decider in str(refusal.value)
    first = explain(text).findings[0]
    assert (first.id, first.level) == ("command-undecided", "problem")


def test_the_users_model_settles_a_choice_of_models():
    text = 'case "$1" in\n a) llama-server -m a.gguf -c 1;;\n b) llama-server -m b.gguf -c 2;;\nesac'
    assert read_command(text, "/x/b.gguf").for_tuning().ctx == 2
    text = 'M=a.gguf; [ -f "$M" ] || M=b.gguf\nllama-server -m "$M" -c 3'
    assert read_command(text, "b.gguf").for_tuning().ctx == 3
    assert read_command(text).undecided


def test_a_deciding_line_never_shows_a_secret():
    command = read_command('N=1; curl -H "Authorization: hunter2" x && N=2' + BASH)
    assert command.undecided and "hunter2" not in repr(command)


@pytest.mark.parametrize(
    "text",
    [
        'start() {\n  nohup llama-server -m a.gguf -c 64 &\n}\ncase "$1" in\n start) start;;\n stop) kill 1;;\nesac',
        'case "${1:-help}" in\n up) llama-server -m a.gguf -c 64;;\n *) echo usage;;\nesac',
        "serve() { llama-server -m a.gguf -c 64; }",
        "while true; do\n  llama-server -m a.gguf -c 64\n  sleep 5\ndone",
        'if [ -x ./s ]; then BIN=./s; else BIN=llama-server; fi\nM=a.gguf\n"$BIN" -m $M -c 64',
        'C="llama-server -m a.gguf"\nC="$C -c 64"\neval "$C"',
        'M=a.gguf; A=(llama-server -m "$M"); A+=(-c 64); exec "${A[@]}" ${B[@]+"${B[@]}"}',
        "if you run it like this, it is slow:\nllama-server -m a.gguf -c 64",
        '@echo off\nif "%1"=="" goto usage\nllama-server.exe -m a.gguf -c 64\n:usage\necho usage',
        "$a = @('-m', (Split-Path 'x\\a.gguf' -Leaf)) + @(\n'-c'\n\"$(8 * 8)\"\n)\n$p = Start-Process -PassThru "
        "-FilePath llama-server.exe -WorkingDirectory . -ArgumentList $a",
        "function Go([int]$Size = 1) { & llama-server -m a.gguf -c $Size }\nGo -Size 64",
        "> > ```sh\n> > llama-server \\\n> >   -m a.gguf \\\n> >   -c 64\n> > ```\n> Thanks",
        ">>> llama-server -m a.gguf \\\n>>> -c 64",
        "> services:\n>   a:\n>     image: llama.cpp\n>     command: >-\n>       -m a.gguf\n>       -c ${A:-${B:-64}}",
        "llama-server -m a.gguf -c 64 \\\n  > server.log 2>&1 &",
        "docker run --entrypoint /bin/sh -e N=64 image -c 'sleep 1; exec /app/llama-server -m a.gguf -c $N'",
        "a:\n  image: llama.cpp\n  environment: {N: 64}\n  entrypoint: [bash, -lc]\n  command:\n    - |\n"
        "      M=a.gguf\n      exec /app/llama-server -m $$M -c $${N}",
        "a:\n  image: llama.cpp\n  entrypoint: [sh, -c, 'exec llama-server \"$$@\"', sh]\n  command: -m a.gguf -c 64",
        "containers:\n- image: llama.cpp\n  env: [{name: N, value: '64'}]\n  args: [-m, a.gguf, -c, $(N)]",
        '[Service]\nEnvironment="FLAGS=-c 64" M=a\nExecStart=/bin/sh -c \'exec llama-server -m ${M}.gguf $FLAGS\'',
        '[Service]\nExecStart=/bin/llama-server -c 1\nExecStart=\n'
        'ExecStart=/bin/llama-server -m a.gguf $F\nEnvironment="F=-c 64"',
        "0.01.002.003 I srv  load: spawning server instance with name=a on port 5\n"
        "0.01.002.004 I srv  load: spawning server instance with args:\n"
        + "".join(f"0.01.002.004 I srv  load:   {word}\n" for word in ["/s", "--port", 5, "-m", "a.gguf", "-c", 64])
        + "0.01.002.005 I srv  log_server_r: done request",
        "[a]\nmodel = a.gguf\nc = 1\n\nAnd I start it with:\nllama-server --models-preset p.ini --models-max 1 -c 64",
    ],
)  # fmt: skip
def test_the_start_is_found_wherever_it_stands(text):
    found = explain(text)
    assert (found.settings, found.kept) == ({"model": "a.gguf", "ctx": 64}, ())
    assert not {finding.id for finding in found.findings} & {"command-undecided", "stray-words", "value-unreadable"}


def test_only_exported_variables_reach_the_server():
    line = "\nllama-server -m a.gguf"
    assert read_command("GGML_A=1\nGGML_B=1\nexport GGML_B GGML_C=1\nunset GGML_C" + line).env == {"GGML_B": "1"}
    assert read_command("set -a\nGGML_A=1\nset +a\nGGML_B=1" + line).env == {"GGML_A": "1"}
    assert read_command("$GGML_A = 1\n$env:GGML_B = 0" + line).env == {"GGML_B": "0"}


@pytest.mark.parametrize(
    "text",
    [
        *(
            f'{line}\ncd /\nllama-server -m "$HERE/models/a.gguf"'
            for line in (
                'HERE="$(cd "$(dirname "$0")" && pwd)"', "HERE=`dirname $0`", "HERE=${0%/*}",
                'HERE=$( cd -- "$( dirname -- "${BASH_SOURCE[0]}" )" &> /dev/null && pwd -P )',
                'HERE="$(dirname "$(readlink -f "${BASH_SOURCE[0]:-$0}")")"', 'HERE=$(realpath "$(dirname "$0")")',
                'D=$(dirname "$0"); HERE="$(cd "$D/models/.."; pwd)"', 'cd "$(dirname "$0")" || exit; HERE=$PWD',
            )
        ),
        'cd "$(dirname "$0")/models"\nllama-server -m a.gguf',
        '@echo off\nset "HERE=%~dp0"\nllama-server.exe -m "%HERE%models\\a.gguf"',
        '@echo off\nfor %%I in ("%~dp0models\\..") do set "R=%%~fI"\ncd /d "%R%"\nllama-server.exe -m models\\a.gguf',
        '& llama-server -m "$PSScriptRoot\\models\\a.gguf"',
        "$d = Split-Path -Parent $MyInvocation.MyCommand.Path\n& llama-server -m (Join-Path $d 'models' a.gguf)",
        "$m = (Resolve-Path (Join-Path -Path $PSScriptRoot -ChildPath models)).Path + '\\a.gguf'\n& llama-server -m $m",
        "[Service]\nWorkingDirectory=-FOLDER\nExecStart=/bin/llama-server -m models/a.gguf",
        "[Service]\nExecStart=/bin/llama-server -m %h/models/a.gguf",
        "[Container]\nImage=x\nVolume=/other:/m/x\nVolume=%h/models:/m:ro,Z\nEnvironment=LLAMA_ARG_MODEL=/m/a.gguf",
        "[Container]\nImage=x\nMount=type=bind,src=./models,dst=/m\nWorkingDir=/m\nExec=-m a.gguf",
        "a:\n  image: llama.cpp\n  volumes: [{source: ./models, target: /m}]\n  command: -m /m/a.gguf",
    ],
)  # fmt: skip
def test_the_model_is_found_from_the_scripts_own_folder(text, tmp_path, monkeypatch):
    own, other = tmp_path / "my folder", tmp_path / "other"
    for folder in (own, other):
        (folder / "models").mkdir(parents=True)
        (folder / "models" / "a.gguf").touch()
    monkeypatch.chdir(other)
    monkeypatch.setenv("HOME", str(own))
    monkeypatch.setenv("USERPROFILE", str(own))
    found = locate_model(read_command(text.replace("FOLDER", str(own))).for_tuning(str(own)))
    assert (own / "models" / "a.gguf").samefile(found)


def test_a_quadlet_is_reached_where_it_is_published():
    text = "[Container]\nImage=x\nPublishPort=127.0.0.1:91:80\nExec=-m a.gguf --host 0.0.0.0 --port 80"
    assert read_command(text).for_tuning().flags == (("--host", "127.0.0.1"), ("--port", "91"))


OPEN = "-m a.gguf --host 0.0.0.0"
LOADING = [
    f"[Service]\nEnvironmentFile=-vars\nExecStart=/bin/llama-server {OPEN}",
    f"[Container]\nImage=x\nNetwork=host\nEnvironmentFile=vars\nExec={OPEN}",
    f"a:\n  image: llama.cpp\n  env_file: vars\n  command: {OPEN}",
    f"a:\n  image: llama.cpp\n  env_file:\n    - path: vars\n  command: {OPEN}",
    f"docker run --env-file vars llama.cpp {OPEN}",
    f"set -a; source ./vars; set +a\nllama-server {OPEN}",
    f'set -a\n. "$(dirname "$0")/vars"\nllama-server {OPEN}',
]


@pytest.mark.parametrize(
    "text",
    [
        *LOADING,
        f"export $(grep -v '^#' .env | xargs)\nllama-server {OPEN}",
        f"env $(cat .env) llama-server {OPEN}",
        f'eval "$(pass show llm)"\nllama-server {OPEN}',
        f"[ -f .env ] && . .env\nllama-server {OPEN}",
        f"@echo off\ncall keys.bat\nllama-server.exe {OPEN}",
        f'@echo off\nfor /f "tokens=1,2 delims==" %%a in (.env) do set "%%a=%%b"\nllama-server.exe {OPEN}',
        f". $PSScriptRoot\\keys.ps1\nllama-server.exe {OPEN}",
        f"Get-Content .env | % {{ $k, $v = $_ -split '='; Set-Item \"env:$k\" $v }}\n& llama-server.exe {OPEN}",
        f"podman run --secret llm,type=env,target=K llama.cpp {OPEN}",
        "containers:\n- image: llama.cpp\n  envFrom: [secretRef: {name: a}]\n  args: [-m, a.gguf]",
        f'if [ -n "$K" ]; then A=(--api-key "$K"); fi\nllama-server {OPEN} "${{A[@]}}"',
        f"apiKeys: [a]\nmodels:\n  a:\n    cmd: llama-server {OPEN}",
    ],
)
def test_a_key_that_may_come_from_elsewhere_is_asked_for(text, tmp_path):
    assert KEY in read_command(text).for_tuning(str(tmp_path)).flags


def test_a_toolchain_holds_no_key():
    assert KEY not in read_command(f"source /opt/intel/oneapi/setvars.sh\nllama-server {OPEN}").for_tuning().flags


@pytest.mark.parametrize("text", LOADING)
def test_a_file_of_variables_is_read_for_tuning_but_its_key_is_not_kept(text, tmp_path):
    (tmp_path / "vars").write_text('# mine\nLLAMA_ARG_CTX_SIZE="64"\nLLAMA_API_KEY=hunter2\nGGML_A=1\n')
    command = read_command(text)
    own = command.for_tuning(str(tmp_path))
    assert (command.ctx, own.ctx, own.environment) == (None, 64, {"GGML_A": "1"})
    assert KEY in own.flags and "hunter2" not in repr(own)
    (tmp_path / "vars").write_text("GGML_A=1\n")
    assert KEY not in command.for_tuning(str(tmp_path)).flags


def test_a_file_overrides_defaults_and_cannot_leak_through_a_flag(tmp_path):
    (tmp_path / ".env").write_text("N=64\nMY_SECRET=hunter2\n")
    for text in (
        "source .env\nllama-server -m a.gguf -c ${N:-1} --alias $MY_SECRET",
        "a:\n  image: llama.cpp\n  command: -m a.gguf -c ${N:-1} --alias $MY_SECRET",
    ):
        own = read_command(text).for_tuning(str(tmp_path))
        assert own.ctx == 64 and "hunter2" not in repr(own)


def test_a_routers_presets_are_read_from_their_file(tmp_path):
    (tmp_path / "p.ini").write_text("[*]\nt = 1\n[a]\nmodel = a.gguf\n[b]\nmodel = b.gguf\nc = 64\nport = 1\n")
    own = read_command("llama-server --models-preset p.ini -t 2 --port 9", "b.gguf").for_tuning(str(tmp_path))
    assert (own.model, own.ctx, own.flags) == ("b.gguf", 64, (("-t", "2"), ("--port", "9")))


TESTS = st.sampled_from(
    ['[ "$A" = 1 ]', "[[ $B != 2 ]]", '[ "$A" -lt "$B" ]', "(( A + B > 3 ))", "true", "false", '! [ -z "$B" ]']
)
SETTING = st.builds("{}={}".format, st.sampled_from("AB"), st.sampled_from(["1", "2", "$B", "$((A+1))", "${C:-3}"]))
STATEMENTS = st.recursive(
    SETTING,
    lambda inner: (
        st.builds("if {}; then {}; elif {}; then {}\nelse {}; fi".format, TESTS, inner, TESTS, inner, inner)
        | st.builds("{} && {{ {}; }} || {{ {}; }}".format, TESTS, SETTING, inner)
        | st.builds("case $A in 1) {};; 2|3) {};; esac".format, inner, inner)
        | st.builds("( {} )\n{}".format, inner, inner)
        | st.builds("{}; {}".format, inner, inner)
    ),
    max_leaves=8,
)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs bash")
@settings(max_examples=60)
@given(STATEMENTS)
def test_branches_are_taken_as_bash_takes_them(statements):
    text = f"A=1; B=2\n{statements}\nllama-server -t $A -c $B"
    ran = subprocess.run(["bash", "-c", text.replace("llama-server", "echo")], capture_output=True, text=True, env={})
    assert [word for option in read_command(text).options for word in option] == ran.stdout.split()


PIECES = [
    *"(){}[];\n\"'$%!&|=, ", "if ", "; then ", "fi", "case x in ", "esac", "do ", "for a in ", "else ", "param(", "$a",
    "${a", "$(", "@(", ":-", "set ", "goto a", ":a", "call ", "a", "1", " -eq ", "switch ", "f() ", "f", "[int]", "<<a",
]  # fmt: skip


@pytest.mark.slow
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_script_is_read_or_refused(text):
    for start in ("#!/bin/sh", "@echo off", "$env:A = 1"):
        if looks_like_command(whole := f"{start}\n{text}\nllama-server -m a.gguf"):
            assert all(option[0].startswith("-") for option in read_command(whole).options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "f() { f; f; f; }\nf\n",
        "(" * 5000,
        "a=" + "$(" * 5000,
        "if a; then " * 3000,
        "$a = " + "@(" * 5000,
        "@echo off\n" + "".join(f"if exist a goto l{n}\nset V{n}=1\n:l{n}\n" for n in range(300)),
    ],
    ids=["recursion", "brackets", "substitutions", "branches", "arrays", "jumps"],
)
def test_a_script_that_would_take_for_ever_is_read_or_refused_quickly(text):
    began = time.process_time()
    looks_like_command(f"{text}\nllama-server -m a.gguf")
    assert time.process_time() - began < 2
