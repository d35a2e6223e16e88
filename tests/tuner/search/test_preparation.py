"""What is set up is what the user has, and is safe."""

import contextlib
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tuner
from tests.support import CARD, COMMAND, SMALL, setup_for
from tuner import Config, InputError, Options, WhatIf
from tuner.engines import surveying
from tuner.engines.embedded import OWN_DIALECT
from tuner.engines.loopback import LoopbackServer
from tuner.engines.places import FoundServer
from tuner.hardware.gpu import Gpu
from tuner.llamacpp.argv import export_argv
from tuner.records.engine_info import EngineInfo
from tuner.search.preparation import prepare
from tuner.sessions.compatibility import differences, earlier_trials
from tuner.sessions.store import Store

TUNED = Config(ubatch=128, threads=1)
INTEGRATED = Gpu(0, "Intel UHD Graphics", None, None, shared=True, unified=True)


@pytest.fixture
def options(sample, real_server):
    return Options(model=sample, server=real_server, ctx=512)


@pytest.fixture
def with_gpu(monkeypatch, sample):
    def install(*gpus):
        machine = setup_for(sample).machine
        monkeypatch.setattr(surveying, "find_machine", lambda: replace(machine, gpus=gpus or machine.gpus))

    return install


@pytest.fixture
def config_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "llama.cpp").mkdir()
    return tmp_path / "llama.cpp" / "config.ini"


def test_a_card_that_no_engine_sees_needs_consent(options, with_gpu):
    with_gpu()
    with pytest.raises(InputError, match=r"cannot use your Some GPU.*--cpu-only"):
        prepare(options)
    command = tuner.read_command("llama-server -ngl 99 -c 512").for_tuning()
    for consent in ({"cpu_only": True}, {"fixed_flags": ("-dev", "none")}, {"fixed_flags": ("-ngl", "0")}):
        setup = prepare(replace(options, command=command, **consent))
        for config in (Config(), setup.yours.config, replace(TUNED, **setup.fixed.pinned.settings())):
            words = " ".join(export_argv(setup, config))
            assert "-dev none" in words and "--fit off" not in words


def test_an_integrated_adapter_needs_none(options, with_gpu):
    assert not {"-dev", "--fit"} & set(export_argv(prepare(options), TUNED))
    with_gpu(INTEGRATED)
    assert "-dev none" in " ".join(export_argv(prepare(options), TUNED))


def test_the_engine_that_sees_the_gpu_is_preferred(real_server, with_gpu, monkeypatch):
    with_gpu()
    monkeypatch.setattr(surveying, "find_servers", lambda: [FoundServer(str(real_server), "PATH")])
    monkeypatch.setattr(
        surveying, "inspect_embedded", lambda *_, **__: EngineInfo("embedded", "1", (CARD,), OWN_DIALECT)
    )
    found = tuner.survey()
    assert found.engine.devices == (CARD,) and surveying.needs_fetching(found)
    assert tuner.survey(cpu_only=True).engine.kind == tuner.survey(server=real_server).engine.kind == "server"


def test_the_shell_s_variables_and_config_ini_are_conditions(options, config_file, monkeypatch):
    before = prepare(options)
    events = tuner.tune(options)
    with contextlib.closing(events):
        next(event for event in events if isinstance(event, tuner.events.TrialEnded))
    assert earlier_trials(Store(), before)

    with monkeypatch.context() as patch:
        for name, value in {
            "GGML_OP_OFFLOAD_MIN_BATCH": "16",
            "CUDA_VISIBLE_DEVICES": "",
            "CUDA_VERSION": "12",
        }.items():
            patch.setenv(name, value)
        now = prepare(options)
    added = dict(now.fixed.environment.items() - before.fixed.environment.items())
    assert added == {"GGML_OP_OFFLOAD_MIN_BATCH": "16", "CUDA_VISIBLE_DEVICES": "-1"}
    assert "variable CUDA_VISIBLE_DEVICES" in differences(before, now) and not earlier_trials(Store(), now)

    config_file.write_text("[*]\nno-kv-offload = true\n")
    now = prepare(options)
    assert differences(before, now) == ["config.ini of llama.cpp"] and not earlier_trials(Store(), now)


def test_no_server_starts_while_config_ini_would_act(options, config_file, tmp_path):
    config_file.write_text(f"[*]\nlog-file = {tmp_path / 'written'}\n")
    for start in (prepare, tuner.plan, lambda options: LoopbackServer().spawn([options.server, "-m", options.model])):
        with pytest.raises(InputError, match="--log-file"):
            start(options)
    assert not (tmp_path / "written").exists()


def test_who_can_reach_the_export(options, config_file):
    def exposed(*flags):
        setup = prepare(replace(options, fixed_flags=flags))
        return "--cors-origins localhost" in " ".join(export_argv(setup, TUNED)), "no key" in " ".join(setup.warnings)

    assert exposed() == exposed("--host", "::1") == (True, False)
    assert exposed("--host", "0.0.0.0") == (False, True)
    assert exposed("--host", "0.0.0.0", "--api-key-file", "keys") == exposed("--cors-origins", "*") == (False, False)
    config_file.write_text("[*]\nhost = 0.0.0.0\n")
    assert exposed() == (False, True)


def test_paths_after_the_dashes_are_given_in_full(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    setup = prepare(replace(options, fixed_flags=("--chat-template-file=t.jinja", "--log-file", "new.log")))
    assert {str(tmp_path / "t.jinja"), str(tmp_path / "new.log")} <= set(export_argv(setup, TUNED))
    monkeypatch.chdir("/")
    assert prepare(setup.options).fixed == setup.fixed


def test_usual_python_types_are_converted():
    given = Options(
        model=Path("m.gguf"),
        server=Path("s"),
        ctx=2048.0,
        users=np.int64(2),
        budget=np.float32(30),
        seed=None,
        ranges={"ubatch": np.array([64, 128])},
        fixed_flags=["--top-k", 20, "--mmproj", Path("p")],
    )
    flags = "--top-k", "20", "--mmproj", "p"
    plain = Options(model="m.gguf", server="s", ctx=2048, users=2, budget=30.0, ranges={"ubatch": (64, 128)})
    assert repr(given) == repr(replace(plain, fixed_flags=flags)) and "ctx=2048," in repr(given)
    assert [WhatIf(vram_gib=cards).vram_gib for cards in (24, [24], "24", 0)] == [(24,), (24,), (24,), ()]


@pytest.mark.parametrize(
    "wrong", [{"ctx": 2048.5}, {"goal": "fast"}, {"users": True}, {"fixed_flags": "-t 4"}, {"command": "llama-server"}]
)
def test_other_types_are_refused_by_name(wrong):
    with pytest.raises(InputError, match=f"Options.{next(iter(wrong))} cannot be"):
        Options(model="m.gguf", **wrong)


def test_tuning_from_a_running_server_waits_for_its_user(real_server, sample):
    words = [real_server, "-m", sample.name, "-c", "768", "--top-k", "7", "--host", "127.0.0.1", "--port", "0"]
    theirs = subprocess.Popen(words, cwd=sample.parent, stderr=subprocess.DEVNULL)
    command = [*COMMAND, "tune", "--from-running", str(theirs.pid), *SMALL[2:]]
    tuning = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    try:
        assert f"Waiting for you to stop llama-server {theirs.pid}" in tuning.stderr.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            theirs.wait(1)
        assert not Store().entries()
        theirs.kill()
        assert tuning.stderr.readline()
    finally:
        for process in (theirs, tuning):
            process.kill()
            process.communicate()
    session = Store().load(Store().entries()[0].id)
    assert Path(session.setup.engine.dialect.program).samefile(real_server)
    assert (session.setup.workload.ctx, session.setup.fixed.kept) == (768, ("--top-k", "7"))
