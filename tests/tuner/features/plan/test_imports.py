import subprocess
import sys

import pytest


@pytest.mark.slow
def test_what_the_window_imports_as_it_starts_brings_no_scipy():
    modules = "tuner.features.plan.records, tuner.features.plan.what_if, tuner.features.explain"
    script = f"import sys, {modules}; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
