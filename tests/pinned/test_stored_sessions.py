"""What is shown and exported of sessions that the first version stored."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

import tuner

SESSIONS = Path(__file__).parent / "sessions"
FILES = ["version-1", "version-1-fixed-flags", "version-1-loose-types", "version-1-no-context", "version-1-pasted"]
STORE, STORED_ID = "store", "47db2171"
FORMATS = ["bash", "powershell", "cmd", "router", "llama-swap", "ollama", "llama-cpp-python", "csv", "markdown"]
FORMATS += ["systemd", "compose"]
# These marks compare a session with the machine that shows it.
CHANGES = re.compile(r"^  ! (Tuned with another|The model file) .*\n", re.MULTILINE)
FITTED = 1e-3  # another BLAS ends a fit at a slightly different point

every_session = pytest.mark.parametrize("name", [STORE, *FILES])
shows_bash = pytest.mark.skipif(sys.platform == "win32", reason="the expected files show commands for bash, not cmd")


@pytest.fixture
def stored(tmp_path):
    """Puts a session into the store, and gives its ID. An import draws a new one, so expected files say SESSION."""

    def stored(name):
        if name != STORE:
            return tuner.import_session(SESSIONS / f"{name}.gguf-session")
        (tmp_path / "data").mkdir(exist_ok=True)
        shutil.copyfile(SESSIONS / "version-1.sqlite3", tmp_path / "data" / "sessions.sqlite3")
        return STORED_ID

    return stored


@every_session
@shows_bash
def test_exports(name, stored, run, expected, tmp_path):
    session_id = stored(name)
    session = tuner.Store().load(session_id)
    parts = []
    for form in FORMATS:
        text = tuner.export_text(session, form)
        assert run("export", session_id, "--format", form) == text + "\n"
        parts.append(f"===== {form}\n{text}\n")
    for shell in ("bash", "powershell", "cmd"):
        tuner.export_file(session, shell, tmp_path / shell)
        parts.append(f"===== {shell}, as a file\n{(tmp_path / shell).read_bytes().decode()}")
    expected.text(f"sessions/{name}/exports.txt", "".join(parts).replace(session_id, "SESSION"))


@every_session
@shows_bash
def test_show(name, stored, run, expected):
    session_id = stored(name)
    text = run("sessions", "show", session_id).replace(session_id, "SESSION")
    expected.text(f"sessions/{name}/show.txt", CHANGES.sub("", text))


@every_session
@shows_bash
def test_show_and_export_as_json(name, stored, run, expected):
    session_id = stored(name)
    shown = json.loads(run("sessions", "show", session_id, "--json").replace(session_id, "SESSION"))
    assert isinstance(shown.pop("changes"), list)
    expected.json(f"sessions/{name}/show.json", shown)

    for key in ("name", "imported", "trial_list"):
        del shown[key]
    assert json.loads(run("export", session_id, "--format", "json").replace(session_id, "SESSION")) == shown


def test_list(stored, run, expected):
    names = {stored(name): name for name in [STORE, *FILES]}
    entries = json.loads(run("sessions", "list", "--json"))["sessions"]
    assert [entry["id"] for entry in entries] == [entry.id for entry in tuner.Store().entries()]
    expected.json("sessions/list.json", [entry | {"id": names[entry["id"]]} for entry in entries])


def test_ubatch(stored, run, expected):
    session_id = stored(STORE)
    expected.text("sessions/store/ubatch.txt", run("ubatch", session_id))
    expected.json("sessions/store/ubatch.json", json.loads(run("ubatch", session_id, "--json")), FITTED)
    assert tuner.ubatch_chain(tuner.Store().load(session_id)).overall


def figures(estimate):
    return [float(f"{figure:.6g}") for figure in (estimate.value, estimate.low, estimate.high)]


@pytest.mark.parametrize("name", [STORE, "version-1-pasted"])
def test_attribute_and_explore(name, stored, expected):
    session_id = stored(name)
    session = tuner.Store().load(session_id)
    attribution, exploration = tuner.attribute(session), tuner.explore(session, earlier=())
    found = {"effects": None, "front": None}
    if attribution:
        found["effects"] = [
            {"knobs": effect.knobs, "seconds": figures(effect.ratios["seconds"])} for effect in attribution.effects
        ]
    if exploration:
        found["front"] = [
            {"config": p.config.describe(), "pp": figures(p.predicted["pp"]), "tg": figures(p.predicted["tg"])}
            for p in exploration.front
        ]
    expected.json(f"sessions/{name}/explore.json", found, FITTED)
