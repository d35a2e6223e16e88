"""The trial table, the summary and the plots, from the command line."""

import contextlib
import csv
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from PySide6.QtGui import QImage

import tuner
from app.main import main
from tests.support import cli
from tests.support.exported_sessions import session_of
from tests.support.stored_sessions import absurd_sessions, kept_store
from tuner import Config
from tuner.core.privacy import anonymiser
from tuner.exports.formats import FORMATS
from tuner.records.trials import Gain


@pytest.fixture
def session():
    store, session_id = kept_store()
    return store.load(session_id)


def table_of(session, path):
    tuner.export_file(session, "csv", path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_table_has_every_trial_even_without_a_result(session, tmp_path):
    session.result, session.bests = None, []
    rows = table_of(session, tmp_path / "trials.csv")
    assert [(int(row["trial"]), row["outcome"]) for row in rows] == [(t.number, t.outcome) for t in session.trials]
    assert float(rows[0]["request_s"]) == pytest.approx(session.trials[0].speeds.seconds, abs=0.001)
    assert rows[0]["request_basis"] == session.trials[0].speeds.basis


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t=1", "\r\n=1", "\uff1d1"])
def test_a_formula_stays_text(session, tmp_path, formula):
    session.setup = replace(session.setup, model=replace(session.setup.model, name=formula))
    changes = {"detail": formula, "why": 'я, "so"', "least_free_mib": {"a": -5.0}, "effective": Config(split="3/1")}
    session.trials = [replace(session.trials[0], **changes)]
    (row,) = table_of(session, tmp_path / "trials.csv")
    assert row["model"][0] == row["detail"][0] == "'" and row["model"].endswith(formula.strip())
    assert (row["why"], row["least_free_vram_mib"], row["split"]) == ('я, "so"', "-5.0", "'3/1")


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("/home/zoë/models/a.gguf", "/home/USER/models/a.gguf"),
        (r"C:\Users\Jo O'Neil\a.gguf and D:\jo o'neil\b", r"C:\Users\USER\a.gguf and D:\USER\b"),
        ("/mnt/c/Users/kim/a /run/media/sam/disk/b", "/mnt/c/Users/USER/a /run/media/USER/disk/b"),
        (
            "It is in /Users/kim. So is /data/kim-models/kimi.gguf",
            "It is in /Users/USER. So is /data/USER-models/kimi.gguf",
        ),
        (r"C:\Users\Jo Ann Lee", r"C:\Users\USER"),
        ("/srv/logged-in/a ~logged-in/b", "/srv/USER/a ~USER/b"),
        ("/home/llama/llama-server for llama", "/home/USER/llama-server for llama"),
    ],
)
def test_user_names_leave_paths(monkeypatch, text, hidden):
    monkeypatch.setenv("LOGNAME", "logged-in")
    assert anonymiser([text])(text) == hidden


def test_the_summary_is_fit_to_post(sample, engine):
    session = session_of(sample, engine, "--top-k 7 --host 192.0.2.7 --api-key hunter2")
    session.setup = replace(session.setup, model=replace(session.setup.model, name="<b>[a](b)\n# c"))
    argv = ("/home/kim/llama-server", "-m", "/data/kim/```.gguf", *session.argv[3:])
    session.result = replace(session.result, argv=argv, warnings=("/home/sam/config.ini sets -t 2.",))
    text = tuner.export_text(session, "markdown")
    assert not any(private in text for private in ("kim", "sam/", "192.0.2.7", "hunter2", "<b>", "[a]", "\n# c"))
    for words in ("| Tuned | 15.0 | 1,600 | 30.0 | measured |", "2.00× (95%", "--top-k 7", "--host", "\n````bash\n"):
        assert words in text
    session.result = replace(session.result, gain=Gain(1.04, 0.98, 1.1))
    assert "×" not in tuner.export_text(session, "markdown")


def test_the_ending_chooses_the_format_and_what_is_lost_is_said(session, tmp_path, capsys):
    for name, form in {"Modelfile": "ollama", "a.YML": "llama-swap", "a.ini": "router", "a.md": "markdown"}.items():
        assert main(["export", session.id, "-o", str(tmp_path / name)]) == 0
        assert (tmp_path / name).read_text(encoding="utf-8") == tuner.export_text(session, form) + "\n"
    assert "OLLAMA_NUM_PARALLEL" in capsys.readouterr().err
    assert main(["export", session.id, "--format", "png"]) == 2
    with pytest.raises(tuner.InputError, match="no format"):
        tuner.export_text(session, "toml")


@pytest.mark.slow
def test_only_plots_load_qt(session, tmp_path):
    program = (
        "import sys; from app.main import main\n"
        f"assert not any(main(['export', {session.id!r}, '--format', form]) for form in {list(FORMATS)})\n"
        "assert 'PySide6' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
    headless = {name: value for name, value in os.environ.items() if name not in ("QT_QPA_PLATFORM", "DISPLAY")}
    done = cli("export", session.id, "-o", tmp_path / "plots.png", env=headless)
    assert (done.returncode, done.stderr) == (0, "")
    image = QImage(str(tmp_path / "plots.png"))
    colours = {image.pixelColor(x, y).name() for x in range(0, image.width(), 5) for y in range(0, 1000, 5)}
    assert "#2b8ad6" in colours and image.height() > image.width()


@pytest.mark.slow
def test_an_odd_imported_session_is_exported_or_refused(tmp_path):
    texts = []
    for session in absurd_sessions(tmp_path / "file", 60):
        for form in FORMATS:
            with contextlib.suppress(tuner.InputError):
                texts.append(tuner.export_text(session, form))
    assert len(texts) > 50 and all(texts)
