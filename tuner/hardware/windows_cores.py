"""The cores and NUMA nodes that Windows lets this process use."""

import ctypes
import struct
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_uint16, c_uint32, c_void_p

from tuner.hardware.topology import Core, Topology
from tuner.hardware.windows_adapters import system_library

_CORE, _NUMA_NODE, _ALL = 0, 1, 0xFFFF
_HEADER = struct.Struct("<II")  # the kind of record, and its size
_BODY = struct.Struct(
    "<xB20xH"
)  # a core's efficiency class, and the number of groups; a node has that number there too
_GROUP = struct.Struct("<QH6x")  # a mask of processors, and the group of 64 that it applies to
_GROUP_SIZE = 64


def find_topology() -> Topology:
    kernel, size = system_library("kernel32.dll"), c_uint32()
    kernel.GetLogicalProcessorInformationEx(_ALL, None, byref(size))
    records = ctypes.create_string_buffer(size.value)
    if not kernel.GetLogicalProcessorInformationEx(_ALL, records, byref(size)):
        raise OSError("Windows does not list the cores")
    return read_topology(records.raw[: size.value], _affinity(kernel))


def read_topology(records: bytes, allowed: set[int] | None) -> Topology:
    """A higher efficiency class is a faster core."""
    usable = [(kind, rank, cpus if allowed is None else cpus & allowed) for kind, rank, cpus in _records(records)]
    cores = [(rank, len(cpus)) for kind, rank, cpus in usable if kind == _CORE and cpus]
    fastest = max((rank for rank, _ in cores), default=0)
    nodes = sum(kind == _NUMA_NODE and bool(cpus) for kind, _, cpus in usable)
    return Topology([Core(threads, slow=rank < fastest) for rank, threads in cores], nodes)


def _records(records: bytes) -> Iterator[tuple[int, int, set[int]]]:
    at = 0
    while at + _HEADER.size <= len(records):
        kind, size = _HEADER.unpack_from(records, at)
        body = records[at + _HEADER.size : at + size]
        if kind in (_CORE, _NUMA_NODE) and len(body) >= _BODY.size + _GROUP.size:
            rank, groups = _BODY.unpack_from(body)
            # Before Windows 11 a node has one group and says 0.
            starts = range(_BODY.size, len(body) - _GROUP.size + 1, _GROUP.size)[: groups or 1]
            yield kind, rank, {cpu for start in starts for cpu in _processors(*_GROUP.unpack_from(body, start))}
        at += max(size, _HEADER.size)


def _processors(mask: int, group: int) -> set[int]:
    return {group * _GROUP_SIZE + bit for bit in range(_GROUP_SIZE) if mask >> bit & 1}


def _affinity(kernel: ctypes.CDLL) -> set[int] | None:
    """None if nothing was taken away. A mask covers one group, and a free process may use the others too."""
    this_process, own, system = c_void_p(-1), c_size_t(), c_size_t()
    if not kernel.GetProcessAffinityMask(this_process, byref(own), byref(system)) or own.value in (0, system.value):
        return None
    count, group = c_uint16(1), c_uint16(0)
    if hasattr(kernel, "GetProcessGroupAffinity"):
        kernel.GetProcessGroupAffinity(this_process, byref(count), byref(group))
    return _processors(own.value, group.value)
