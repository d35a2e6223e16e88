"""Running the tuned command on a real llama-server."""

import contextlib
import os
import socket
import subprocess
import sys
from dataclasses import replace

import httpx
import psutil
import pytest

import tuner
from tests.support import is_alive, wait_for
from tests.support.exported_sessions import AWKWARD, copied, session_of
from tests.support.runs import linux_only
from tuner import Control, InputError, JobError
from tuner.core.logs import log_path, logging_to_file
from tuner.engines.loopback import free_port
from tuner.features.serve import serve

pytestmark = linux_only


def server_under(parent, model):
    return next(p for p in parent.children(recursive=True) if str(model) in p.cmdline() and p.name() != "sh")


@contextlib.contextmanager
def ready(session):
    with contextlib.closing(serve(session, Control())) as states:
        state = next(state for state in states if state.is_ready)
        yield state, server_under(psutil.Process(), session.setup.model.path)


def test_it_is_the_tuned_command_on_loopback_behind_its_key(sample, engine, tmp_path, monkeypatch):
    port, model = free_port(), copied(sample, tmp_path / AWKWARD)
    flags = f"--top-k 7 --host 127.0.0.2 --port {port} --api-prefix /llm --api-key hunter2"
    session = session_of(model, engine, flags, variables="GGML_SOME=1")
    for no_key in ("", " ,"):
        monkeypatch.setenv("LLAMA_API_KEY", no_key)
        with pytest.raises(InputError, match="Set LLAMA_API_KEY first"):
            next(serve(session, Control()))

    monkeypatch.setenv("LLAMA_API_KEY", "opensesame")
    monkeypatch.setenv("LLAMA_ARG_CACHE_TYPE_K", "q4_0")
    with ready(session) as (state, process):
        assert process.cmdline() == [
            *session.argv[:-6],
            "--api-prefix",
            "/llm",
            "--cors-origins",
            "localhost",
            "--host",
            "127.0.0.1",
            "--port",
            str(port),
        ]
        assert [tuple(c.laddr) for c in process.net_connections() if c.status == "LISTEN"] == [("127.0.0.1", port)]
        assert process.environ()["GGML_SOME"] == "1" and "LLAMA_ARG_CACHE_TYPE_K" not in process.environ()
        for key, status in (("other", 401), ("opensesame", 200)):
            reply = httpx.get(f"{state.address}/props", headers={"Authorization": f"Bearer {key}"}, trust_env=False)
            assert reply.status_code == status
        foreign = {"Authorization": "Bearer opensesame", "Origin": "https://example.com"}
        assert httpx.get(f"{state.address}/props", headers=foreign, trust_env=False).status_code == 403
        assert "127.0.0.2" in state.notes[0] and state.log and "opensesame" not in state.log
        with pytest.raises(JobError, match="running a server"):
            next(tuner.tune(session.setup.options))
        with pytest.raises(tuner.TunerError, match="401"):  # it is reached, though it is not given the key
            tuner.probe(tuner.ProbeOptions(url=state.address))
    assert not is_alive(process)


def test_a_taken_port_gives_way_to_a_free_one(sample, engine):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        with ready(session_of(sample, engine, f"--port {port}")) as (state, _):
            assert str(port) not in state.address and state.notes == (f"Port {port} is taken, so it has another.",)


def test_a_server_that_fails_says_why_and_leaves_its_log(sample, engine, tmp_path):
    session = session_of(model := copied(sample, tmp_path / "gone"), engine, f"--port {free_port()}")
    os.truncate(model, 0)
    states = []
    with pytest.raises(JobError, match="ended with exit code 1"), logging_to_file():
        states.extend(serve(session, Control()))
    assert str(model) in states[-1].log and not states[-1].is_ready
    assert "failed to load model" in log_path().read_text()


def test_a_prompt_that_the_server_prints_stays_out_of_the_log_file(sample, engine):
    session, prompt = session_of(sample, engine, f"--port {free_port()} --verbose"), "confidential"
    with logging_to_file(debug=True), contextlib.closing(serve(session, Control())) as states:
        address = next(state.address for state in states if state.is_ready)
        request = {"prompt": prompt, "n_predict": 1, "stream": True}
        httpx.post(f"{address}/completion", json=request, trust_env=False)
        server_under(psutil.Process(), sample).terminate()
        with pytest.raises(JobError, match="has stopped"):
            for state in states:
                printed = state.log
    assert prompt in printed
    assert "--verbose" in log_path().read_text() and prompt not in log_path().read_text()


def test_nothing_runs_from_an_imported_session_or_without_a_server(sample, engine):
    session = session_of(sample, engine, "--log-file theirs.log")
    with pytest.raises(InputError, match=r"imported, and would run.*--log-file theirs\.log"):
        next(serve(replace(session, imported=True), Control()))
    session.result = replace(session.result, argv=("absent-server", *session.argv[1:]))
    with pytest.raises(InputError, match="absent-server is not here"):
        next(serve(session, Control()))


def test_the_server_dies_with_the_app(sample, engine):
    session = session_of(sample, engine, f"--port {free_port()}")
    program = (
        "import tuner; from tuner.features.serve import serve\n"
        f"for state in serve(tuner.Store().load({session.id!r}), tuner.Control()):\n"
        "    if state.is_ready: print(flush=True)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as app:
        try:
            assert app.stdout.readline()
            server = server_under(psutil.Process(app.pid), sample)
        finally:
            app.kill()
    wait_for(lambda: not is_alive(server))
