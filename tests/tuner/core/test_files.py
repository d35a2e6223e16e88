"""Writing where the user says, and the data folder."""

import os
import stat
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tuner
from app.main import main
from tests.support.runs import linux_only
from tests.support.stored_sessions import kept_store
from tests.tuner.features.ubatch.test_handoff import made_up
from tuner import InputError, JobError, Store
from tuner.core.files import save
from tuner.core.paths import make_data_dir
from tuner.features.ubatch.handoff.records import Command
from tuner.sessions.lock import private_folder, sole_run


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", ["export {id} -o {file}", "export {id} --format png -o {file}", "sessions export {id} {file}"]
)
def test_no_command_replaces_a_file_of_the_users_without_force(qapp, tmp_path, capsys, words):
    model = tmp_path / "my.gguf"
    model.write_bytes(b"GGUF weights")
    words = [word.format(id=kept_store()[1], file=model) for word in words.split()]
    assert main(words) == 2
    assert "--force" in capsys.readouterr().err and model.read_bytes() == b"GGUF weights"
    assert main([*words, "--force"]) == 0
    assert model.read_bytes() != b"GGUF weights"


def test_a_handoff_refuses_the_users_file_before_it_measures(tmp_path, capsys):
    script = tmp_path / "run.sh"
    script.write_text("mine")
    assert main(["handoff", kept_store()[1], "--export", str(script)]) == 2
    assert "--force" in capsys.readouterr().err
    command = Command(tuner.Config(), ("llama-server",))
    found = replace(made_up(), reader=command, writer=command)
    with pytest.raises(InputError, match="--force"):
        tuner.export_handoff(found, str(script))
    assert script.read_text() == "mine"
    tuner.export_handoff(found, script, force=True)
    assert "llama-server" in script.read_text()


def test_our_file_is_replaced_until_the_user_adds_to_it(tmp_path):
    config = tmp_path / "config.yaml"
    config.touch()
    save(b"first\n", config)
    save(b"second\n", config)
    with config.open("ab") as file:
        file.write(b"my other model\n")
    with pytest.raises(InputError, match="--force"):
        save(b"third\n", config)
    assert config.read_bytes() == b"second\nmy other model\n"


@linux_only
def test_a_link_stays_and_its_target_keeps_its_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("mine")
    target.chmod(0o640)
    link.symlink_to(target)
    with pytest.raises(InputError):
        save(b"ours", link)
    save(b"ours", link, force=True, executable=True)
    assert link.is_symlink() and target.read_bytes() == b"ours" and mode_of(target) == 0o750


def test_a_folder_is_never_replaced_or_made(tmp_path):
    for path, cause in ((tmp_path, "is a folder"), (tmp_path / "absent" / "file", "does not exist")):
        with pytest.raises(JobError, match=cause):
            save(b"ours", path, force=True)
    assert list(tmp_path.iterdir()) == []


@linux_only
def test_standard_output_is_written_to_wherever_it_leads(tmp_path):
    program = [sys.executable, "-c", "from tuner.core.files import save; save(b'ours', '/dev/stdout')"]
    assert subprocess.check_output(program) == b"ours"
    log = tmp_path / "log"
    log.write_bytes(b"mine, ")
    with log.open("ab") as output:
        subprocess.run(program, stdout=output, check=True)
    assert log.read_bytes() == b"mine, ours"


@linux_only
def test_a_full_disk_leaves_the_old_file_whole(tmp_path):
    import resource

    path, before = tmp_path / "file", resource.getrlimit(resource.RLIMIT_FSIZE)
    save(b"old", path)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
    try:
        with pytest.raises(JobError, match="cannot be written"):
            save(bytes(1000), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert path.read_bytes() == b"old" and not list(tmp_path.glob(".*"))


@linux_only
def test_the_data_folder_and_the_store_are_private_and_older_ones_become_so(home):
    store, _ = kept_store()
    home.chmod(0o755)
    store.path.chmod(0o644)
    store.entries()
    assert (mode_of(home), mode_of(store.path)) == (0o700, 0o600)


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("first_use", [make_data_dir, tuner.sample_model, lambda: Store().entries()])
def test_whatever_makes_the_data_folder_makes_it_private(home, first_use):
    first_use()
    assert mode_of(home) == 0o700


@linux_only
def test_a_folder_with_the_users_files_keeps_its_permissions(home):
    home.mkdir()
    home.chmod(0o755)
    (home / "notes.txt").touch()
    Store().entries()
    assert (mode_of(home), mode_of(Store().path)) == (0o755, 0o600)


def test_the_next_run_removes_a_killed_runs_private_folder_and_nothing_else(home):
    mine = [home / "handoff" / "notes.txt", home / "private-notes" / "notes.txt"]
    for path in mine:
        path.parent.mkdir(parents=True)
        path.touch()
    with private_folder() as left:
        pass
    left.mkdir()
    (left / "prompt").touch()
    with sole_run():
        assert not left.exists()
    assert all(path.exists() for path in mine)


@pytest.mark.parametrize("kind", [str, Path])
def test_paths_may_be_strings_or_paths_and_start_at_home(tmp_path, monkeypatch, kind):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    store, session_id = kept_store()
    tuner.export_file(store.load(session_id), format="json", path=kind("~/report.json"))
    assert (tmp_path / "report.json").read_text() == tuner.export_text(store.load(session_id), format="json") + "\n"
    tuner.export_session(session_id, kind("~/file"))
    assert store.load(tuner.import_session(kind("~/file"))).result
    assert Store(kind("x.sqlite3")).entries() == [] and Store(kind("~/x.sqlite3")).path.exists()
    with pytest.raises(InputError, match="not a path"):
        tuner.export_session(session_id, None)


def test_options_take_the_usual_types_and_name_a_wrong_one():
    probe = tuner.ProbeOptions(url="localhost:1", users=4.0, gen_tokens=np.int64(16), max_requests="20")
    assert [repr(each) for each in (probe.users, probe.gen_tokens, probe.max_requests)] == ["4", "16", "20"]
    assert tuner.HandoffOptions(server=Path("a/b"), rounds=2.0).server == os.fspath(Path("a/b"))
    assert tuner.HandoffOptions(rounds=None) == tuner.HandoffOptions()
    for wrong in ({"replies": 1.5}, {"gen_tokens": "many"}, {"prompt": b"bytes"}):
        with pytest.raises(InputError, match=next(iter(wrong))):
            tuner.HandoffOptions(**wrong)
