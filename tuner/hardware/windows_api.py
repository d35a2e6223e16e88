"""Calls into Windows, through ctypes: its display adapters, its processes, and Task Manager's performance counters.

DXGI gives each adapter's name and memory, and the graphics kernel (D3DKMT) its type and PCI address. The constants and
structures follow Microsoft's headers. pywin32 covers only the counters, and would add megabytes to the installer.
"""

import contextlib
import ctypes
import struct
import sys
import threading
import uuid
from collections.abc import Iterator
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint32, c_void_p, c_wchar_p
from dataclasses import dataclass
from typing import Any, NamedTuple

from tuner.core.units import MIB

_LOAD_LIBRARY_SEARCH_SYSTEM32 = 0x800

_IID_IDXGI_FACTORY1 = uuid.UUID("770aae78-f26f-4dba-a829-253c83d1b387")
_DXGI_ADAPTER_FLAG_SOFTWARE = 2
_MICROSOFT_VENDOR_ID = 0x1414
# These are the methods' indices in their COM interfaces.
_RELEASE = 2
_GET_DESC1 = 10
_ENUM_ADAPTERS1 = 12

_KMTQAITYPE_ADAPTERADDRESS = 6
_KMTQAITYPE_ADAPTERTYPE = 15
_TYPE_HYBRID_INTEGRATED = 1 << 5
_TYPE_INDIRECT_DISPLAY = 1 << 6

_PDH_FMT_LARGE = 0x400  # Values are 64-bit integers.
_PDH_MORE_DATA = 0x800007D2
_PDH_GOOD_STATUSES = 0, 1  # PDH_CSTATUS_VALID_DATA and PDH_CSTATUS_NEW_DATA

_SYSTEM_PROCESS_INFORMATION = 5
_STATUS_INFO_LENGTH_MISMATCH = 0xC0000004
# Of each 64-bit SYSTEM_PROCESS_INFORMATION: the offset to the next, the user and kernel times, and the process id.
_PROCESS_RECORD = struct.Struct("<I36xqq24xQ")
_TICKS_PER_SECOND = 10_000_000
_IDLE_PROCESS = 0


def system_library(name: str) -> Any:
    """Load a DLL from System32, and from nowhere else. Raises OSError if it is not there."""
    if sys.platform != "win32":
        raise OSError(f"{name} is part of Windows")
    return ctypes.WinDLL(name, winmode=_LOAD_LIBRARY_SEARCH_SYSTEM32)


@dataclass(frozen=True)
class Adapter:
    name: str
    luid: int  # what the performance counters call it, until the next boot
    pci: str | None
    dedicated_mib: float
    shared_mib: float  # the RAM that it may borrow
    integrated: bool  # Windows says so only if there is a card as well.


class _AdapterDescription(ctypes.Structure):  # DXGI_ADAPTER_DESC1
    _fields_ = (
        ("name", ctypes.c_wchar * 128),
        ("vendor", c_uint32),
        ("other_ids", c_uint32 * 3),
        ("dedicated_video", c_size_t),
        ("dedicated_system", c_size_t),
        ("shared_system", c_size_t),
        ("luid", c_uint32 * 2),
        ("flags", c_uint32),
    )


class _OpenAdapter(ctypes.Structure):  # D3DKMT_OPENADAPTERFROMLUID
    _fields_ = (("luid", c_uint32 * 2), ("handle", c_uint32))


class _AdapterQuery(ctypes.Structure):  # D3DKMT_QUERYADAPTERINFO
    _fields_ = (("handle", c_uint32), ("kind", c_uint32), ("answer", c_void_p), ("size", c_uint32))


def find_adapters() -> list[Adapter]:
    """List the GPUs, without the software renderer and the virtual displays that DXGI lists under a real GPU's name."""
    adapters = []
    with contextlib.suppress(OSError, AttributeError):
        for description in _adapter_descriptions():
            (type_flags,) = _query_adapter(description.luid, _KMTQAITYPE_ADAPTERTYPE, count=1) or (0,)
            is_software = description.flags & _DXGI_ADAPTER_FLAG_SOFTWARE or description.vendor == _MICROSOFT_VENDOR_ID
            if is_software or type_flags & _TYPE_INDIRECT_DISPLAY:
                continue
            luid_low, luid_high = description.luid
            adapter = Adapter(
                name=description.name.strip(),
                luid=luid_high << 32 | luid_low,
                pci=_pci_address(description.luid),
                dedicated_mib=(description.dedicated_video + description.dedicated_system) / MIB,
                shared_mib=description.shared_system / MIB,
                integrated=bool(type_flags & _TYPE_HYBRID_INTEGRATED),
            )
            adapters.append(adapter)
    return adapters


def _adapter_descriptions() -> Iterator[_AdapterDescription]:
    factory = c_void_p()
    if system_library("dxgi.dll").CreateDXGIFactory1(_IID_IDXGI_FACTORY1.bytes_le, byref(factory)) < 0:
        return
    try:
        adapter = c_void_p()
        index = 0
        while _call_method(factory, _ENUM_ADAPTERS1, index, byref(adapter)) >= 0:
            description = _AdapterDescription()
            status = _call_method(adapter, _GET_DESC1, byref(description))
            _call_method(adapter, _RELEASE)
            if status >= 0:
                yield description
            index += 1
    finally:
        _call_method(factory, _RELEASE)


def _call_method(interface: c_void_p, index: int, *arguments: Any) -> int:
    """Call a COM method, and return its HRESULT, which is negative on failure.

    64-bit Windows has one calling convention, so the method is a plain C function whose arguments are all 64 bits wide.
    """
    methods = ctypes.cast(interface, ctypes.POINTER(ctypes.POINTER(c_void_p)))[0]
    argument_types = [c_void_p] * (1 + len(arguments))
    method = ctypes.CFUNCTYPE(c_int32, *argument_types)(methods[index])
    return int(method(interface, *arguments))


def _pci_address(luid: Any) -> str | None:
    address = _query_adapter(luid, _KMTQAITYPE_ADAPTERADDRESS, count=3)
    if not address or max(address) > 0xFF:
        return None
    bus, device, function = address
    return f"0000:{bus:02x}:{device:02x}.{function:x}"


def _query_adapter(luid: Any, kind: int, count: int) -> tuple[int, ...] | None:
    """Ask the graphics kernel for `count` 32-bit numbers about an adapter. Return None if it does not answer."""
    with contextlib.suppress(OSError, AttributeError):
        gdi = system_library("gdi32.dll")
        query_info = gdi.D3DKMTQueryAdapterInfo  # If it is missing, that must show before a handle is opened.
        opened = _OpenAdapter(luid)
        if gdi.D3DKMTOpenAdapterFromLuid(byref(opened)) != 0:
            return None
        answer = (c_uint32 * count)()
        query = _AdapterQuery(opened.handle, kind, ctypes.addressof(answer), ctypes.sizeof(answer))
        status = query_info(byref(query))
        gdi.D3DKMTCloseAdapter(byref(c_uint32(opened.handle)))
        if status == 0:
            return tuple(answer)
    return None


def cpu_seconds_by_pid() -> dict[int, float]:
    """Return the CPU time of every process, protected ones included, from one listing of the system."""
    query = system_library("ntdll.dll").NtQuerySystemInformation
    size = c_uint32(1 << 19)
    while True:
        listing = ctypes.create_string_buffer(2 * size.value)  # Processes may start before the next call.
        status = c_uint32(query(_SYSTEM_PROCESS_INFORMATION, listing, len(listing), byref(size))).value
        if status != _STATUS_INFO_LENGTH_MISMATCH:
            return read_process_records(listing.raw) if status == 0 else {}


def read_process_records(data: bytes) -> dict[int, float]:
    """Return the CPU seconds by process id, without the process that collects the idle time."""
    seconds = {}
    offset = 0
    while offset + _PROCESS_RECORD.size <= len(data):
        to_next, user_ticks, kernel_ticks, pid = _PROCESS_RECORD.unpack_from(data, offset)
        if pid != _IDLE_PROCESS:
            seconds[pid] = (user_ticks + kernel_ticks) / _TICKS_PER_SECOND
        if not to_next:
            break
        offset += to_next
    return seconds


class _CounterValue(ctypes.Structure):  # PDH_FMT_COUNTERVALUE
    _fields_ = (("status", c_uint32), ("number", c_int64))


class _CounterItem(ctypes.Structure):  # PDH_FMT_COUNTERVALUE_ITEM_W
    _fields_ = (("instance", c_wchar_p), ("value", _CounterValue))


class _CounterHandles(NamedTuple):
    query: c_void_p
    counter: c_void_p


class Counters:
    """Reads performance counters from any thread. Each is opened once, and stays open."""

    def __init__(self) -> None:
        self._handles: dict[str, _CounterHandles | None] = {}  # by the counter's path
        self._lock = threading.Lock()

    def read(self, path: str) -> dict[str, int]:
        """Return the value of each instance that the path's * matches, or nothing if the counter cannot be read."""
        with self._lock, contextlib.suppress(OSError, AttributeError):
            pdh = system_library("pdh.dll")
            if path not in self._handles:
                self._handles[path] = _open_counter(pdh, path)
            handles = self._handles[path]
            if handles and pdh.PdhCollectQueryData(handles.query) == 0:
                return _counter_values(pdh, handles.counter)
        return {}


def _open_counter(pdh: ctypes.CDLL, path: str) -> _CounterHandles | None:
    handles = _CounterHandles(c_void_p(), c_void_p())
    if pdh.PdhOpenQueryW(None, None, byref(handles.query)) != 0:
        return None
    # The English name is used, since the ordinary call wants it in the language of the system.
    if pdh.PdhAddEnglishCounterW(handles.query, path, None, byref(handles.counter)) != 0:
        pdh.PdhCloseQuery(handles.query)
        return None
    return handles


def _counter_values(pdh: ctypes.CDLL, counter: c_void_p) -> dict[str, int]:
    size = c_uint32()
    count = c_uint32()
    # The first call only gives the size of the buffer, which holds the items and then their names.
    status = pdh.PdhGetFormattedCounterArrayW(counter, _PDH_FMT_LARGE, byref(size), byref(count), None)
    if c_uint32(status).value != _PDH_MORE_DATA:
        return {}
    items = (_CounterItem * (size.value // ctypes.sizeof(_CounterItem) + 1))()
    if pdh.PdhGetFormattedCounterArrayW(counter, _PDH_FMT_LARGE, byref(size), byref(count), items) != 0:
        return {}
    valid = [item for item in items[: count.value] if item.value.status in _PDH_GOOD_STATUSES]
    return {item.instance: item.value.number for item in valid}
