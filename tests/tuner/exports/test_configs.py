"""Configs for other programs, loaded by those programs where that is quick. benchmarks/exports.py loads Ollama's."""

import ast
import contextlib
import itertools
import json
import os
import shlex
import subprocess
import sys
from dataclasses import replace

import httpx
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import tuner
from tests.support import CARD, wait_for
from tests.support.exported_sessions import AWKWARD, SMALL, comments_of, copied, session_of
from tests.support.runs import linux_only
from tuner import Config, InputError
from tuner.engines.loopback import free_port
from tuner.engines.process import Child
from tuner.exports import ollama, router
from tuner.exports.formats import export_notes
from tuner.predict.memory.formula import Formula, Slots
from tuner.records.engine_info import Device

pytestmark = linux_only
CONFIGS = ("router", "llama-swap", "ollama", "llama-cpp-python")
CARDS = (CARD, Device("CUDA1", "Another GPU", 8192, 8000))


@contextlib.contextmanager
def started(argv, port, variables=(), folder=None):
    child = Child(argv, os.environ | dict(variables), folder=folder)

    def is_up():
        assert child.wait(0) is None, child.log
        with contextlib.suppress(httpx.HTTPError):
            return client.get("/health").is_success

    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client:
            wait_for(is_up)
            yield client
    finally:
        child.kill()


def complete(client, key="", model=""):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return client.post("/completion", json={"model": model, "prompt": [1, 2], "n_predict": 1}, headers=headers)


def python_arguments(session):
    (call,) = [n.value for n in ast.parse(tuner.export_text(session, "llama-cpp-python")).body if is_llama(n)]
    return {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}


def is_llama(node):
    return isinstance(node, ast.Assign) and node.targets[0].id == "llm"


def modelfile(session):
    lines = [line for line in tuner.export_text(session, "ollama").splitlines() if not line.startswith("#")]
    return dict(line.removeprefix("PARAMETER ").split(" ", 1) for line in lines)


def test_the_real_router_serves_the_preset_but_never_without_the_key(sample, engine, tmp_path):
    model, port = copied(sample, tmp_path / AWKWARD), free_port()
    flags = f"--top-k 7 --no-warmup -ot attn_q=CPU -ot attn_k=CPU --port {port} --api-key hunter2"
    session = session_of(model, engine, flags, replace(SMALL, ncmoe=2))
    tuner.export_file(session, "router", preset := tmp_path / "presets.ini")
    start = ["bash", "-c", preset.read_text().split("and start: ")[1].splitlines()[0]]
    key = {"LLAMA_API_KEY": "k", "LLAMA_CACHE": str(tmp_path / "cache")}
    for variables, words in (({}, "Set LLAMA_API_KEY"), (key, router.GUARD)):
        done = subprocess.run(start, cwd=tmp_path, env=os.environ | variables, capture_output=True, timeout=60)
        assert done.returncode and words.encode() in done.stderr + done.stdout

    preset.write_text("".join(preset.read_text().splitlines(keepends=True)[:-1]))
    with started(start, port, key, tmp_path) as client:
        assert complete(client, model="tiny-model").status_code == 401
        settings = complete(client, "k", "tiny-model").json()["generation_settings"]
        listed = client.get("/models", headers={"Authorization": "Bearer k"}).json()["data"]
    (words,) = [entry["status"]["args"] for entry in listed if entry["id"] == "tiny-model"]
    given = dict(itertools.pairwise(words))
    assert (settings["top_k"], given["--model"], given["--ubatch-size"]) == (7, str(model), "128")
    assert given["--override-tensor"].startswith(r"attn_q=CPU,attn_k=CPU,blk\.(0|1)\.ffn_")
    assert "--no-warmup" in words and "--n-cpu-moe" not in words


def test_the_llama_swap_entry_starts_a_protected_server_on_loopback(sample, engine, tmp_path):
    model, port = copied(sample, tmp_path / f"{AWKWARD} #1; a: b"), free_port()
    session = session_of(model, engine, "--host 0.0.0.0 --port 81 --api-key hunter2", variables="GGML_SOME=1")
    text = tuner.export_text(session, "llama-swap")
    config = yaml.safe_load(text.replace("${env.LLAMA_API_KEY}", "k").replace("${PORT}", str(port)))
    entry = config["models"]["tiny-model"]
    argv, variables = shlex.split(entry["cmd"]), dict(each.split("=") for each in entry["env"])
    assert argv == [*session.argv[:-4], "--host", "127.0.0.1", "--port", str(port)]
    assert (config["apiKeys"], variables) == (["k"], {"GGML_SOME": "1", "LLAMA_API_KEY": "k"})
    assert "--listen 0.0.0.0:81" in text and entry["proxy"] == f"http://127.0.0.1:{port}"
    with started(argv, port, variables) as client:
        assert [complete(client, key).status_code for key in ("", "k")] == [401, 200]


def test_llama_swap_on_windows_gets_windows_quoting(sample, engine):
    session = session_of(sample, engine)
    session.setup = replace(session.setup, machine=replace(session.setup.machine, system="Windows"))
    words = "-m", r"C:\Jo's models\a.gguf", "--path", "C:\\ui\\", "--chat-template-kwargs", '{"a":1}'
    session.result = replace(session.result, argv=(r"C:\llama\llama-server.exe", *words))
    (entry,) = yaml.safe_load(tuner.export_text(session, "llama-swap"))["models"].values()
    assert entry["cmd"].splitlines()[:4] == [
        r"C:\llama\llama-server.exe",
        r'''-m "C:\Jo's models\a.gguf"''',
        r'--path "C:\ui\\"',
        r"--chat-template-kwargs {\"a\":1}",
    ]


def test_llama_cpp_python_loads_the_arguments(sample, engine, tmp_path):
    model = copied(sample, tmp_path / f"{AWKWARD} #1;\n")
    session = session_of(model, engine, "-ctk q8_0 -ctv q8_0 --no-mmap --temp 0.3", variables="GGML_SOME=1")
    session.setup = replace(session.setup, model=replace(session.setup.model, name="coding: fast\nimport absent"))
    tuner.export_file(session, "llama-cpp-python", file := tmp_path / "tuned.py")
    with file.open("a") as program:
        program.write(
            "import json, llama_cpp as c\nllm.create_completion([1, 2], max_tokens=1, **SAMPLING)\n"
            "p = llm.context_params\nprint(json.dumps([llm.n_ctx(), p.n_ubatch, p.n_threads_batch, SAMPLING, "
            "p.type_v == c.GGML_TYPE_Q8_0, llm.model_params.load_mode == c.LLAMA_LOAD_MODE_NONE, "
            "os.environ['GGML_SOME']]))"
        )
    done = subprocess.run([sys.executable, file], capture_output=True, timeout=120)
    assert json.loads(done.stdout or "0") == [512, 128, 1, {"temperature": 0.3}, True, True, "1"], done.stderr


def test_a_modelfile_has_what_ollama_takes(sample, engine):
    flags = "--temp 0.6 --no-mmap -ctk q8_0 -ctv q8_0"
    session = session_of(sample, replace(engine, devices=(CARD,)), flags, replace(SMALL, ngl=3), users=2)
    assert modelfile(session) == {
        "FROM": str(sample), "num_ctx": "512", "num_gpu": "3", "num_batch": "128", "num_thread": "1",
        "use_mmap": "false", "temperature": "0.6",
    }  # fmt: skip
    assert "OLLAMA_NUM_PARALLEL=2 OLLAMA_FLASH_ATTENTION=1 OLLAMA_KV_CACHE_TYPE=q8_0" in comments_of(session, "ollama")
    for key in ("--api-key hunter2", "--api-key-file keys.txt"):
        assert list(modelfile(session_of(sample, engine, key)))[-1] == ollama.GUARD


def test_whole_layers_stand_in_where_parts_of_them_cannot_be_moved(sample, engine):
    layers = len(tuner.open_model(sample).layers)
    config = replace(SMALL, ngl=layers + 1, ncmoe=layers, ncffn=layers)
    session = session_of(sample, replace(engine, devices=(CARD,)), config=config)
    assert python_arguments(session)["n_gpu_layers"] == layers + 1  # with room to spare
    session.trials = [replace(session.trials[0], least_free_mib={"CUDA0": 0})]
    count, formula = python_arguments(session)["n_gpu_layers"], Formula(session.setup.model, [CARD], Slots(512))
    ours, tuned, more = (
        formula.buffers(each)["CUDA0"].total_mib
        for each in (replace(SMALL, ngl=count), config, replace(SMALL, ngl=count + 1))
    )
    assert ours <= tuned < more and "num_gpu" not in modelfile(session)
    assert all("-ncmoe" in export_notes(session, form)[0] for form in ("ollama", "llama-cpp-python"))


def test_llama_gets_fewer_layers_where_its_logits_would_not_fit(sample, engine):
    session = session_of(sample, replace(engine, devices=(CARD,)), config=replace(SMALL, ngl=3))
    session.setup = replace(session.setup, model=replace(session.setup.model, vocabulary=150_000))
    assert python_arguments(session)["n_gpu_layers"] == 3 and not export_notes(session, "llama-cpp-python")
    session.trials = [replace(session.trials[0], least_free_mib={"CUDA0": 0})]
    assert python_arguments(session)["n_gpu_layers"] < 3 and "logits" in comments_of(session, "llama-cpp-python")


@pytest.mark.parametrize(
    ("devices", "split", "shares"),
    [("CUDA0,CUDA1", "3,1", [3, 1]), ("CUDA1,CUDA0", "3,1", [1, 3]), ("CUDA1", None, [0, 8000]), ("none", None, None)],
)
def test_devices_and_their_split(sample, engine, devices, split, shares):
    session = session_of(sample, replace(engine, devices=CARDS), config=Config(ngl=3, devices=devices, split=split))
    arguments = python_arguments(session)
    assert (arguments.get("tensor_split"), arguments["n_gpu_layers"]) == (shares, 3 if shares else 0)
    assert f"device = {devices}" in tuner.export_text(session, "router")
    assert "-dev" in comments_of(session, "ollama") if shares else modelfile(session)["num_gpu"] == "0"


@pytest.mark.parametrize("form", CONFIGS)
def test_what_the_command_had_is_carried_or_named(sample, engine, form):
    flags = "--xtc-threshold 0.2 --metrics --port 81 --api-key hunter2 --control-vector-layer-range 1 2"
    session = session_of(sample, engine, flags, variables="CUDA_VISIBLE_DEVICES=1")
    text = tuner.export_text(session, form)
    for words in ("xtc-threshold", "metrics", "--port", "layer-range", "LLAMA_API_KEY", "CUDA_VISIBLE"):
        assert words in text
    assert "hunter" not in text and all(note in comments_of(session, form) for note in export_notes(session, form))


@pytest.mark.parametrize(
    ("form", "name"), [("router", "a#b"), ("router", "a;b"), ("llama-swap", "${PORT}"), ("ollama", "a\u00a0b")]
)
def test_a_path_that_cannot_survive_is_refused(sample, engine, tmp_path, form, name):
    session = session_of(copied(sample, tmp_path / name), engine)
    with pytest.raises(InputError, match="Rename the file"):
        tuner.export_file(session, form, tmp_path / "config")
    assert not (tmp_path / "config").exists()


def test_any_path_survives_or_is_refused(sample, engine):
    session = session_of(sample, engine)

    def in_llama_swap(session):
        return shlex.split(
            *(e["cmd"] for e in yaml.safe_load(tuner.export_text(session, "llama-swap"))["models"].values())
        )[2]

    @given(st.text(st.sampled_from(" '\"$%#;:{}\\\n\tя") | st.characters(), max_size=8))
    def check(name):
        path = f"/{name}"
        session.setup = replace(session.setup, model=replace(session.setup.model, path=path, name=name))
        session.result = replace(session.result, argv=("llama-server", "-m", path))
        assert python_arguments(session)["model_path"] == path
        with contextlib.suppress(InputError):
            assert in_llama_swap(session) == path

    check()
