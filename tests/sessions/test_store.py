import contextlib
import sqlite3

import pytest

import tuner
from tuner import Control, InputError, JobError, Options, Session, Store, events
from tuner.sessions.database import SCHEMA_VERSION


@pytest.fixture
def options(sample, tmp_path):
    model = tmp_path / "model.gguf"
    model.write_bytes(sample.read_bytes())
    return Options(model=str(model), ctx=512, prompt_tokens=128, gen_tokens=32, engine="embedded", budget=60)


def stopped_after(count, options):
    control, seen = Control(), []
    for event in tuner.tune(options, control):
        seen.append(event)
        if isinstance(event, events.TrialEnded):
            assert Store().load(seen[0].session).trials[-1] == event.trial, "committed before anyone hears of it"
            if event.trial.number == count:
                control.stop()
    return seen


def test_reopening_is_a_replay_and_stop_keeps_the_best(options):
    seen = stopped_after(2, options)
    live = Session(seen[0].session, seen[0].setup)
    for event in seen:
        live.apply(event)
    assert Store().load(live.id[:5]) == live
    assert live.samples and live.speeds
    assert (live.status, live.result.gain, live.result.verified) == ("stopped", None, False)
    assert live.result.argv in [trial.argv for trial in live.trials]
    assert [(entry.id, entry.status, entry.trials) for entry in Store().entries()] == [(live.id, "stopped", 2)]


def test_a_replaced_model_is_not_resumed_and_the_session_stays(options):
    session_id = stopped_after(1, options)[0].session
    with open(options.model, "ab") as file:  # noqa: PTH123
        file.write(bytes(32))
    with pytest.raises(InputError, match="model file changed"):
        next(tuner.resume(session_id))
    assert len(Store().load(session_id).trials) == 1


def test_a_later_session_starts_from_an_earlier_one(options):
    stopped_after(2, options)
    assert any(
        "2 earlier trials" in event.text for event in stopped_after(1, options) if isinstance(event, events.Notice)
    )


def test_deleting_takes_the_events_too(options, monkeypatch):
    store = Store()
    store.delete(stopped_after(1, options)[0].session)
    monkeypatch.setattr("tuner.sessions.store.RESTORABLE_SECONDS", 0)
    store.entries()
    with contextlib.closing(sqlite3.connect(store.path)) as database:
        assert database.execute("SELECT count(*) FROM events").fetchone() == (0,)
        assert database.execute("PRAGMA user_version").fetchone() == (SCHEMA_VERSION,)


def test_a_store_from_a_newer_version_is_refused_untouched():
    store = Store()
    store.entries()
    with contextlib.closing(sqlite3.connect(store.path)) as database:
        database.execute(f"PRAGMA user_version = {SCHEMA_VERSION + 1}")
    before = store.path.read_bytes()
    with pytest.raises(JobError, match="newer GGUF Tuner"):
        store.entries()
    assert store.path.read_bytes() == before
