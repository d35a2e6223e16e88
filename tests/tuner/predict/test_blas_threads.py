import subprocess
import sys
from pathlib import Path

import pytest

import tuner

SESSION = Path(__file__).parents[2] / "pinned" / "sessions" / "version-1.gguf-session"
PROGRAM = """
import sys
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info

import tuner

def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

def analyse(job):
    assert job(session, earlier=())
    return blas_threads()

session = tuner.Store().load(tuner.import_session(sys.argv[1]))
with ThreadPoolExecutor(2) as pool:
    after_each = list(pool.map(analyse, [tuner.explore] * 3))
assert after_each == [{1}] * 3, after_each
"""


@pytest.mark.slow
def test_no_job_gives_blas_its_threads_back_when_it_ends(tmp_path, monkeypatch):
    monkeypatch.setenv("GGUF_TUNER_HOME", str(tmp_path))
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    done = subprocess.run([sys.executable, "-c", PROGRAM, SESSION], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_only_the_speed_model_sets_the_limit():
    sources = Path(tuner.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if "threadpoolctl" in path.read_text("utf-8")] == ["speed_model.py"]
