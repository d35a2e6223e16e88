"""A damaged store gives up only what is really gone."""

import json

import pytest

import tuner
from app.main import main
from tests.support.stored_sessions import FILE, kept_store
from tuner import Store

PAGE = 4096


@pytest.fixture
def sessions():
    store, own_id = kept_store()
    ids = [own_id, tuner.import_session(FILE), tuner.import_session(FILE)]
    return {session_id: store.load(session_id) for session_id in ids}


def zero_page(content, number):
    Store().path.write_bytes(content[: number * PAGE] + bytes(PAGE) + content[(number + 1) * PAGE :])


def findings(session):
    return session.setup, session.trials, session.result


@pytest.mark.slow
def test_a_bad_page_costs_one_session_at_most_and_that_one_is_named(sessions):
    content, salvaged = Store().path.read_bytes(), 0
    for page in range(7, len(content) // PAGE, 9):
        zero_page(content, page)
        after = {}
        for session_id in sessions:
            try:
                after[session_id] = Store().load(session_id)
            except tuner.TunerError as error:
                assert session_id in str(error)
        notice = Store().take_notice()
        salvaged += bool(notice)
        harmed = [each for each in sessions if each not in after or findings(after[each]) != findings(sessions[each])]
        # One session's last rows can share a page with the next one's first.
        on_the_page = [each for each in sessions if each.encode() in content[page * PAGE : (page + 1) * PAGE]]
        assert len(harmed) <= 1 or set(harmed) <= set(on_the_page), page
        assert all(session_id in notice for session_id in harmed)
        for session in after.values():
            assert [trial.number for trial in session.trials] == list(range(1, len(session.trials) + 1))
            assert all(best.trial <= len(session.trials) for best in session.bests)
            assert session.imported == sessions[session.id].imported
    assert salvaged > 5


def test_sessions_outlive_the_list_of_them_and_then_run_nothing_unasked(sessions):
    content = Store().path.read_bytes()
    zero_page(content, content.index(b"Simulated GPU") // PAGE)
    assert {entry.id: entry.imported for entry in Store().entries()} == dict.fromkeys(sessions, True)
    assert all(findings(Store().load(each)) == findings(sessions[each]) for each in sessions)
    assert "marked as imported" in Store().take_notice()


def test_the_export_that_finds_the_damage_goes_on_and_a_deleted_session_stays_deleted(sessions, capsys):
    own_id, deleted, _ = sessions
    Store().delete(deleted)
    content = Store().path.read_bytes()
    Store().path.write_bytes(content[:60] + bytes(4) + content[64:])
    assert main(["export", own_id, "--format", "bash"]) == 0
    output = capsys.readouterr()
    assert output.out == tuner.export_text(sessions[own_id], "bash") + "\n" and "damaged" in output.err
    assert Store().load(own_id) == sessions[own_id]
    assert main(["sessions", "list", "--deleted", "--json"]) == 0
    assert [entry["id"] for entry in json.loads(capsys.readouterr().out)["sessions"]] == [deleted]
