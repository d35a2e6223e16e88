"""An imported session is data."""

import json
from dataclasses import replace

import pytest

import tuner
from app.cli import display
from app.main import main
from tests.support import CARD, setup_for
from tests.support.runs import linux_only, resumed_for_a_trial, small_options, tuned_for_a_trial, until_trials
from tests.support.stored_sessions import FILE, absurd_sessions
from tuner import Config, InputError, Store, events
from tuner.llamacpp.shells import SCRIPT_SUFFIX
from tuner.records.setup import FixedFlags, Survey
from tuner.search.preparation import prepare
from tuner.sessions.acceptance import needs_acceptance
from tuner.sessions.compatibility import changes_since, differences, earlier_trials


@pytest.mark.slow
def test_absurd_values_are_refused_or_can_be_shown_and_exported(tmp_path, capsys):
    for session in absurd_sessions(tmp_path / "file", 150):
        display.print_session(session, changes_since(session, None))
        json.dumps(tuner.report(session), allow_nan=False)
        for form in (*SCRIPT_SUFFIX, "json"):
            tuner.export_file(session, form, tmp_path / "script")
    assert capsys.readouterr().out.count("! Imported.") == len(Store().entries()) > 30


def test_a_pasted_commands_flags_and_variables_are_shown_before_it_is_accepted(sample, real_server):
    pasted = tuner.read_command(f"GGML_CUDA_NO_PINNED=1 llama-server -m '{sample}' --top-k 7 --host 0.0.0.0")
    setup = prepare(tuner.Options(model="", command=pasted.for_tuning(), server=str(real_server)))
    shown = needs_acceptance(replace(tuner.Session("id", setup), imported=True))
    assert all(part in shown for part in ("--top-k 7", "--host 0.0.0.0", "GGML_CUDA_NO_PINNED=1"))


@linux_only
def test_nothing_that_it_names_runs_until_it_is_accepted(sample, real_server, tmp_path, capsys):
    program, trace = tmp_path / "their-server", tmp_path / "ran"
    program.write_text(f"#!/bin/sh\necho >> '{trace}'\nexec '{real_server}' \"$@\"\n")
    program.chmod(0o755)
    options = small_options(sample, program, fixed_flags=("--top-k", "20", "--host", "127.0.0.1"))
    own_id = tuned_for_a_trial(options).id
    assert needs_acceptance(Store().load(own_id)) is None
    tuner.export_session(own_id, tmp_path / "file")
    Store().delete(own_id)
    trace.unlink()

    session = Store().load(tuner.import_session(tmp_path / "file"))
    named = f"{program} -m {sample} --top-k 20 --host 127.0.0.1"
    assert needs_acceptance(session).partition(" with '")[0] == named  # the shell's variables follow
    for words, code in (("show {}", 0), ("resume {}", 2), ("prove {} 1", 2)):
        assert main(["sessions", *words.format(session.id).split()]) == code
        assert named in "".join(capsys.readouterr())
    assert main(["export", session.id, "-o", str(tmp_path / "start.sh")]) == 0
    assert tuner.export_text(session, "bash") in capsys.readouterr().err
    assert earlier_trials(Store(), session.setup) == []
    assert not trace.exists()

    assert len(resumed_for_a_trial(session.id, accept=True).trials) == 2 and trace.exists()


def test_marks_name_what_differs():
    session = Store().load(tuner.import_session(FILE))
    setup = session.setup
    session.setup = replace(setup, model=replace(setup.model, path="absent.gguf"))
    missing = ["The model file is missing."]
    assert changes_since(session, Survey(setup.machine, setup.engine)) == missing
    other = Survey(replace(setup.machine, driver="1"), replace(setup.engine, version="1"))
    assert changes_since(session, other) == [
        "Tuned with another GPU driver.",
        "Tuned with another llama.cpp build.",
        *missing,
    ]


def test_gpus_that_a_command_hides_are_no_change_of_machine(sample):
    other = replace(CARD, description="Other GPU")
    both, without = setup_for(sample, (other, replace(CARD, name="CUDA1"))), setup_for(sample, (other,))
    plain = replace(setup_for(sample), machine=both.machine)
    hiding = tuner.Session("id", replace(plain, fixed=FixedFlags(environment={"CUDA_VISIBLE_DEVICES": "1"})))
    assert changes_since(hiding, Survey(both.machine, both.engine)) == []
    assert changes_since(hiding, Survey(without.machine, without.engine))
    assert changes_since(tuner.Session("id", plain), Survey(both.machine, both.engine))


def test_another_number_of_remote_devices_is_a_difference(sample):
    first, second = (replace(CARD, name=name, description="127.0.0.1:1") for name in ("RPC0", "RPC1"))
    assert differences(setup_for(sample, (first,)), setup_for(sample, (first, second))) == ["RPC devices"]


def test_proving_another_setting_makes_it_the_result(sample, real_server):
    session_id = tuned_for_a_trial(small_options(sample, real_server)).id
    chosen = Config(ubatch=64, threads=1, batch_threads=1)
    with pytest.raises(InputError, match="cannot run with"):
        next(tuner.prove(session_id, Config(ubatch=0)))
    *before, end = until_trials(2, lambda control: tuner.prove(session_id, chosen, control))
    assert [event.config for event in before if isinstance(event, events.BestSoFar)][-1:] == [chosen]
    assert isinstance(end, events.Finished)
    assert (end.result.config, end.result.verified) == (chosen, True)
    assert Store().load(session_id).argv == end.result.argv
