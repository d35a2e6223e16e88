"""The same surroundings on every machine, and the comparison with the files in expected/."""

import json
import os
from pathlib import Path

import pytest

from app.main import main

EXPECTED = Path(__file__).parent / "expected"
REWRITE = os.environ.get("REWRITE_PINNED") == "1"
STEERING_VARIABLES = ("LLAMA_", "GGML_", "GGUF_TUNER_", "CUDA_", "HIP_", "OMP_", "HF_", "XDG_")


@pytest.fixture(autouse=True)
def surroundings(tmp_path, monkeypatch):
    """An empty home folder, a terminal of 100 columns, and no engine on any search path."""
    for name in list(os.environ):
        if name.startswith(STEERING_VARIABLES):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GGUF_TUNER_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("HOME", str(tmp_path / "pinned-user"))
    monkeypatch.setenv("LOGNAME", "pinned-user")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("PATH", str(tmp_path / "no-programs"))
    # The embedded engine runs in a child process, which then finds this module before any that is installed.
    (tmp_path / "modules").mkdir()
    (tmp_path / "modules" / "llama_cpp.py").write_text("raise ImportError('llama-cpp-python is not installed')\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "modules"), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    """Runs a command that must succeed, and gives what it printed."""

    def run(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:  # as after --help
            status = stop.code
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return printed.out

    return run


class Expected:
    def text(self, name, actual):
        assert actual == self._read(name, actual)

    def json(self, name, actual, tolerance=1e-9):
        """Fractions may differ by the relative `tolerance`. All else must be equal, but for the order of keys."""
        text = _as_json(actual)
        expected = json.loads(self._read(name, text), parse_float=lambda x: pytest.approx(float(x), rel=tolerance))
        assert json.loads(text) == expected

    def at_least(self, name, actual):
        """`actual` has a list of names under each key. It may have more names and keys than the file."""
        path = EXPECTED / name
        known = json.loads(path.read_bytes()) if path.exists() else {}
        merged = {key: sorted({*known.get(key, ()), *actual.get(key, ())}) for key in sorted(known | actual)}
        expected = json.loads(self._read(name, _as_json(merged)))
        lost = [(key, each) for key, names in expected.items() for each in names if each not in actual.get(key, ())]
        assert not lost

    def _read(self, name, new_text):
        path = EXPECTED / name
        if REWRITE:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(new_text.encode())
        return path.read_bytes().decode()


def _as_json(value):
    return json.dumps(value, indent=1, ensure_ascii=False) + "\n"


@pytest.fixture
def expected():
    return Expected()
