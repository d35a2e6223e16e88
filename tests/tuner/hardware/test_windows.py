"""On constructed counters and records, laid out as Microsoft documents them."""

import struct
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner.hardware.cpu import Cpu, cpu_of
from tuner.hardware.gpu import Gpu
from tuner.hardware.topology import read_windows_records
from tuner.hardware.windows_api import Adapter, read_process_records
from tuner.hardware.windows_gpus import find_gauges

CARD = Adapter("AMD Radeon RX 7800 XT", 0x1_0000F3A8, "0000:03:00.0", 16176, 32000, False)
OURS, OTHER = "luid_0x00000001_0x0000F3A8_phys_0", "luid_0x00000000_0x0000f3a8_phys_0"
COUNTERS = {
    r"\GPU Adapter Memory(*)\Dedicated Usage": {OURS: 400, OTHER: 77},
    r"\GPU Adapter Memory(*)\Shared Usage": {OURS: 3000, OTHER: 77},
    r"\GPU Process Memory(*)\Dedicated Usage": {f"pid_4_{OURS}": 100, f"pid_48_{OURS}": 290, f"pid_4_{OTHER}": 77},
}


def gauge_of(adapter, counters=COUNTERS):
    return next(find_gauges([adapter], lambda path: {key: mib << 20 for key, mib in counters.get(path, {}).items()}))


def test_a_card_reads_its_own_dedicated_usage():
    gauge = gauge_of(CARD)
    assert gauge.gpu == Gpu(0, CARD.name, CARD.pci, 16176, shared=True)
    assert (gauge.used_mib(None), gauge.users()) == (400, {4: 100, 48: 290})


@pytest.mark.parametrize(
    "changes",
    [{"integrated": True}, {"dedicated_mib": 128}, {"name": "AMD Radeon(TM) 8060S Graphics", "dedicated_mib": 98000}],
)
def test_an_integrated_gpu_counts_shared_usage_too(changes):
    adapter = replace(CARD, **changes)
    gauge = gauge_of(adapter)
    assert (gauge.gpu.unified, gauge.gpu.tells_free, gauge.used_mib(None)) == (True, False, 3400)
    assert (gauge.gpu.total_mib, gauge.gpu.set_aside_mib) == (adapter.dedicated_mib + 32000, adapter.dedicated_mib)


@pytest.mark.parametrize("instances", [{}, {OTHER: 77}, {"_Total": 5}, {OURS: 40000}, {OURS: -1}])
def test_missing_or_impossible_counters_are_unknown(instances):
    gauge = gauge_of(CARD, {r"\GPU Adapter Memory(*)\Dedicated Usage": instances})
    assert (gauge.used_mib(None), gauge.users(), gauge.gpu.tells_free) == (None, {}, False)


def core(mask, efficiency=0, group=0):
    return struct.pack("<IIBB20xHQH6x", 0, 48, mask.bit_count() > 1, efficiency, 1, mask, group)


def node(number, mask, group=0):
    return struct.pack("<III20xQH6x", 1, 48, number, mask, group)


CACHE = struct.pack("<II", 2, 56) + b"\xff" * 48
# No core has a second thread, so only the efficiency class tells them apart.
HYBRID = b"".join(core(1 << cpu, cpu < 4) + CACHE for cpu in range(10)) + node(0, 0x3FF)
TWO_SOCKETS = b"".join(
    b"".join(core(3 << 2 * each, group=group) for each in range(24)) + node(group, 2**48 - 1, group) for group in (0, 1)
)


@pytest.mark.parametrize(
    ("records", "allowed", "expected"),
    [
        (HYBRID, None, Cpu("", 4, 6, 10)),
        (HYBRID, {4, 5, 6}, Cpu("", 3, 0, 3)),
        (TWO_SOCKETS, None, Cpu("", 48, 0, 96, numa_nodes=2)),
        (TWO_SOCKETS, {64, 65, 66}, Cpu("", 2, 0, 3)),
    ],
    ids=["hybrid", "slow cores only", "two groups", "part of the second group"],
)
def test_cores_follow_efficiency_classes_groups_and_affinity(records, allowed, expected):
    assert cpu_of("", read_windows_records(records, allowed)) == expected


@given(st.integers(0, len(HYBRID)), st.binary(max_size=40))
def test_damaged_records_lose_no_core_before_the_damage(cut, noise):
    assert len(read_windows_records(HYBRID[:cut] + noise, None).cores) >= cut // len(core(1) + CACHE)


def process_record(pid, user_seconds, kernel_seconds, threads=1, is_last=False):
    size = 256 + 80 * threads
    record = bytearray(size)
    struct.pack_into("<II", record, 0, 0 if is_last else size, threads)
    struct.pack_into("<qq", record, 0x28, int(user_seconds * 1e7), int(kernel_seconds * 1e7))
    struct.pack_into("<Q", record, 0x50, pid)
    return bytes(record)


def test_one_listing_gives_every_process_but_the_idle_one():
    listing = process_record(0, 0, 9000, 16) + process_record(4, 0, 12, 200) + process_record(812, 1.5, 2, is_last=True)
    assert read_process_records(listing + b"\xff" * 999) == {4: 12, 812: 3.5}
