"""Noticing programs that compete for the cores."""

import os
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from tuner.hardware.cpu import Cpu, find_cpu
from tuner.hardware.disturbances import CoreWatch


@pytest.mark.slow
def test_real_busy_loops_on_every_core_are_noticed():
    cpu = find_cpu()
    loops = [subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) for _ in range(cpu.threads)]
    try:
        time.sleep(0.2)
        watch = CoreWatch(cpu, None)
        time.sleep(0.6)
        assert watch.were_contended()
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="sets the affinity that Linux reports")
@pytest.mark.parametrize(
    ("all_cores", "engine_cores", "contended"),
    [(8, 7.8, False), (8, 5, True), (4, 1, False)],
    ids=["the engine fills the cores", "others take three of eight", "others use cores that are idle"],
)
def test_only_load_that_takes_cores_from_the_engine_counts(monkeypatch, all_cores, engine_cores, contended):
    def used(cores):
        return SimpleNamespace(user=cores * time.monotonic(), system=0)

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    monkeypatch.setattr(
        psutil, "cpu_times", lambda percpu: [used(all_cores), used(50)]
    )  # the second is not ours to use
    monkeypatch.setattr(psutil.Process, "cpu_times", lambda _: used(engine_cores))
    watch = CoreWatch(Cpu("Some CPU", 8, 0, 16), None)
    time.sleep(0.25)
    assert watch.were_contended() == contended
