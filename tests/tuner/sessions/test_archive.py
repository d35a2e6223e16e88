"""Session files: what they keep, and what they are refused for."""

import codecs
import gzip
import json
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tuner
from app.main import main
from tests.support.stored_sessions import FILE, FIXTURES, kept_store, last, read_lines, write_lines
from tuner import InputError, JobError, Store
from tuner.sessions import archive

quick = settings(max_examples=60, suppress_health_check=list(HealthCheck))


def refusal(path):
    with pytest.raises(InputError) as raised:
        tuner.import_session(path)
    assert Store().entries() == [] and str(raised.value).isprintable()
    return str(raised.value)


@pytest.mark.parametrize("version", range(1, archive.FORMAT_VERSION + 1))
def test_a_real_file_of_every_version_opens_whole(version):
    store, own_id = kept_store()
    imported = store.load(tuner.import_session(FIXTURES / f"version-{version}{archive.SUFFIX}"))
    assert imported.id != own_id and imported.imported
    assert replace(imported, id=own_id, imported=False) == store.load(own_id)


@pytest.mark.slow
def test_the_verbs_of_the_command_line(tmp_path, capsys):
    def run(*words):
        assert main(["sessions", *map(str, words), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    _, own_id = kept_store()
    run("rename", own_id, "For Ann")
    run("export", own_id, tmp_path / "renamed.txt")
    assert archive.is_session_file(tmp_path / "renamed.txt") and not archive.is_session_file(__file__)
    imported = run("import", tmp_path / "renamed.txt")["session"]
    copy, own = run("list")["sessions"]
    assert copy == own | {"id": imported, "imported": True}
    assert run("delete", imported) == {"deleted": imported}
    assert run("list", "--search", "ann imported") == {"sessions": []}
    assert run("restore", imported) == {"restored": imported}
    assert run("list", "--search", "ann imported") == {"sessions": [copy]}
    shown = run("show", imported)
    assert shown["imported"] and "Tuned with another machine." in shown["changes"]


def test_exporting_replaces_no_other_file_and_leaves_no_half(tmp_path):
    store, session_id = kept_store()
    with pytest.raises(InputError, match="--force"):
        tuner.export_session(session_id, store.path)
    (tmp_path / f"folder{archive.SUFFIX}").mkdir()
    with pytest.raises(JobError, match="cannot be written"):
        tuner.export_session(session_id, tmp_path / f"folder{archive.SUFFIX}")
    assert store.load(session_id).result and not list(tmp_path.glob(".*"))


def test_a_very_long_session_exports_every_trial_and_fewer_samples(tmp_path, monkeypatch):
    store, session_id = kept_store()
    own = store.load(session_id)
    monkeypatch.setattr(archive, "MAX_EXPORTED_SAMPLES", len(own.samples + own.speeds) - 1)
    tuner.export_session(session_id, tmp_path / "file")
    copy = store.load(tuner.import_session(tmp_path / "file"))
    assert (copy.trials, copy.samples, copy.speeds) == (own.trials, own.samples[::2], own.speeds[::2])


def test_the_order_of_keys_does_not_matter(tmp_path):
    title, lines = read_lines()
    path = write_lines(tmp_path / "file", title, json.loads(json.dumps(lines, sort_keys=True)))
    assert list(Store().load(tuner.import_session(path)).argv) == last(lines, "Finished")["result"]["argv"]


def test_a_file_that_passed_through_a_windows_editor(tmp_path):
    (tmp_path / "file").write_bytes(codecs.BOM_UTF8 + FILE.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert Store().load(tuner.import_session(tmp_path / "file")).result


@pytest.mark.parametrize(
    ("vary", "cause"),
    [
        (lambda content: b"", "not a session file"),
        (lambda content: gzip.compress(content), "not a session file"),
        (lambda content: b"[" * 100_000, "not a session file"),
        (lambda content: content.replace(b'"version":1', b'"version":99', 1), "newer GGUF Tuner"),
        (lambda content: content[:-20], "is damaged"),
        (lambda content: content[: content.rindex(b'["Finished"')], "of its"),
        (lambda content: content + b'["Planned",{"x":' + b"[" * 100_000, "is damaged"),
        (lambda content: content + b"x" * archive.MAX_FILE_BYTES, "bytes"),
        (lambda content: content + b"x" * (archive.MAX_LINE_BYTES + 1), "longer than the limit"),
        (lambda content: content + b"1\n" * archive.MAX_EVENTS, "events"),
        (lambda content: content + b"1," * archive.MAX_VALUES, "values"),
    ],
)
def test_files_that_are_refused(tmp_path, vary, cause):
    (tmp_path / "file").write_bytes(content := vary(FILE.read_bytes()))
    assert cause in refusal(tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == content


@pytest.mark.parametrize(
    ("kind", "tamper"),
    [
        ("Finished", lambda body: body["result"]["argv"].insert(0, "other-program")),
        ("Finished", lambda body: body["result"]["argv"].extend(["--host", "0.0.0.0"])),
        ("Finished", lambda body: body["result"]["config"].update(ubatch=7)),
        ("BestSoFar", lambda body: body["argv"].append("--tools")),
        ("TrialEnded", lambda body: body["trial"]["argv"].append("--tools")),
        ("TrialEnded", lambda body: body["trial"]["effective"].update(flash_attn="--tools")),
        ("Started", lambda body: body["setup"]["options"].update(fixed_flags=[])),
        ("Started", lambda body: body["setup"]["engine"]["dialect"].update(program="other-program")),
        ("Finished", lambda body: body["result"].update(headline="\x1b[8m hidden")),
    ],
)
def test_a_file_cannot_hold_another_command_than_it_shows(tmp_path, kind, tamper):
    title, lines = read_lines()
    tamper(last(lines, kind))
    assert "impossible" in refusal(write_lines(tmp_path / "file", title, lines))


@pytest.mark.slow
@quick
@given(st.lists(st.tuples(st.floats(0, 1), st.binary(max_size=3), st.integers(0, 3)), min_size=1, max_size=3))
def test_damaged_bytes_are_refused_or_harmless(tmp_path, changes):
    content = bytearray(FILE.read_bytes())
    for share, written, dropped in changes:
        at = int(share * len(content))
        content[at : at + dropped] = written
    (tmp_path / "file").write_bytes(content)
    try:
        assert Store().load(tuner.import_session(tmp_path / "file")).trials
    except InputError as error:
        assert str(tmp_path / "file") in str(error)
