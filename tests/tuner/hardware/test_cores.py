import pytest

from tests.tuner.hardware.trees import write
from tuner.hardware.cpu import Cpu, cpu_of
from tuner.hardware.topology import read_sysfs
from tuner.search.candidates import thread_counts

FREQUENCY = "cpufreq/cpuinfo_max_freq"


def cpu_from(root, cores, smt=False, files=(), allowed=None, **measures):
    """With SMT, core n has the processors n and n + cores."""
    cpus = range(cores * (1 + smt))
    for cpu in cpus:
        own = {"topology/thread_siblings_list": ",".join(map(str, cpus[cpu % cores :: cores]))}
        own |= {FREQUENCY if name == "khz" else name: values[cpu % cores] for name, values in measures.items()}
        write(root / f"sys/devices/system/cpu/cpu{cpu}", own)
    write(root / "sys/devices", dict(files))
    return cpu_of("", read_sysfs(set(allowed or cpus), root))


@pytest.mark.parametrize(
    ("measures", "fast"),
    [
        ({"khz": [5090000] * 3 + [3500000] * 5, "cpu_capacity": [1024] * 8}, 3),
        ({"khz": [5750000] * 4 + [5250000] * 4}, 8),
        ({"cpu_capacity": [160] * 4 + [750] * 3 + [1024], "khz": [2000000] * 8}, 4),
        ({"khz": [5090000] * 7 + ["<unknown>"]}, 8),
    ],
    ids=["compact cores", "stacked cache", "three sizes of Arm core", "unreadable"],
)
def test_slow_cores_are_told_by_capacity_or_frequency(tmp_path, measures, fast):
    assert cpu_from(tmp_path, 8, smt=True, **measures) == Cpu("", fast, 8 - fast, 16)


@pytest.mark.parametrize(("allowed", "expected"), [(None, Cpu("", 4, 6, 10)), ({5, 6}, Cpu("", 2, 0, 2))])
def test_intel_names_its_slow_cores(tmp_path, allowed, expected):
    lists = {"cpu_core/cpus": "0-3", "cpu_atom/cpus": "4-7", "cpu_lowpower/cpus": "8-9"}
    assert cpu_from(tmp_path, 10, files=lists, allowed=allowed) == expected


@pytest.mark.parametrize(("allowed", "expected"), [(None, Cpu("", 4, 0, 8, None, 2)), ({1, 4, 5}, Cpu("", 2, 0, 3))])
def test_only_nodes_with_allowed_cores_count(tmp_path, allowed, expected):
    nodes = {"online": "0-2", "node0/cpulist": "0-1,4-5", "node1/cpulist": "2-3,6-7", "node2/cpulist": ""}
    files = {f"system/node/{name}": text for name, text in nodes.items()}
    assert cpu_from(tmp_path, 4, smt=True, files=files, allowed=allowed) == expected


@pytest.mark.parametrize(
    ("cpu", "counts"),
    [
        (Cpu("", 8, 0, 16), [2, 4, 6, 7, 8, 12, 14, 16]),
        (Cpu("", 4, 8, 24), [1, 2, 3, 4, 8, 12, 18, 22, 24]),
        (Cpu("", 64, 0, 64), [16, 32, 48, 62, 64]),
        (Cpu("", 64, 0, 64, numa_nodes=8), [4, 8, 16, 32, 48, 62, 64]),
        (Cpu("", 64, 0, 128, quota=4), [3, 4]),
        (Cpu("", 64, 0, 128, quota=0.5), [1]),
        (Cpu("", 4, 0, 4, quota=16), [1, 2, 3, 4]),
    ],
)
def test_the_topology_shapes_the_thread_counts(cpu, counts):
    assert thread_counts(cpu) == counts
