"""Comparing models, builds and sessions on the virtual PC."""

import json
from dataclasses import replace

import pytest

import tuner
from app.main import main
from tests.support import faulty_server
from tests.support.jobs import last_job, stopped_when, wrapped_server
from tests.support.runs import linux_only, small_options, tuned_for_a_trial
from tuner import Control, InputError, Options, Progress, Store
from tuner.features.compare import calls
from tuner.features.compare.wording import headline_of, table
from tuner.records.jobs import Comparison, Entry
from tuner.records.trials import Gain
from tuner.sessions.jobs import save_job, timestamp
from tuner.tuning.job_run import JobRun

pytestmark = [linux_only, pytest.mark.usefixtures("idle_cores")]


def test_builds_are_tuned_and_run_in_turns_and_a_stopped_comparison_resumes(rig, power_on, tmp_path, capsys):
    power_on("tower-24g,skip_clock=1")
    real = rig.TOOLS_DIR / "llama-server"
    slow = wrapped_server(tmp_path / "slow", real, "export VPC_GPU_GBS=400")
    (tmp_path / "broken").mkdir()
    broken = faulty_server(tmp_path / "broken", real, "echo 'error: no kernel image'; exit 1")
    options = small_options(rig.MODELS_DIR / "llama-3.1-8b.gguf", real, budget=60)
    options = replace(options, fixed_flags=("-t", "8", "-tb", "8", "-fa", "on"))

    def start(control):
        return tuner.compare(options, servers=[slow, broken, real], control=control)

    stopped = stopped_when(lambda job: job.entries[0].is_tuned, start)
    assert (stopped.status, stopped.fastest) == ("stopped", None)
    assert tuner.load_job(stopped.id[:4]) == stopped
    first_trials = Store().load(stopped.entries[0].session).trials

    items = list(tuner.resume_comparison(stopped.id, budget=120))
    assert any(isinstance(item, Progress) and item.seconds_left > 0 for item in items)
    assert main(["jobs", "show", stopped.id, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    slower, failed, faster = report["entries"]
    assert slower["label"] == "llama-3.1-8b on slow"
    assert (report["fastest"], report["status"]) == (2, "finished")
    assert faster["gain"]["verdict"] == "gain" and faster["gain"]["ratio"] > 1.3
    assert faster["seconds"] < slower["seconds"] and faster["argv"][0] == faster["server"] == str(real)
    assert "no kernel image" in failed["problem"] and failed["argv"] is None
    assert (faster["verified"], slower["verified"], slower["dropped"]) == (True, False, True)
    assert Store().load(slower["session"]).trials[: len(first_trials)] == first_trials
    assert Store().load(faster["session"]).trials[0].why.startswith("Trying what was best for")


def test_a_session_against_its_copy_has_no_winner_and_neither_is_changed(rig, power_on, tmp_path):
    power_on("tower-24g,skip_clock=1")
    options = small_options(rig.MODELS_DIR / "llama-3.1-8b.gguf", rig.TOOLS_DIR / "llama-server")
    session = tuned_for_a_trial(options)
    tuner.export_session(session.id, tmp_path / "copy.gguf-session", keep_names=True)
    copy = tuner.import_session(tmp_path / "copy.gguf-session")
    with pytest.raises(InputError, match="--accept"):
        next(tuner.compare_sessions([session.id, copy]))

    def start(control):
        return tuner.compare_sessions([session.id, copy], control=control, accept=True)

    job = stopped_when(lambda job: job.entries[1].gain, start)
    assert job.fastest is None and job.headline.startswith("No winner")
    assert job.entries[1].gain.low < 1 < job.entries[1].gain.high
    order = dict.fromkeys((turn.round, turn.side) for turn in job.turns)
    assert list(order)[:4] == [(1, 0), (1, 1), (2, 1), (2, 0)]
    assert Store().load(session.id).trials == session.trials


def test_a_binary_that_does_not_start_is_named_before_anything_is_saved(sample, tmp_path, real_server):
    broken = wrapped_server(tmp_path / "new", real_server, "echo 'error while loading libcuda.so.1'; exit 127")
    with pytest.raises(InputError, match=r"new/llama-server is not a working llama-server.*libcuda"):
        last_job(tuner.compare(Options(model=sample), servers=[real_server, broken]))
    assert tuner.saved_jobs() == [] == Store().entries()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "nothing to compare"),
        (["missing.gguf"], "missing.gguf"),
        (["--cache-type", "f16", "--cache-type", "q9"], "no cache type 'q9'"),
        (["--server", "/no/such", "--server", "/no/other"], "not a program"),
        (["MODEL", "--budget", "1"], "time budget"),
        (["MODEL", "--", "--api-key", "hunter2"], "cannot be held fixed"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_saved(sample, home, capsys, words, cause):
    assert main(["compare", str(sample), *(str(sample) if word == "MODEL" else word for word in words)]) == 2
    error = capsys.readouterr().err
    assert cause in error and "hunter2" not in error
    assert not (home / "jobs").exists()


def test_a_lead_within_the_noise_is_never_shown_as_a_ratio():
    entries = [Entry(label=label, model=label, server=None, file_bytes=1, is_tuned=True) for label in "ab"]
    entries[1] = replace(entries[1], gain=Gain(1.03, 0.99, 1.07))
    job = Comparison(id="1", created="", name="", options=Options(model=""), entries=tuple(entries))
    assert headline_of(job, is_settled=True) == "No winner: a and b are equally fast, within the noise."
    assert "noise (0.99–1.07)" in table(job)[1][1]


def test_a_damaged_job_is_named_and_hides_no_other(home, capsys):
    for job_id in ("aa11", "bb22"):
        save_job(Comparison(id=job_id, created=timestamp(), name="", options=Options(model=""), entries=()))
    (home / "jobs/aa11.compare.json").write_text('{"id": ')
    assert [job.id for job in tuner.saved_jobs()] == ["bb22"]
    assert main(["jobs", "show", "aa"]) == 1
    assert "is damaged" in capsys.readouterr().err
    assert tuner.delete_job("aa") == "aa11"
    with pytest.raises(InputError, match="not a Check"):
        next(tuner.resume_check("bb"))


def test_a_draft_model_beside_one_entry_is_offered_to_those_that_it_fits(rig, power_on, tmp_path):
    power_on("tower-24g")
    model = rig.MODELS_DIR / "qwen3-32b.gguf"
    (tmp_path / "copy.gguf").symlink_to(model)
    (tmp_path / "other.gguf").symlink_to(rig.MODELS_DIR / "mistral-7b.gguf")
    options = small_options(model, rig.TOOLS_DIR / "llama-server")
    job = calls._new_job(options, [model, tmp_path / "copy.gguf", tmp_path / "other.gguf"], (), (), quality=False)
    beside, copy, other = calls._new_setups(JobRun(job, Control(), None, None), None)
    assert beside.draft.path == copy.draft.path == str(rig.MODELS_DIR / "qwen3-0.6b.gguf")
    assert other.draft is None
