import json
import subprocess
import sys

import pytest

from tuner.hardware.gpu import Gpu
from tuner.hardware.sysfs import cpu_quota, memory_limit_bytes
from tuner.llamacpp.gpu_matching import match_gpus
from tuner.records.engine_info import Device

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
