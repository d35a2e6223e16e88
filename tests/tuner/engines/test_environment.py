"""Each child has an environment of its own, and this process's is never changed."""

import ast
import contextlib
import os
import sys
from pathlib import Path

import psutil
import pytest

import tuner
from tuner import Config, Options
from tuner.core.generators import finish
from tuner.engines import embedded, process
from tuner.engines.embedded import EmbeddedEngine
from tuner.engines.process import Child
from tuner.events import TrialStarted
from tuner.search.preparation import prepare

ROOT = Path(__file__).parents[3]
NAME = "CUDA_VISIBLE_DEVICES"


@pytest.fixture
def started(monkeypatch):
    """The value of CUDA_VISIBLE_DEVICES that each child is started with, in order."""
    values, spawn = [], process._spawn

    def spawn_and_note(argv, ties, **options):
        values.append(options["env"].get(NAME))
        return spawn(argv, ties, **options)

    monkeypatch.delenv(NAME, raising=False)
    monkeypatch.setattr(process, "_spawn", spawn_and_note)
    return values


def test_a_child_gets_our_variables_with_its_own_on_top(monkeypatch):
    for name in ("KEPT", "CHANGED", "UNSET"):
        monkeypatch.setenv(name, "ours")
    code = "import os; print(*map(os.environ.get, ['KEPT', 'CHANGED', 'UNSET', 'ADDED']))"
    child = Child([sys.executable, "-c", code], {"CHANGED": "its", "UNSET": "", "ADDED": "new"})
    assert child.wait(60) == 0
    child.kill()
    assert child.log == "ours its None new"
    assert os.environ["CHANGED"] == "ours" and "ADDED" not in os.environ


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["embedded", "server"])
def test_a_survey_beside_a_run_does_not_get_the_runs_variables(request, sample, started, engine):
    server = str(request.getfixturevalue("real_server")) if engine == "server" else None
    command = tuner.read_command(f"{NAME}=1 llama-server -m '{sample}' -c 512 --top-k 7").for_tuning()
    with contextlib.closing(tuner.tune(Options(model="", command=command, engine=engine, server=server))) as run:
        next(event for event in run if isinstance(event, TrialStarted))
        assert set(started) == {"1"}
        started.clear()

        tuner.survey(engine, server)
        assert set(started) == {None}
        started.clear()

        next(event for event in run if started)
        assert set(started) == {"1"}


@pytest.mark.slow
def test_the_embedded_worker_is_replaced_when_a_config_needs_other_variables(sample, monkeypatch):
    monkeypatch.setattr(embedded, "trial_variables", lambda setup, config: {"GGML_THREADS": str(config.threads)})
    setup = prepare(Options(model=str(sample), ctx=512, engine="embedded"))
    with contextlib.closing(EmbeddedEngine(setup)) as engine:
        for threads in (1, 2):
            finish(engine.load(Config(threads=threads)))
            assert psutil.Process(engine.child.pid).environ()["GGML_THREADS"] == str(threads)
        assert engine.holds_weights_for(Config(threads=2, ubatch=64))


def edits_of_the_environment(source):
    editing_calls = {"update", "pop", "popitem", "setdefault", "clear", "__setitem__", "__delitem__"}
    lines = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
            is_edit = "environ" in ast.unparse(node).partition("[")[0].split(".")
        elif isinstance(node, ast.Call):
            *owner, function = ast.unparse(node.func).split(".")
            is_edit = function in ("putenv", "unsetenv", "qputenv") or (
                owner[-1:] == ["environ"] and function in editing_calls
            )
        else:
            is_edit = False
        if is_edit:
            lines.append(node.lineno)
    return lines


@pytest.mark.slow
def test_no_source_edits_the_environment():
    for edit in (
        "os.environ['A'] = '1'",
        "del environ['A']",
        "os.environ |= a",
        "os.environ.pop('A')",
        "os.putenv(a, b)",
    ):
        assert edits_of_the_environment(edit) == [1]
    sources = [path for package in ("app", "tuner", "widgets") for path in (ROOT / package).rglob("*.py")]
    assert sources
    assert [path for path in sources if edits_of_the_environment(path.read_text(encoding="utf-8"))] == []
