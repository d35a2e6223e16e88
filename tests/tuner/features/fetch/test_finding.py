"""Which llama-server the survey takes, and what doctor says of them."""

import json
import subprocess
from dataclasses import replace

import pytest
import yaml

import tuner.engines.surveying
import tuner.features.doctor
from app.cli import doctor
from app.main import main
from tests.support import wait_for
from tests.tuner.features.fetch.fixtures import install
from tuner import Control, InputError, JobError, Store, survey
from tuner.core.logs import log_path
from tuner.engines import binary
from tuner.engines.devices_in_use import loading_the_sample
from tuner.engines.places import CHECKED, builds_dir, chosen_server, find_servers
from tuner.engines.surveying import needs_fetching
from tuner.events import Notice, Sampled, SpeedSeen
from tuner.hardware.gpu import Gpu
from tuner.hardware.machine import find_machine
from tuner.measure.slow_start import explaining_a_slow_start

LISTS_A_GPU = 'case "$*" in *--list-devices) echo "  Vulkan0: Radeon (8000 MiB, 7000 MiB free)"; exit;; esac'


@pytest.fixture
def on_path(bare_pc, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path / 'tools'}:.:/usr/bin:/bin")
    return tmp_path / "tools"


def test_the_fetched_one_comes_first_then_path_then_the_usual_places(bare_pc, on_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    install(tmp_path / "llama-server")
    install(builds_dir() / "b2-cuda" / "llama-server")  # it never passed its check
    programs = [
        install(builds_dir() / "b1-cpu" / "llama-server"),
        install(on_path / "llama-server"),
        install(bare_pc / ".llama-app" / "llama"),
        install(bare_pc / "llama.cpp" / "build" / "bin" / "llama-server"),
    ]
    (builds_dir() / "b1-cpu" / CHECKED).touch()
    (bare_pc / "bin").mkdir()
    (bare_pc / "bin" / "llama-server").symlink_to(programs[1])
    assert [found.program for found in find_servers()] == programs
    for typed in ("~/llama.cpp", f'"{programs[3]}" ', f"{programs[3]} serve"):
        assert chosen_server(typed) == programs[3]
    with pytest.raises(InputError, match="not a program"):
        chosen_server("~nobody-at-all/" + "x" * 5000)


def test_one_that_uses_the_gpu_wins_and_a_broken_one_is_named(bare_pc, on_path, real_server, monkeypatch):
    machine = replace(find_machine(), gpus=(Gpu(0, "Radeon", None, 8000, True),))
    monkeypatch.setattr(tuner.engines.surveying, "find_machine", lambda: machine)
    install(on_path / "llama", "echo 'usage: llama {model,stack}'")
    broken = install(bare_pc / ".local" / "bin" / "llama-server", "echo 'error: no libgomp.so.1'; exit 127")
    with pytest.raises(InputError, match=r"libgomp.*No llama-server was found.*gguf-tuner fetch"):
        survey("server")
    for_cpu = install(bare_pc / "bin" / "llama-server", f'exec "{real_server}" "$@"')
    found = survey()
    assert (found.engine.dialect.program, needs_fetching(found)) == (for_cpu, True)
    assert "cannot use your Radeon" in found.warnings[-1]
    for_gpu = install(bare_pc / "llama.cpp" / "llama-server", LISTS_A_GPU, f'exec "{real_server}" "$@"')
    found = survey()
    assert (found.engine.dialect.program, needs_fetching(found)) == (for_gpu, False)
    assert found.warnings == (f"{broken} was passed over, as it does not work: error: no libgomp.so.1.",)


def test_llama_serve_is_found_and_serves(on_path, rig, tmp_path):
    """llama.cpp's own `llama`, linked to the real server and to none of its other tools."""
    on_path.mkdir()
    others = "cli", "completion", "bench", "batched_bench", "fit_params", "quantize", "perplexity", "download"
    stubs = "".join(f"int llama_{name}(int, char **) {{ return 1; }}\n" for name in others)
    (tmp_path / "others.cpp").write_text(stubs + "const char * LICENSES[] = {nullptr};\n")
    includes = [f"-I{rig.SOURCE_DIR / folder}" for folder in ("common", "include", "ggml/include")]
    links = [f"-L{rig.REAL_DIR}", f"-Wl,-rpath,{rig.REAL_DIR}", "-lllama-server-impl", "-lllama-common", "-lllama"]
    sources = rig.SOURCE_DIR / "app" / "llama.cpp", tmp_path / "others.cpp"
    subprocess.run(["g++", *sources, *includes, *links, "-o", on_path / "llama"], check=True)
    engine = survey("server").engine
    assert engine.dialect.start == (str(on_path / "llama"), "serve")
    assert engine.version != "unknown version"
    with loading_the_sample(engine) as child:
        wait_for(lambda: "model loaded" in child.log)


def test_a_slow_first_launch_is_explained_waited_for_and_can_be_stopped(tmp_path, real_server, monkeypatch, caplog):
    monkeypatch.setattr(binary, "SLOW_SECONDS", 0.1)
    slow = install(tmp_path / "llama-server", '[ "$1" = --help ] && sleep 0.4', f'exec "{real_server}" "$@"')
    assert binary.inspect_server(slow).kind == "server"
    assert "virus scan" in caplog.text
    control = Control()
    control.stop()
    with pytest.raises(JobError, match="Stopped"):
        binary.inspect_server(install(tmp_path / "hung", "sleep 600"), control)


@pytest.mark.parametrize(("first_speed_at", "notices"), [(15, []), (90, [26])])
def test_only_a_slow_first_load_gets_a_notice(first_speed_at, notices):
    run = (SpeedSeen(at, 0, "pp", 1) if at == first_speed_at else Sampled(at, None) for at in range(5, 200))
    assert [event.at for event in explaining_a_slow_start(run) if isinstance(event, Notice)] == notices


def test_doctor_reports_what_is_broken_changes_nothing_and_keeps_secrets(bare_pc, real_server, monkeypatch, capsys):
    install(bare_pc / "bin" / "llama-server", "kill -s SEGV $$")
    install(bare_pc / ".lmstudio" / "models" / "a.gguf")
    Store().path.parent.mkdir()
    Store().path.write_text("no database " * 100)
    for name in ("LLAMA_API_KEY", "HF_TOKEN", "LLAMA_ARG_MODEL_URL", "GGUF_TUNER_RELEASES"):
        monkeypatch.setenv(name, "hush")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    monkeypatch.setattr(tuner.features.doctor, "find_machine", lambda: 1 / 0)
    assert main(["doctor", "--json", "--server", str(real_server)]) == 0
    text = capsys.readouterr().out
    found = json.loads(text)
    assert "hush" not in text and str(bare_pc) not in text
    chosen, usual, embedded = found["engines"]
    assert (chosen["devices"], usual["program"], embedded["devices"]) == ([], "~/bin/llama-server", [])
    assert "SIGSEGV" in usual["error"] and "ZeroDivisionError" in found["machine"]["error"]
    assert "not a database" in found["data"]["sessions"]["error"]
    beside_the_log = set(Store().path.parent.iterdir()) - {log_path(), log_path().with_name("log.lock")}
    assert [path.read_text() for path in beside_the_log] == ["no database " * 100]
    assert "SIGSEGV" in log_path().read_text() and "hush" not in log_path().read_text()
    assert {"source": "LM Studio", "folder": "~/.lmstudio/models", "models": 1} in found["model_folders"]
    assert (found["variables"]["LLAMA_API_KEY"], found["variables"]["CUDA_VISIBLE_DEVICES"]) == ("(set)", "1")

    monkeypatch.setattr(doctor, "examine", lambda _: found)
    assert main(["doctor"]) == 0
    text = capsys.readouterr().out
    assert "- kind: server\n  program: ~/bin/llama-server\n" in text
    assert yaml.safe_load(text) == found
