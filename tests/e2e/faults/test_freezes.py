"""A PC that goes down ends the app and everything that it started at the same moment. A kill ends only the app."""

import contextlib
import os
import subprocess

import psutil
import pytest

import tuner
from tests.support import COMMAND, SMALL, faulty_server, wait_for
from tests.support.runs import linux_only, small_options, until_trials
from tuner import Config, Store, events

pytestmark = linux_only


def end_a_run(sample, real_server, folder, start, everything):
    """Ends a tuning while that start of the server hangs. Returns the server, the session and the trial under way."""
    server = faulty_server(folder, real_server, f"[ $n = {start} ] && touch '{folder}/hangs' && sleep 99")
    words = [*COMMAND, "tune", sample, *SMALL, "--server", server, "--budget", "200"]
    with subprocess.Popen(words, env=os.environ | {"FREEZE_TEST": str(folder)}, stderr=subprocess.DEVNULL) as app:
        wait_for((folder / "hangs").exists)
        for process in psutil.process_iter() if everything else ():
            with contextlib.suppress(psutil.Error):
                if process.pid != app.pid and process.environ().get("FREEZE_TEST") == str(folder):
                    psutil.Process(app.pid).suspend()
                    process.kill()
        app.kill()
    session = Store().load(Store().entries()[0].id)
    return server, session.id, session.running


def trials_and_notices(count, start):
    run = list(until_trials(count, start))
    trials = [event.trial for event in run if isinstance(event, events.TrialEnded)]
    return trials, " ".join(event.text for event in run if isinstance(event, events.Notice))


def test_a_setting_that_froze_the_pc_is_known_and_never_run_again(sample, real_server, tmp_path):
    server, session_id, frozen = end_a_run(sample, real_server, tmp_path, start=2, everything=True)
    _, notices = trials_and_notices(1, lambda control: tuner.tune(small_options(sample, server), control))
    assert f"froze or restarted while it ran {frozen.config.describe()}" in notices and session_id in notices
    session = Store().load(session_id)
    assert [(trial.outcome, trial.froze) for trial in session.trials] == [("ok", False), ("crash", True)]
    assert "froze" in Store().entries()[-1].summary

    trials, notices = trials_and_notices(1, lambda control: tuner.prove(session_id, frozen.config, control))
    assert (trials[0].outcome, trials[0].load_seconds) == ("crash", None)
    tuner.export_session(session_id, tmp_path / "frozen")
    assert Store().load(tuner.import_session(tmp_path / "frozen")).trials[1].froze


@pytest.mark.parametrize("everything", [True, False], ids=["freeze", "kill"])
def test_the_defaults_are_run_again_after_a_kill_but_not_after_a_freeze(
    sample, real_server, tmp_path, home, everything
):
    _, session_id, under_way = end_a_run(sample, real_server, tmp_path, start=1, everything=everything)
    wait_for(lambda: everything or not list(home.glob("*.running")))
    trials, _ = trials_and_notices(3 if everything else 1, lambda control: tuner.resume(session_id, control))
    assert under_way.config == Config()
    assert [trial.role for trial in trials if trial.outcome == "ok"] == ["search" if everything else "baseline"]
    assert not list(home.glob("*.running"))
