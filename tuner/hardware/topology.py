"""The cores and NUMA nodes that this process may use, as Linux and Windows report them."""

import ctypes
import itertools
import os
import struct
import sys
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_uint16, c_uint32, c_void_p
from pathlib import Path
from typing import NamedTuple

from tuner.hardware.sysfs import number_in, numbers_in
from tuner.hardware.windows_api import system_library

# Favoured cores and stacked cache differ by a tenth; compact and little cores by a quarter or more.
_SLOW_CORE_RATIO = 0.8

# The records of Windows's GetLogicalProcessorInformationEx.
_RELATION_CORE = 0
_RELATION_NUMA_NODE = 1
_RELATION_ALL = 0xFFFF
_HEADER = struct.Struct("<II")  # the record's relation and its size
_BODY = struct.Struct("<xB20xH")  # a core's efficiency class, and the number of groups of a core or a node
_GROUP = struct.Struct("<QH6x")  # a mask of processors, and the group that it applies to
_GROUP_SIZE = 64


class Core(NamedTuple):
    threads: int
    slow: bool


class Topology(NamedTuple):
    cores: list[Core]
    numa_nodes: int


def find_topology() -> Topology:
    """Raises OSError or ValueError where the system does not tell."""
    if sys.platform == "linux":
        return read_sysfs(os.sched_getaffinity(0))
    return _ask_windows()


def read_sysfs(allowed: set[int], root: Path = Path("/")) -> Topology:
    """Describe the allowed logical CPUs on Linux. There are no cores if the kernel does not say which share one."""
    devices = root / "sys/devices"
    threads_by_core = {}  # A core goes by the number of its first logical CPU.
    for cpu in allowed:
        siblings = numbers_in(devices / f"system/cpu/cpu{cpu}/topology/thread_siblings_list") & allowed
        if siblings:
            threads_by_core[min(siblings)] = len(siblings)
    slow = _slow_cores(devices, set(threads_by_core))
    cores = [Core(threads, slow=core in slow) for core, threads in threads_by_core.items()]
    nodes = numbers_in(devices / "system/node/online")
    usable_nodes = [node for node in nodes if numbers_in(devices / f"system/node/node{node}/cpulist") & allowed]
    return Topology(cores, len(usable_nodes))


def _slow_cores(devices: Path, cores: set[int]) -> set[int]:
    """Intel names its slow cores. Arm's have a lower capacity, and AMD's only a lower top frequency."""
    if numbers_in(devices / "cpu_atom/cpus"):
        fast = cores & numbers_in(devices / "cpu_core/cpus")  # Low-power cores may be in a third list.
        return cores - fast if fast else set()
    for file in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"):
        speeds = {core: number_in(devices / f"system/cpu/cpu{core}/{file}") or 0 for core in cores}
        levels = sorted(set(speeds.values()))
        if len(levels) < 2 or 0 in levels:
            continue
        # The widest gap between two neighbouring speeds parts the slow cores from the fast ones.
        below, above = min(itertools.pairwise(levels), key=lambda pair: pair[0] / pair[1])
        if below / above < _SLOW_CORE_RATIO:
            return {core for core in cores if speeds[core] <= below}
    return set()


class _Record(NamedTuple):
    relation: int
    efficiency_class: int  # A higher class is a faster core.
    cpus: set[int]


def _ask_windows() -> Topology:
    kernel = system_library("kernel32.dll")
    size = c_uint32()
    kernel.GetLogicalProcessorInformationEx(_RELATION_ALL, None, byref(size))  # This call only gives the size.
    buffer = ctypes.create_string_buffer(size.value)
    if not kernel.GetLogicalProcessorInformationEx(_RELATION_ALL, buffer, byref(size)):
        raise OSError("Windows does not list the cores")
    return read_windows_records(buffer.raw[: size.value], _windows_affinity(kernel))


def read_windows_records(data: bytes, allowed: set[int] | None) -> Topology:
    """Describe the allowed logical CPUs on Windows. None allows them all."""
    records = list(_parse_records(data))
    if allowed is not None:
        records = [record._replace(cpus=record.cpus & allowed) for record in records]
    cores = [record for record in records if record.relation == _RELATION_CORE and record.cpus]
    nodes = [record for record in records if record.relation == _RELATION_NUMA_NODE and record.cpus]
    fastest = max((core.efficiency_class for core in cores), default=0)
    return Topology([Core(len(core.cpus), slow=core.efficiency_class < fastest) for core in cores], len(nodes))


def _parse_records(data: bytes) -> Iterator[_Record]:
    offset = 0
    while offset + _HEADER.size <= len(data):
        relation, size = _HEADER.unpack_from(data, offset)
        body = data[offset + _HEADER.size : offset + size]
        offset += max(size, _HEADER.size)
        groups_present = (len(body) - _BODY.size) // _GROUP.size
        if relation not in (_RELATION_CORE, _RELATION_NUMA_NODE) or groups_present < 1:
            continue
        efficiency_class, group_count = _BODY.unpack_from(body)
        group_count = group_count or 1  # Before Windows 11, a node has one group and says 0.
        cpus: set[int] = set()
        for index in range(min(group_count, groups_present)):
            mask, group = _GROUP.unpack_from(body, _BODY.size + index * _GROUP.size)
            cpus |= _cpus_in_mask(mask, group)
        yield _Record(relation, efficiency_class, cpus)


def _cpus_in_mask(mask: int, group: int) -> set[int]:
    return {group * _GROUP_SIZE + bit for bit in range(_GROUP_SIZE) if mask & (1 << bit)}


def _windows_affinity(kernel: ctypes.CDLL) -> set[int] | None:
    """Return None for an unrestricted process, since it may use groups other than the one that its mask covers."""
    this_process = c_void_p(-1)
    process_mask = c_size_t()
    system_mask = c_size_t()
    if not kernel.GetProcessAffinityMask(this_process, byref(process_mask), byref(system_mask)):
        return None
    if process_mask.value in (0, system_mask.value):
        return None
    group = c_uint16(0)
    if hasattr(kernel, "GetProcessGroupAffinity"):
        group_count = c_uint16(1)
        kernel.GetProcessGroupAffinity(this_process, byref(group_count), byref(group))
    return _cpus_in_mask(process_mask.value, group.value)
