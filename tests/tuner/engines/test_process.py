"""Children on every system: how they end, and how a slow one is told from a hung one."""

import sys
import time

import psutil
import pytest

from tests.support import is_alive, wait_for
from tests.support.runs import ON_WINE
from tuner.engines import loading
from tuner.engines.process import Child


def python(code):
    return Child([sys.executable, "-u", "-c", code])


def test_kill_returns_only_when_the_child_and_its_own_child_are_gone():
    holder = "import os, time; held = b'x' * (64 << 20); print(os.getpid(), flush=True); time.sleep(99)"
    child = python(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {holder!r}])")
    inner = psutil.Process(int(wait_for(lambda: child.log)))
    child.kill()
    assert child.wait(0) is not None
    assert not is_alive(inner) or not inner.memory_info().rss
    child.kill()


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows opens a dialog for a missing DLL")
@pytest.mark.skipif(ON_WINE, reason="under Wine, a child does not inherit the error mode")
def test_a_child_opens_no_dialog_for_a_missing_dll():
    child = python("import ctypes; print(ctypes.windll.kernel32.GetErrorMode() & 1)")
    child.wait(60)
    child.kill()
    assert child.log == "1"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("work", "busy_seconds", "is_progress"),
    [
        ("pass", 120, True),
        ("print(time.time()); time.sleep(0.05)", 120, True),
        ("len(held) < 8 and held.append(b'x' * (20 << 20)); time.sleep(0.2)", 0, True),
        ("time.sleep(99)", 120, False),
        ("pass", 0, False),
    ],
    ids=["computing", "logging", "loading for long", "hung", "spinning for long"],
)
def test_a_load_shows_progress_without_linuxs_process_states(monkeypatch, work, busy_seconds, is_progress):
    monkeypatch.setattr(psutil.Process, "status", lambda _: psutil.STATUS_SLEEPING)
    monkeypatch.setattr(loading, "_LOOK_SECONDS", 0)
    monkeypatch.setattr(loading, "_BUSY_SECONDS", busy_seconds)
    code = f"import time\nheld = []\nprint('up')\ninput()\nwhile True: {work}"
    child = Child([sys.executable, "-u", "-c", f"import sys; sys.stdout = sys.stderr\n{code}"], interactive=True)
    job = loading.with_signs_of_life(child, (time.sleep(0.02) for _ in range(3000 if is_progress else 20)))
    try:
        wait_for(lambda: child.log.endswith("up"))
        next(job)  # This notes the work of starting.
        child.send("")
        assert any(job) == is_progress
    finally:
        child.kill()
