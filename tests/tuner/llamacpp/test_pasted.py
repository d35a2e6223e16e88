import re
import shlex
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner import InputError
from tuner.core.text import decode
from tuner.engines.binary import read_flags
from tuner.llamacpp.flag_table import FLAGS, name_of
from tuner.llamacpp.flags import is_flag_variable, option_for
from tuner.llamacpp.pasted import MOST_CHARACTERS, looks_like_command, read_command
from tuner.llamacpp.shells import SHELLS, command_line, script

WANTED = {"model": "a.gguf", "ngl": 20, "ctx": 4096}
LINE = "llama-server -m a.gguf -ngl 20 -c 4096"
SAME = [
    *(
        f"{prompt}{LINE}"
        for prompt in (
            "$ ", "% ", "# ", "> ", "\u276f ", "\u279c  llama git:(main) ", "(base) me@box:~/llama$ ",
            "[me@box llama]$ ",
            "root@box:/app# ", "me@mac llama % ", "bash-5.2$ ", "PS C:\\My Tools> ", "C:\\My Tools>", "!", "~/src $ ",
            "sudo -u llm ", "time nice -n 5 ", "env -i A=b ", "Here's what I've got, and it isn't fast:\n\n",
            "cd /opt && ", "numactl -C 0-3 -m 0 ", "timeout -s 9 60 ", "start \"my server\" /B ",
            "llama-server --version\n",
        )
    ),
    f"I run `{LINE}` and it's slow.",
    f"It's this:\n```sh\n{LINE}\n```\nnot llama-server -m b.gguf -c 2",
    f"{LINE} 2>&1 | tee -c 9 server.log",
    f"{LINE} &> out.log &\nsleep 5; curl -m 3 localhost",
    f"bash -c '{LINE}'",
    f'tmux new -d -s llm "{LINE}"',
    f"alias serve='{LINE}'",
    ': "${N:=20}"\nllama-server -m a.gguf\\ -ngl $N\\ -c $((4 * 1024))',
    "a:\n  cmd: >\n    llama-server -m a.gguf -ngl 20\n    # -c 1\n    -c 4096",
    f"wget -c https://example.invalid/b.gguf\necho llama-server -c 9\n{LINE}\nbuild: 1 with cc\nmain: loading",
    "llama-server \\  \n  -m a.gguf \\\t\n\n  -ngl 20 \\ # all that fit\n  -c 4096",
    "llama-server \\ -m a.gguf \\ -ngl 20 \\-c 4096",
    "llama-server\n  -m a.gguf\n  -ngl\n  20\n  -c 4096\n",
    "llama-server\\\n  -m a.gguf\\\n  -ngl 20\\\n-c 4096",
    "llama-server \\\\\r\n -m a.gguf \\\\\r\n -ngl 20 -c 4096",
    "$ llama-server \\\n> -m a.gguf \\\n> -ngl 20 -c 4096",
    "PS C:\\> .\\llama-server.exe `\n>> -m a.gguf ` \n>> -ngl 20 <# -ngl 9 #> -c 4096",
    "C:\\ai>llama-server ^\nMore? -m a.gguf ^ \nMore? -ngl 20 -c 4096",
    "llama-server.exe ^ -m a.gguf ^ -ngl 20 ` -c 4096",
    "./main --model a.gguf --n_gpu_layers 20 --ctx_size 4096",
    "python -m llama_cpp.server --model a.gguf --n_gpu_layers 20 --n_ctx 4096",
    "-m a.gguf --gpu-layers=20 -c4096",
    "./my-build -m a.gguf --ngl 20 -ctx-size 4096",
    '"$BIN" -m a.gguf -ngl 20 -c 4096 "$@"',
    "llama-server\u00a0\u2013m\u00a0\u201ea.gguf\u201c \u2013ngl 20 \u2011\u2011ctx\u2011size \u20184096\u2019\u200b",
    "LLAMA_ARG_MODEL=a.gguf LLAMA_ARG_CTX_SIZE=9 LLAMA_ARG_N_GPU_LAYERS=20 llama-server -c 4096",
    "export LLAMA_ARG_MODEL=a.gguf LLAMA_ARG_CTX_SIZE=4096\nexport LLAMA_ARG_N_GPU_LAYERS=20\nllama-server",
    "LLAMA_ARG_MODEL=a.gguf\nLLAMA_ARG_CTX_SIZE=4096\nLLAMA_ARG_N_GPU_LAYERS=20",
    "set -x LLAMA_ARG_CTX_SIZE 4096; llama-server -m a.gguf -ngl 20",
    'set -euo pipefail\nN=20; ARGS="-ngl $N"\nARGS+=" -c ${C:-${D:-4096}}"\nllama-server -m a.gguf $ARGS',
    'ARGS=(\n  -m "a.gguf"  # it\'s small\n  -ngl 20\n)\nARGS+=(-c 4096)\nllama-server "${ARGS[@]}"',
    "set OPTS=-ngl 20 -c 4096\n:: llama-server -c 1\nllama-server.exe -m a.gguf %opts%",
    "$Model = 'a.gguf'\n$n = 20\n$env:LLAMA_ARG_CTX_SIZE=4096\n.\\llama-server.exe -m $model -ngl $n",
    '$flags = @(\n  "-m", "a.gguf",\n  "-ngl", 20, "-c", "4096"\n)\n& .\\llama-server.exe @flags',
    'Start-Process -FilePath llama-server.exe -ArgumentList "-m a.gguf -ngl 20 -c 4096" -NoNewWindow',
    'subprocess.run(["llama-server", "-m", "a.gguf", "-ngl", "20", "-c", "4096"])',
    'FROM example/llama.cpp:server\nENV LLAMA_ARG_CTX_SIZE=4096\nCMD ["-m", "a.gguf", "-ngl", "20"]',
    "podman run -dit --name=x -m 8g --env=LLAMA_ARG_CTX_SIZE=4096 -c 2 my/image:full --server -m a.gguf -ngl 20",
    f"sudo docker run --rm --entrypoint '' -t llama-server {LINE}",
    "services:\n  db:\n    image: db\n    command: db -c x=1\n  llm:\n    image: llama.cpp\n    environment:\n"
    "      - LLAMA_ARG_CTX_SIZE=4096\n    command: >\n      -m a.gguf\n      -ngl ${N:-20}",
    "containers:\n- image: llama.cpp\n  args: [-m, a.gguf, -ngl, 20]\n"
    "  env:\n  - {name: LLAMA_ARG_CTX_SIZE, value: 4096}",
    "[Service]\nExecStart=\nExecStart=-/bin/llama-server -m ${M} \\\n# -c 1 \\\n  -ngl 20\n"
    'Environment=M=a.gguf "LLAMA_ARG_CTX_SIZE=4096"\nExecStop=/bin/kill -t 9',
    "version = 1\n[*]\nc = 4096 ; shared\n[a]\nmodel=a.gguf\nLLAMA_ARG_N_GPU_LAYERS = 20\n[b]\nmodel = b.gguf\nngl = 1",
    "[a]\nMODEL\u00a0= a.gguf\nNGL = 20\nCtx-Size = 4096",
    "services:\n\tllm:\n\t\tcommand:\n\t\t\t- -m\n\t\t\t- a.gguf\n\t\t\t- -ngl 20\n\t\t\t- --ctx-size=4096",
    "model = a.gguf\nn_gpu_layers = 20\nctx-size = 4096",
]  # fmt: skip


def ids_in(text):
    return {remark.id: remark.figures for remark in read_command(text).remarks}


@pytest.mark.parametrize("text", SAME)
def test_every_shape_of_one_command_reads_alike(text):
    command = read_command(text)
    assert (command.settings, command.kept) == (WANTED, ())


def test_look_alike_flags_set_nothing():
    others = "-md d.gguf -ngld 9 -cd 512 -td 2 -tbd 3 -ctkd q4_0 -C ff -cb -ts 1,1 --threads-http 4 -n -1 -mm p.gguf"
    command = read_command(f"{LINE} {others} --alias '-ub 7' --ncmoe-x 4")
    assert command.settings == WANTED
    assert command.kept == (*others.split(), "--alias", "-ub 7", "--ncmoe-x", "4")


@pytest.mark.parametrize(
    ("text", "model"),
    [
        (r"llama-server -m /my\ models/a.gguf", "/my models/a.gguf"),
        (r"llama-server -m C:\models\new\a.gguf", r"C:\models\new\a.gguf"),
        (r'llama-server -m "\\nas\share\a.gguf"', r"\\nas\share\a.gguf"),
        (r"llama-server -m models\a.gguf", r"models\a.gguf"),
        (r"llama-server.exe -m C:\Users\O'Neil\a.gguf -a 'x'", r"C:\Users\O'Neil\a.gguf"),
        ("llama-server -m /home/d\u2019arc/a\u2013b#1.gguf", "/home/d\u2019arc/a\u2013b#1.gguf"),
        (r".\llama-server.exe -m 'C:\O''Brien\a.gguf'", r"C:\O'Brien\a.gguf"),
        ("& llama-server -m 'it''s.gguf'", "it's.gguf"),
        ("llama-server -m 'it''s.gguf'", "its.gguf"),
        ("Start-Process llama-server -ArgumentList '-m a.gguf' -NoNewWindow", "a.gguf"),
        ("llama-server -m '$HOME/模型.gguf'", "$HOME/模型.gguf"),
        ("D='/my models'\nllama-server -m $D/a.gguf", "/my models/a.gguf"),
        ("llama-server -m x.gguf -hf lab/A-GGUF:Q4_0", "lab/A-GGUF:Q4_0"),
    ],
)
def test_paths_keep_their_characters(text, model):
    assert read_command(text).settings == {"model": model}


@pytest.mark.parametrize(
    "quoted", ["'{\"a\": 1}'", '"{\\"a\\": 1}"', "\u2018{\u201ca\u201d: 1}\u2019", '"{\\"a\\": 1}" ^\n']
)
def test_json_values_survive(quoted):
    command = read_command(f"llama-server --chat-template-kwargs {quoted} -c 64")
    assert (command.kept, command.ctx) == (("--chat-template-kwargs", '{"a": 1}'), 64)


def test_switches_from_variables_and_presets():
    assert read_command(f"LLAMA_ARG_NO_MMAP=1 LLAMA_ARG_JINJA=0 LLAMA_ARG_MLOCK=0 {LINE}").kept == (
        "--no-mmap",
        "--no-jinja",
    )
    assert read_command("[a]\nmodel = a.gguf\nmmap = false\nno-warmup = true").kept == ("--no-mmap", "--no-warmup")


def test_of_several_commands_the_one_for_the_model_is_read():
    text = "models:\n  a:\n    cmd: llama-server -m /x/a.gguf -c 64\n  b:\n    cmd: llama-server -m /x/b.gguf -c 128"
    assert (read_command(text).ctx, read_command(text, "/elsewhere/b.gguf").ctx) == (64, 128)
    assert ids_in(text)["several-commands"] == {"commands": 2}


def test_broken_yaml_is_refused_rather_than_half_read():
    with pytest.raises(InputError, match="broken YAML near line 4"):
        read_command("llm:\n    command:\n    - -m\n  - a.gguf\n    - -np\n    - 4")


def test_traps_are_named_with_their_figures():
    found = ids_in("LLAMA_ARG_BATCH=1024 llama-server -m a.gguf -c 32768 -np 4 -ub 4096 -ngl 9 -t 8k --host 0.0.0.0")
    assert found["context-divided"]["tokens_per_slot"] == 8192
    assert found["ubatch-cut"]["effective_ubatch"] == 1024
    assert found["hidden-variable"] == {"variable": "LLAMA_ARG_BATCH"}
    assert {"fit-gives-up", "value-cut-short", "open-to-network"} <= found.keys()
    assert ids_in("llama-server -m a.gguf -c 4096 -ub 1024 -ngl auto") == {}
    assert "context-divided" not in ids_in("llama-server -m a.gguf -c 4096 -np 2 -kvu")


@pytest.mark.parametrize(
    "text",
    [
        f"{LINE} --api-key hunter2",
        f"{LINE} --api_key=hunter2 -hft hunter2 --connect-code hunter2",
        f"{LINE} \u2013api-key -hunter2 hunter2",
        f"{LINE} --apikey hunter2",
        f"{LINE} --api-key'hunter2'",
        f"{LINE} --header 'Authorization: Bearer hunter2'",
        f"{LINE} --api-key $(echo hunter2)",
        f"{LINE} --api-key ${{KEY:-hunter2}}",
        f"KEY=hunter2\n{LINE} --api-key $KEY --alias x-$KEY",
        f"LLAMA_API_KEY=hunter2 HF_TOKEN=hunter2 GGML_SECRET=hunter2 OTHER=hunter2 {LINE}",
        f"docker run -e LLAMA_API_KEY=hunter2 image {LINE} -mmu https://me:hunter2@example.invalid/p?token=hunter2",
        f"""{LINE} --ui-config '{{"apiKey": "hunter2"}}' --api-key x""",
        "[a]\nmodel = a.gguf\napi-key = hunter2",
    ],
)
def test_secrets_are_dropped_but_still_asked_for(text):
    command = read_command(text)
    assert "hunter2" not in repr(command)
    assert {"variable": "LLAMA_API_KEY"} in [remark.figures for remark in command.remarks]


def test_a_hub_token_is_asked_for_only_where_something_is_downloaded():
    for source, is_needed in (("-m a.gguf", False), ("-hf lab/A-GGUF", True), ("-m a.gguf -hfd lab/B-GGUF", True)):
        flags = read_command(f"HF_TOKEN=hunter2 llama-server {source}").for_tuning().flags
        assert ("$HF_TOKEN" in repr(flags)) == is_needed


def test_only_harmless_variables_carry_over():
    command = read_command(f"CUDA_VISIBLE_DEVICES=1,0 LD_PRELOAD=x.so GGML_BACKEND_PATH=x.so GGML_A='1;b' {LINE}")
    assert command.env == {"CUDA_VISIBLE_DEVICES": "1,0"}


def test_nothing_is_run(tmp_path):
    mark = tmp_path / "ran"
    command = read_command(f"X=$(touch {mark})\ntouch {mark}; {LINE} -a `touch {mark}` -t $(touch {mark}) > {mark}")
    assert command.settings == WANTED and not mark.exists()


@pytest.mark.parametrize(
    "text",
    ["", "llama-server", "users,t/s\n1,20\n2,38", "vllm serve lab/A --port 8000", "git commit -m x", "[a]\nb = c"],
)
def test_other_text_is_no_command(text):
    assert not looks_like_command(text)


@pytest.mark.parametrize(
    "text",
    [
        LINE + " " * MOST_CHARACTERS,
        "A=xxxxxxxxxx\n" + "A=$A$A\n" * 60 + LINE,
        "macros:\n  a: '${a}${a}${a}${a}${a}${a}${a}${a}'\nmodels:\n  m:\n    cmd: llama-server -c 1 ${a}",
        LINE + " -v" * 3000,
    ],
    ids=["long", "doubling variables", "doubling macros", "many words"],
)
def test_text_past_a_limit_is_refused_quickly(text):
    began = time.process_time()
    with pytest.raises(InputError, match="Paste"):
        read_command(text)
    assert time.process_time() - began < 1


PIECES = [*"\\`^\"'#$%(){}[];|&<>=,:\n ", "llama-server ", "-c ", "-m ", "-fa ", "9 ", "docker run ", "cmd: ", "“", "A"]


@pytest.mark.slow
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=30).map("".join))
def test_any_text_is_read_or_refused(text):
    for whole in (text, f"{LINE} {text}", f"{text}\n{LINE}"):
        if looks_like_command(whole):
            assert all(option[0].startswith("-") for option in read_command(whole).options)


@given(st.text(" !\"#$%&'()*+,;<=>?@[\\]^`{|}~aé模", min_size=1, max_size=12))
def test_what_bash_would_pass_on_is_what_is_read(value):
    assert read_command(shlex.join([*LINE.split(), "-ot", value])).kept == ("-ot", value)


@pytest.mark.parametrize("shell", SHELLS)
def test_our_own_exports_read_back(shell):
    argv = ["/my tools/llama-server", "-m", "/my models/a.gguf", "-c", "64", "-ot", r"blk\.(1|2)\.ffn=CPU"]
    for text in (command_line(argv, shell), decode(script(argv, shell, ["It's tuned"]))):
        command = read_command(text)
        assert (command.settings, command.kept) == ({"model": argv[2], "ctx": 64}, tuple(argv[-2:]))


def test_the_catalogue_agrees_with_a_real_help(real_server):
    usage = subprocess.run([real_server, "--help"], capture_output=True, text=True, check=True).stdout
    assert {
        flag for flag, valued in read_flags(usage).items() if flag in FLAGS and valued != bool(FLAGS[flag].values)
    } == set()
    for flag, variable in re.findall(r"(?m)^(-[\w-]+)(?:.*\n )*?.*\(env: (\w+)\)", usage):
        if is_flag_variable(variable):
            assert name_of(option_for(variable, "1")[0]) == name_of(flag), variable
