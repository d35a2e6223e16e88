"""Files that the first version wrote, less their telemetry and logs, stay importable as the tables of flags change."""

from dataclasses import replace

import pytest

import tuner
from tests.support.stored_sessions import FIXTURES, last, read_lines, write_lines
from tuner import InputError, Store
from tuner.llamacpp import flag_table
from tuner.llamacpp.argv import export_argv
from tuner.search.preparation import prepare
from tuner.sessions.plausibility import check_events

NAMES = ("pasted", "no-context", "fixed-flags", "loose-types")


def file_of(name):
    return FIXTURES / f"version-1-{name}.gguf-session"


def imported(path):
    return Store().load(tuner.import_session(path))


@pytest.mark.parametrize("name", NAMES)
def test_they_open_whole_however_the_flags_are_sorted_now(name, monkeypatch):
    _, lines = read_lines(file_of(name))
    session = imported(file_of(name))
    latest = last(lines, "BestSoFar") if name == "loose-types" else last(lines, "Finished")["result"]  # that crashed
    assert list(session.argv) == latest["argv"]
    assert len(session.trials) == sum(kind == "TrialEnded" for kind, _ in lines) > 0

    monkeypatch.setitem(flag_table.FLAGS, "--port", replace(flag_table.FLAGS["--port"], effect="harmless"))
    monkeypatch.delitem(flag_table.FLAGS, "--min-p")
    assert imported(file_of(name)).argv == session.argv


def test_options_that_were_stored_unchecked_are_mended():
    setup = imported(file_of("loose-types")).setup
    assert repr((setup.options.ctx, setup.workload.ctx, setup.options.goal, setup.options.seed)) == (
        "(256, 256, 'request', 0)"
    )


@pytest.mark.parametrize("name", ["no-context", "pasted"])
def test_going_on_keeps_the_workload_and_the_file_stays_sound(name, sample, real_server):
    session = imported(file_of(name))
    before = session.setup
    now = prepare(replace(before.options, model=sample, server=real_server), knobs=before.knobs)
    assert replace(now.workload, text="random") == before.workload
    now = replace(now, workload=before.workload, model=before.model, engine=before.engine)
    result = replace(session.result, argv=export_argv(now, session.result.config))
    events = tuner.events
    check_events([events.Started(0, "id", before), events.Started(1, "id", now), events.Finished(2, result)])


@pytest.mark.parametrize(
    "tamper",
    [
        lambda setup: setup["fixed"]["kept"].extend(["--tools", "all"]),
        lambda setup: setup["fixed"]["kept"].extend(["--top-p", "0.5"]),
        lambda setup: setup["fixed"]["export_only"].append("--connect"),
        lambda setup: setup["yours"]["flags"].extend(["--log-file", "x"]),
        lambda setup: setup["options"]["command"]["flags"].append(["--temp", "2"]),
        lambda setup: setup["fixed"]["environment"].update(LD_PRELOAD="x"),
        lambda setup: setup["fixed"]["environment"].update(LLAMA_ARG_API_KEY_FILE=""),
        lambda setup: setup["fixed"].update(secrets=[]),
        lambda setup: setup["fixed"].update(safeguards=["--connect"]),
        lambda setup: setup["fixed"].update(overrides=["c=CPU"]),
    ],
)
def test_flags_that_are_unsafe_or_were_not_given_are_refused(tmp_path, tamper):
    title, lines = read_lines(file_of("pasted"))
    tamper(last(lines, "Started")["setup"])
    with pytest.raises(InputError, match="impossible list of fixed flags"):
        tuner.import_session(write_lines(tmp_path / "file", title, lines))
