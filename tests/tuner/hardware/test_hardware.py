import json
import platform
import subprocess
import sys
from dataclasses import replace

import pynvml
import pytest

from tests.support import setup_for
from tuner.hardware import nvml
from tuner.hardware.cpu import Cpu
from tuner.hardware.gpu import Gpu
from tuner.hardware.machine import find_machine
from tuner.hardware.sysfs import cpu_quota, memory_limit_bytes
from tuner.llamacpp.gpu_matching import match_gpus
from tuner.records.engine_info import Device
from tuner.search.spills import gpus_that_may_spill_unseen
from tuner.search.state import SearchState

DESCRIBE = "import msgspec, tuner.hardware.machine as m; print(msgspec.json.encode(m.find_machine()).decode())"


def machine_on(rig, name):
    with rig.powered_on(rig.machine_named(name)) as env:
        return json.loads(subprocess.run([sys.executable, "-c", DESCRIBE], env=env, capture_output=True).stdout)


def test_finds_fast_and_slow_cores_and_the_gpu(rig):
    machine = machine_on(rig, "laptop-8g")
    assert [machine["cpu"][key] for key in ("fast_cores", "slow_cores", "threads")] == [6, 8, 20]
    assert [(gpu["total_mib"], gpu["pci"]) for gpu in machine["gpus"]] == [(8188, "0000:01:00.0")]


def test_without_a_driver_there_are_no_gpus(rig):
    machine = machine_on(rig, "cloud-64vcpu")
    assert (machine["gpus"], machine["driver"]) == ([], None)


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/a/b",
            "a/b/memory.max": "max",
            "a/memory.max": "4096",
            "a/b/cpu.max": "max 100",
            "cpu.max": "250 100",
        },
        {
            "proc/self/cgroup": "4:memory:/a\n3:cpu,cpuacct:/a",
            "memory/a/memory.limit_in_bytes": "4096",
            "cpu/a/cpu.cfs_quota_us": "250",
            "cpu/a/cpu.cfs_period_us": "100",
        },
    ],
    ids=["version 2", "version 1"],
)
def test_the_tightest_container_limit_up_the_chain_counts(tmp_path, files):
    for name, text in files.items():
        path = tmp_path / (name if name.startswith("proc") else f"sys/fs/cgroup/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert (memory_limit_bytes(tmp_path), cpu_quota(tmp_path)) == (4096, 2.5)


def test_the_pci_address_overrules_the_order():
    devices = [Device(f"CUDA{i}", "RTX 3060", 12288, 12000) for i in range(2)]
    gpus = [Gpu(i, "RTX 3060", f"0000:0{i + 1}:00.0", 12288, False) for i in range(2)]
    assert [gpu.index for gpu in match_gpus(devices, gpus).values()] == [0, 1]
    assert [gpu.index for gpu in match_gpus(devices, gpus, {"CUDA0": "0000:02:00.0"}).values()] == [1, 0]
    assert match_gpus([Device("Vulkan0", "Radeon", 8192, 8000)], gpus) == {}


def test_a_name_that_nvml_garbles_costs_only_the_name(monkeypatch):
    def unsupported(_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    for name in dir(pynvml):
        if name.startswith("nvmlDeviceGet"):
            monkeypatch.setattr(pynvml, name, unsupported)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetName", lambda _: b"\xf8\x95\xa0\x81\x8e".decode())
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda _: pynvml.c_nvmlMemory_t(total=8 << 30))
    monkeypatch.setattr(nvml, "_handles", lambda: ("handle",))
    assert [(gpu.name, gpu.total_mib) for gpu in nvml.find_gpus()] == [("NVIDIA GPU", 8192)]


@pytest.mark.parametrize(
    ("release", "may_spill"),
    [("5.15.167.4-microsoft-standard-WSL2", True), ("4.4.0-19041-Microsoft", True), ("6.8.0-45-generic", False)],
)
def test_under_wsl_a_watched_card_may_spill(sample, monkeypatch, release, may_spill):
    monkeypatch.setattr(platform, "release", lambda: release)
    setup = setup_for(sample)
    machine = replace(setup.machine, is_wsl=find_machine().is_wsl)
    assert bool(gpus_that_may_spill_unseen(replace(setup, machine=machine))) == may_spill


@pytest.mark.parametrize(
    ("system", "name", "threads"),
    [
        ("Linux", "13th Gen Intel(R) Core(TM) i7-13700H", 6),
        ("Windows", "Intel64 Family 6 Model 186 Stepping 2, GenuineIntel", 14),
        ("Linux", "AMD Ryzen AI 9 HX 370 w/ Radeon 890M", 14),
    ],
)
def test_the_defaults_leave_slow_cores_out_only_where_llama_cpp_does(sample, system, name, threads):
    setup = setup_for(sample)
    setup = replace(setup, machine=replace(setup.machine, system=system, cpu=Cpu(name, 6, 8, 20)))
    defaults = SearchState(setup).space.like_defaults()
    assert (defaults.threads, defaults.batch_threads) == (threads, threads)
