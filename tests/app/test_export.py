"""What `export` prints where the system's encoding is not UTF-8."""

import io
import sys

import pytest

from app.main import main
from tests.support import setup_for
from tests.support.exported_sessions import copied, session_of
from tests.support.runs import linux_only


class Output(io.BytesIO):
    is_terminal = False

    def isatty(self):
        return self.is_terminal


@pytest.fixture
def session(sample, tmp_path):
    return session_of(copied(sample, tmp_path / "模型 é"), setup_for(sample, devices=()).engine)


def exported(monkeypatch, *words, is_terminal=False):
    output = Output()
    output.is_terminal = is_terminal
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output, encoding="cp1252"))
    return main(["export", *words]), output.getvalue()


@linux_only
@pytest.mark.parametrize("form", ["router", "llama-swap", "ollama", "llama-cpp-python"])
def test_a_redirect_gets_the_bytes_of_the_file(session, monkeypatch, tmp_path, form):
    assert main(["export", session.id, "--format", form, "-o", str(tmp_path / "file")]) == 0
    code, printed = exported(monkeypatch, session.id, "--format", form)
    assert (code, printed) == (0, (tmp_path / "file").read_bytes())
    assert "模型 é".encode() in printed


@pytest.mark.parametrize(("form", "is_terminal"), [("cmd", False), ("powershell", False), ("bash", True)])
def test_what_would_be_garbled_is_refused(session, monkeypatch, capsys, form, is_terminal):
    assert exported(monkeypatch, session.id, "--format", form, is_terminal=is_terminal) == (2, b"")
    assert "Add -o" in capsys.readouterr().err
