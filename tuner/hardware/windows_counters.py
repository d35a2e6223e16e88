"""Windows's performance counters, which Task Manager shows too."""

import contextlib
import ctypes
import threading
from ctypes import byref, c_int64, c_uint32, c_void_p, c_wchar_p

from tuner.hardware.windows_adapters import system_library

_AS_INT64 = 0x400
_MORE_DATA = 0x800007D2
_VALID = (0, 1)  # valid, and valid and new


class _Value(ctypes.Structure):
    _fields_ = (("status", c_uint32), ("number", c_int64))


class _Item(ctypes.Structure):
    _fields_ = (("instance", c_wchar_p), ("value", _Value))


class Counters:
    def __init__(self) -> None:
        self._open: dict[str, tuple[c_void_p, c_void_p] | None] = {}  # a query and its one counter, by path
        self._lock = threading.Lock()

    def read(self, path: str) -> dict[str, int]:
        """The value of each instance that the path's * matches. Empty where the counter is missing or fails."""
        with self._lock, contextlib.suppress(OSError, AttributeError):
            pdh = system_library("pdh.dll")
            if path not in self._open:
                self._open[path] = _open_counter(pdh, path)
            if (handles := self._open[path]) and pdh.PdhCollectQueryData(handles[0]) == 0:
                return _values(pdh, handles[1])
        return {}


def _open_counter(pdh: ctypes.CDLL, path: str) -> tuple[c_void_p, c_void_p] | None:
    query, counter = c_void_p(), c_void_p()
    if pdh.PdhOpenQueryW(None, None, byref(query)) != 0:
        return None
    # By its English name, since counters are named in the language of the system.
    if pdh.PdhAddEnglishCounterW(query, path, None, byref(counter)) != 0:
        pdh.PdhCloseQuery(query)
        return None
    return query, counter


def _values(pdh: ctypes.CDLL, counter: c_void_p) -> dict[str, int]:
    size, count = c_uint32(), c_uint32()
    if pdh.PdhGetFormattedCounterArrayW(counter, _AS_INT64, byref(size), byref(count), None) % 2**32 != _MORE_DATA:
        return {}
    items = (_Item * (size.value // ctypes.sizeof(_Item) + 1))()  # the names follow the items
    if pdh.PdhGetFormattedCounterArrayW(counter, _AS_INT64, byref(size), byref(count), items) != 0:
        return {}
    return {item.instance: item.value.number for item in items[: count.value] if item.value.status in _VALID}
