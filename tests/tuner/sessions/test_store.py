import contextlib
import shutil
import sqlite3
import time
from dataclasses import replace

import pytest

import tuner
from tests.support.stored_sessions import FIXTURES, kept_store
from tuner import Control, InputError, JobError, Options, Session, Store, events
from tuner.sessions import codec, database
from tuner.sessions.store import RESTORABLE_SECONDS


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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_replaced_model_is_not_resumed_and_the_session_stays(options):
    session_id = stopped_after(1, options)[0].session
    with open(options.model, "ab") as file:  # noqa: PTH123
        file.write(bytes(32))
    with pytest.raises(InputError, match="model file changed"):
        next(tuner.resume(session_id))
    assert len(Store().load(session_id).trials) == 1


@pytest.mark.slow
def test_a_later_session_starts_from_an_earlier_one(options):
    stopped_after(2, options)
    assert any(
        "2 earlier trials" in event.text for event in stopped_after(1, options) if isinstance(event, events.Notice)
    )


def sql(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


@pytest.mark.parametrize("version", range(1, database.SCHEMA_VERSION + 1))
def test_a_real_store_of_every_version_opens_whole(tmp_path, version):
    store = Store(shutil.copy(FIXTURES / f"version-{version}.sqlite3", tmp_path / "kept.sqlite3"))
    (entry,) = store.entries()
    session = store.load(entry.id)
    assert all(codec.is_whole(codec.decode(kind, body), body) for kind, body in store.rows(entry.id)[1])
    assert (session.name, session.status, len(session.trials)) == ("Simulated GPU", "finished", entry.trials)
    assert session.samples and session.speeds and session.result.verified and session.result.gain.low > 1


def test_rename_and_search():
    store, session_id = kept_store()
    store.rename(session_id[:3], "  Größe\n100%_ ")
    assert store.load(session_id).name == "Größe 100%_"
    assert [len(store.entries(words)) for words in ("GRÖSSE gpt-oss", "%_", "größe absent", "imported")] == [1, 1, 0, 0]
    with pytest.raises(InputError, match="cannot be empty"):
        store.rename(session_id, " \t")


def test_a_deleted_session_can_be_restored_until_it_is_erased(monkeypatch):
    store, session_id = kept_store()
    before = store.load(session_id)
    store.delete(session_id)
    assert store.entries() == []
    with pytest.raises(InputError, match="no session"):
        store.load(session_id)
    assert store.load(store.restore(session_id)) == before

    store.delete(session_id)
    tomorrow = time.time() + RESTORABLE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    store.entries()
    assert b"gpt-oss" not in store.path.read_bytes()
    with pytest.raises(InputError, match="no deleted session"):
        store.restore(session_id)


def test_a_store_from_a_newer_version_is_refused_untouched(home):
    store, _ = kept_store()
    sql(store.path, f"PRAGMA user_version = {database.SCHEMA_VERSION + 1}")
    before = store.path.read_bytes()
    with pytest.raises(JobError, match="newer GGUF Tuner"):
        store.entries()
    assert [path.read_bytes() for path in home.iterdir()] == [before]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "left"),
    [
        pytest.param(lambda content: b"no database" * 99, 0, id="overwritten"),
        pytest.param(lambda content: content[: len(content) // 2], 1, id="cut short"),
        pytest.param(lambda content: content[:4096] + b"\xff" * (len(content) - 4096), 0, id="pages lost"),
        pytest.param(lambda content: content.replace(b"CREATE TABLE", b"CREATE \xff\xfeBLE"), 0, id="schema"),
        pytest.param(lambda content: content[:60] + bytes(4) + content[64:], 1, id="version lost"),
    ],
)
def test_a_damaged_store_is_set_aside_and_never_overwritten(home, damage, left):
    for _ in range(2):
        store, _ = kept_store()
        store.path.write_bytes(damaged := damage(store.path.read_bytes()))
        assert len(store.entries()) == left
        notice = Store().take_notice()
        assert store.take_notice() is None
    aside = sorted(home.glob("*damaged*"))
    assert [path.read_bytes() for path in aside] == [damaged] * 2 and str(aside[1]) in notice


@pytest.mark.slow
def test_a_run_starts_on_a_damaged_store(options, home):
    home.mkdir()
    Store().path.write_bytes(b"no database" * 99)
    assert isinstance(next(tuner.tune(replace(options, use_earlier_sessions=False))), events.Started)
    assert "damaged" in Store().take_notice()


def test_a_migration_backs_up_first_and_keeps_the_sessions(monkeypatch, home):
    store, session_id = kept_store()
    before, step = store.load(session_id), ("ALTER TABLE sessions ADD COLUMN note TEXT DEFAULT 'none'",)
    monkeypatch.setattr(database, "MIGRATIONS", (*database.MIGRATIONS, step))
    assert store.load(session_id) == before
    assert sql(store.path, "SELECT note FROM sessions") == [("none",)]
    monkeypatch.undo()
    (backup,) = home.glob(f"*.version-{database.SCHEMA_VERSION}.*")
    assert Store(backup).load(session_id) == before


def test_a_migration_that_fails_changes_nothing(monkeypatch):
    store, _ = kept_store()
    before = store.path.read_bytes()
    monkeypatch.setattr(database, "MIGRATIONS", (*database.MIGRATIONS, ("DELETE FROM events", "DROP TABLE absent")))
    with pytest.raises(JobError, match="cannot be brought up to date"):
        store.entries()
    assert store.path.read_bytes() == before


@pytest.mark.parametrize(
    "change",
    [
        "INSERT INTO events (session, kind, body) SELECT id, 'Novel', '{}' FROM sessions",
        """UPDATE events SET body = replace(body, '"ngl":', '"Novel":1,"ngl":') WHERE kind = 'Finished'""",
    ],
)
def test_what_a_newer_version_added_is_announced_and_kept(tmp_path, change):
    store, session_id = kept_store()
    before = store.load(session_id)
    sql(store.path, change)
    session = store.load(session_id)
    assert session.result == before.result and "newer GGUF Tuner" in session.notices[-1].text
    tuner.export_session(session_id, tmp_path / "file")
    assert "Novel" in (tmp_path / "file").read_text(encoding="utf-8")
    with pytest.raises(InputError, match="newer GGUF Tuner"):
        tuner.import_session(tmp_path / "file")
