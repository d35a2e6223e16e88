import contextlib
import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time

import psutil

import tuner
from tests.support import COMMAND, is_alive, wait_for
from tests.support.runs import linux_only, resumed_for_a_trial, small_options, until_trials
from tuner import Store
from tuner.sessions.lock import is_tuning_elsewhere

CUES = ("pid", "event Started", "event TrialStarted", "trial")


def living_with(mark):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("KILL_TEST") == mark and is_alive(process):
                found.append(process.pid)
    return found


def kill_a_run(forker, order, cue, seconds):
    """That long after the cue. Cues, unlike times, keep the moments spread over a run on a slow machine too."""
    print(json.dumps(order), file=forker.stdin, flush=True)
    heard = 0
    for line in forker.stdout:
        if line.startswith("pid"):
            pid = int(line.split()[1])
        if line.startswith(cue):
            time.sleep(seconds)
            os.kill(pid, signal.SIGKILL)
        match line.split():
            case ["trial", number]:
                heard = int(number)
            case ["over", status]:
                assert int(status) in (0, signal.SIGKILL)
                return heard, int(status) == signal.SIGKILL
    raise AssertionError("the forker died")


@linux_only
def test_fifty_kills_lose_no_trial_and_leave_no_child(sample, real_server, tmp_path):
    chance, mark, store = random.Random(0), str(tmp_path), Store()
    session_id, known, kills = None, [], 0
    with subprocess.Popen(
        [sys.executable, "-m", "tests.e2e.faults.forker"],
        env=os.environ | {"KILL_TEST": mark, "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as forker:
        while kills < 50:
            # The short delays aim at the commits that follow an event.
            moment = chance.choice(CUES), chance.uniform(0, chance.choice([0.005, 0.5]))
            heard, killed = kill_a_run(forker, [str(sample), str(real_server), session_id], *moment)
            kills += killed
            wait_for(lambda: living_with(mark) == [forker.pid], seconds=20)
            assert not is_tuning_elsewhere()
            entries = store.entries()
            assert store.take_notice() is None
            if entries and entries[0].status != "finished":
                session_id, trials = entries[0].id, store.load(entries[0].id).trials
                assert trials[: len(known)] == known and len(trials) == entries[0].trials >= heard
                known = trials
            else:
                session_id, known = None, []

    with contextlib.closing(sqlite3.connect(store.path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    longest = max(store.entries(), key=lambda entry: entry.trials)
    session = resumed_for_a_trial(longest.id)
    assert longest.trials >= 3 and session.result
    assert [trial.number for trial in session.trials] == list(range(1, len(session.trials) + 1))
    searched = [trial.config for trial in session.trials if trial.role == "search" and trial.outcome == "ok"]
    assert len(searched) == len(set(searched))
    tuner.export_session(session.id, tmp_path / "killed")
    assert store.load(tuner.import_session(tmp_path / "killed")).trials == session.trials


def test_a_killed_proof_leaves_the_result_as_it_was(sample, real_server):
    def tuning(control):
        return tuner.tune(small_options(sample, real_server), control)

    started, *_ = until_trials(2, tuning)
    before = Store().load(started.session)
    other = next(trial for trial in before.trials if trial.config != before.result.config)
    with subprocess.Popen(
        [*COMMAND, "sessions", "prove", before.id, str(other.number)], stderr=subprocess.DEVNULL
    ) as app:
        wait_for(lambda: Store().load(before.id, telemetry=False).running)
        app.kill()
    after, entry = Store().load(before.id), Store().entries()[0]
    assert after.best.config == other.config
    assert (after.result, after.argv, after.status) == (before.result, before.argv, before.status)
    assert (entry.status, entry.summary) == (before.status, before.result.headline)
