"""What the app does for the sake of the installers."""

import os
import platform
import sys
from pathlib import Path

import PySide6
import pytest

from tuner import JobError
from tuner.engines.process import Child
from tuner.engines.processor import NEEDED, instruction_sets, require_avx2

HASWELL = dict.fromkeys(["SSE2", *NEEDED], True)


@pytest.mark.parametrize("missing", NEEDED)
def test_an_older_processor_is_told_what_it_lacks(missing):
    with pytest.raises(JobError, match=f"lacks {missing}, .* llama-server"):
        require_avx2(HASWELL | {missing: False})


def test_haswell_and_other_architectures_pass():
    require_avx2(HASWELL)
    require_avx2(dict.fromkeys(HASWELL, False) | {"NEON": True})


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="compares with /proc/cpuinfo")
def test_this_processor_is_seen_as_the_kernel_sees_it():
    flags, found = Path("/proc/cpuinfo").read_text().split(), instruction_sets()
    assert (found["SSE2"], found["AVX2"], found["FMA3"]) == (True, "avx2" in flags, "fma" in flags)


def test_a_child_gets_the_user_s_path_without_qt_s_folder(monkeypatch):
    own = os.pathsep.join(folder for folder in os.get_exec_path() if "PySide6" not in folder)
    monkeypatch.setenv("PATH", f"{Path(PySide6.__file__).parent.resolve()}{os.pathsep}{own}")  # as on Windows
    child = Child([sys.executable, "-X", "utf8", "-c", "import os; print(os.environ['PATH'])"])
    assert child.wait(60) == 0
    child.kill()
    assert child.log == own
