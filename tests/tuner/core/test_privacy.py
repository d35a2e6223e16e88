"""What people share: session files, the summary and the doctor's report. And the warnings that exports keep."""

import json
import shutil
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tuner
from app.main import main
from tests.support import CARD
from tests.support.exported_sessions import comments_of, copied, session_of
from tests.support.runs import linux_only, resumed_for_a_trial, small_options, tuned_for_a_trial
from tests.support.stored_sessions import last, read_lines, write_lines
from tuner import Store
from tuner.core.privacy import anonymiser, anonymous, restorer
from tuner.llamacpp.flag_table import FLAGS
from tuner.records.engine_info import Device, Dialect, EngineInfo

ENGINE = EngineInfo(
    "server", "1", (), Dialect("llama-server", {"--help": False} | {w: bool(f.values) for w, f in FLAGS.items()})
)
NAMING_PROGRAMS = {
    "blender holds 3.0 GiB of the VRAM on A. Close it.": "Another program holds 3.0 GiB of the VRAM on A. Close it.",
    "Dr. blender or x holds some of the VRAM on A.": "Another program holds some of the VRAM on A.",
    "Another program, a, blender, is using 90% of a CPU core.": "Another program is using 90% of a CPU core.",
    "It ran. The program “blender” holds 300 MiB of the VRAM.": "It ran. Another program holds 300 MiB of the VRAM.",
    "Close the program “a”blender”, or the program “b”.": "Close another program, or another program.",
}


@pytest.mark.parametrize(("text", "hidden"), NAMING_PROGRAMS.items())
def test_other_programs_are_not_named(text, hidden):
    assert anonymous(text) == hidden == anonymous(hidden)


@given(st.lists(st.sampled_from([*"/\\ .-~“”\n", "home", "kim", "USER1", "the program ", "media"])).map("".join))
def test_any_text_can_be_hidden_and_restored(text):
    hidden = anonymiser([text, "/home/kim/"], numbered=True)(text)
    assert "/kim/" not in hidden
    assert restorer([(hidden, lambda path: False)])(hidden).count("/") == text.count("/")


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("folder", ["home/alice/m", "media/Alice/alice-models", "home/carol/m", "Users/Jo Lee/USER1"])
def test_a_session_file_names_nobody_and_still_finds_its_files(tmp_path, monkeypatch, capsys, folder):
    monkeypatch.setenv("HOME", str(tmp_path / "home" / "alice"))
    model = tmp_path / folder / "a.gguf"
    for path in (model, tmp_path / "home" / "bob" / "m" / "a.gguf"):
        path.parent.mkdir(parents=True)
        path.write_text(str(path))
    title, lines = read_lines()
    lines = json.loads(json.dumps(lines).replace("/tmp/models/gpt-oss-20b.gguf", str(model)))
    last(lines, "Started")["setup"]["model"].update(
        file_bytes=model.stat().st_size, modified_ns=model.stat().st_mtime_ns
    )
    last(lines, "Finished")["result"]["warnings"] = list(NAMING_PROGRAMS)
    lines.insert(1, ["Notice", {"at": 1, "level": "warning", "text": next(iter(NAMING_PROGRAMS))}])
    own = Store().load(tuner.import_session(write_lines(tmp_path / "own", title, lines)))

    assert main(["sessions", "export", own.id, str(tmp_path / "shared")]) == 0
    shared = (tmp_path / "shared").read_text().lower()
    assert not [name for name in ("alice", "carol", "jo lee", "blender") if name in shared]
    assert main(["sessions", "export", own.id, str(tmp_path / "shared-too"), "--keep-names"]) == 0
    assert all(words in (tmp_path / "shared-too").read_text() for words in (str(model), "blender"))

    monkeypatch.setenv("GGUF_TUNER_HOME", str(tmp_path / "another data folder"))
    copy = Store().load(tuner.import_session(tmp_path / "shared"))
    assert (copy.argv, copy.setup.model, copy.trials) == (own.argv, own.setup.model, own.trials)
    model.unlink()
    assert Store().load(tuner.import_session(tmp_path / "shared")).result


@linux_only
def test_a_shared_session_resumes_on_its_machine(sample, real_server, tmp_path):
    model, server = copied(sample, tmp_path / "media" / "alice"), tmp_path / "home" / "carol" / "llama-server"
    server.parent.mkdir(parents=True)
    server.write_text(f"#!/bin/sh\nexec '{real_server}' \"$@\"\n")
    server.chmod(0o755)
    command = tuner.read_command(f"llama-server -m '{model}' -c 512").for_tuning()
    command = replace(command, folders=(str(tmp_path / "my-scripts"),))
    own = tuned_for_a_trial(small_options(model, server, command=command))
    tuner.export_session(own.id, tmp_path / "file")
    assert not [name for name in ("alice", "carol", "my-scripts") if name in (tmp_path / "file").read_text()]
    resumed = resumed_for_a_trial(tuner.import_session(tmp_path / "file"), accept=True)
    assert len(resumed.trials) == 2 and resumed.argv[:3] == (str(server), "-m", str(model))


def test_the_summary_hides_private_values_everywhere(sample):
    session = session_of(sample, ENGINE, """--top-k 7 --alias acme-bot --chat-template-kwargs '{"a": "acme plan"}'""")
    remote = Device("RPC0", "gpu-box.lan:50052", 8000, 8000)
    session.setup = replace(session.setup, engine=replace(ENGINE, devices=(remote, CARD)), reserve_mib=(0, 0))
    warnings = (
        "The RPC server gpu-box.lan:50052 is slow, and gpu-box.lan answers as acme-bot.",
        "/home/sam/config.ini sets --host acme.lan --tags acme one two -t 2 wherever a command does not.",
        "It listens on 192.0.2.7. With --host 0.0.0.0 it has no key.",
        *NAMING_PROGRAMS,
    )
    argv = (*session.argv, "--rpc", remote.description, "-ot", f"exps=RPC0[{remote.description}]")
    session.result = replace(session.result, argv=argv, warnings=warnings)
    text = tuner.export_text(session, "markdown")
    assert not [word for word in ("acme", "gpu-box", "50052", "sam/", "192.0", "one two", "blender") if word in text]
    assert all(words in text for words in ("--top-k 7", "--rpc", "-t 2 wherever", "--host 0.0.0.0 it has no key"))


def test_the_doctor_names_no_user(tmp_path, monkeypatch):
    monkeypatch.setenv("GGUF_TUNER_HOME", str(tmp_path / "media" / "alice" / "data"))
    monkeypatch.setattr("tuner.features.doctor._engines", lambda server: [{"program": "/data/alice/llama-server"}])
    found = tuner.examine()
    assert "alice" not in json.dumps(found) and found["engines"] == [{"program": "/data/USER/llama-server"}]


@pytest.mark.slow
@pytest.mark.parametrize(
    "form", ["bash", "powershell", "cmd", "router", "llama-swap", "ollama", "llama-cpp-python", "markdown", "json"]
)
def test_every_export_keeps_the_warnings_of_the_result_and_the_set_up(sample, tmp_path, form):
    session = session_of(sample, ENGINE)
    session.setup = replace(session.setup, warnings=("Only the CPU is tuned.", "It has no key."))
    session.result = replace(session.result, warnings=("It has no key.", "The proof was cut short."))
    tuner.export_file(session, form, tmp_path / "file")
    text = (tmp_path / "file").read_text(encoding="utf-8")
    assert [text.count(words) for words in ("Only the CPU", "no key", "cut short")] == [1, 1, 1]


@pytest.mark.slow
@linux_only
def test_a_warning_stays_a_comment(sample, tmp_path):
    session = session_of(sample, ENGINE)
    warning = "a\necho ran #> ; echo ran $(echo ran) ${env.X} \\"
    session.result = replace(session.result, argv=(shutil.which("echo"), "served"), warnings=(warning,))
    launchers = {"bash": ["bash"]}
    if pwsh := shutil.which("pwsh"):
        launchers["powershell"] = [pwsh, "-NoProfile", "-File"]
    for form, launcher in launchers.items():
        tuner.export_file(session, form, tmp_path / "script.ps1")
        assert subprocess.check_output([*launcher, tmp_path / "script.ps1"], text=True) == "served\n"
    assert "${" not in comments_of(session, "llama-swap")


def test_other_programs_take_the_limit_on_web_pages(sample):
    session = session_of(sample, ENGINE, "--cors-origins localhost")
    for form in ("router", "llama-swap", "markdown"):
        assert "--cors-origins localhost" in tuner.export_text(session, form)
    for form in ("ollama", "llama-cpp-python"):
        assert "cors" not in tuner.export_text(session, form)
