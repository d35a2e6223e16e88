"""Windows's display adapters: names and sizes from DXGI, and kinds and PCI addresses from the graphics kernel."""

import contextlib
import ctypes
import sys
import uuid
from collections.abc import Iterator
from ctypes import byref, c_int32, c_size_t, c_uint32, c_void_p
from dataclasses import dataclass
from typing import Any

from tuner.core.units import MIB

_FACTORY = uuid.UUID("770aae78-f26f-4dba-a829-253c83d1b387")  # IDXGIFactory1
_RELEASE, _GET_DESC1, _ENUM_ADAPTERS1 = 2, 10, 12  # places in the tables of methods
_ASK_ADDRESS, _ASK_TYPE = 6, 15
_HYBRID_INTEGRATED, _INDIRECT_DISPLAY = 1 << 5, 1 << 6
_SOFTWARE_FLAG, _MICROSOFT = 2, 0x1414


@dataclass(frozen=True)
class Adapter:
    name: str
    luid: int  # what the performance counters call it, until the next boot
    pci: str | None
    dedicated_mib: float
    shared_mib: float  # the RAM that it may borrow
    integrated: bool  # told only where there is a card as well


class _Description(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_wchar * 128),
        ("vendor", c_uint32),
        ("other_ids", c_uint32 * 3),
        ("dedicated_video", c_size_t),
        ("dedicated_system", c_size_t),
        ("shared_system", c_size_t),
        ("luid", c_uint32 * 2),  # low, then high
        ("flags", c_uint32),
    )


class _Opening(ctypes.Structure):
    _fields_ = (("luid", c_uint32 * 2), ("handle", c_uint32))


class _Question(ctypes.Structure):
    _fields_ = (("handle", c_uint32), ("kind", c_uint32), ("answer", c_void_p), ("size", c_uint32))


def system_library(name: str) -> Any:
    """Only from System32. Raises OSError where there is none."""
    if sys.platform != "win32":
        raise OSError(f"{name} is part of Windows")
    return ctypes.WinDLL(name, winmode=0x800)


def find_adapters() -> list[Adapter]:
    """Without the software renderer, and without virtual displays, which DXGI lists under the real GPU's name."""
    found = []
    with contextlib.suppress(OSError, AttributeError):
        for each in _descriptions():
            (kind,) = _ask_kernel(each.luid, _ASK_TYPE, 1) or (0,)
            if each.flags & _SOFTWARE_FLAG or each.vendor == _MICROSOFT or kind & _INDIRECT_DISPLAY:
                continue
            address = _ask_kernel(each.luid, _ASK_ADDRESS, 3)
            found.append(
                Adapter(
                    name=each.name.strip(),
                    luid=each.luid[1] << 32 | each.luid[0],
                    pci="0000:{:02x}:{:02x}.{:x}".format(*address) if address and max(address) <= 0xFF else None,
                    dedicated_mib=(each.dedicated_video + each.dedicated_system) / MIB,
                    shared_mib=each.shared_system / MIB,
                    integrated=bool(kind & _HYBRID_INTEGRATED),
                )
            )
    return found


def _descriptions() -> Iterator[_Description]:
    factory, adapter, number = c_void_p(), c_void_p(), 0
    if system_library("dxgi.dll").CreateDXGIFactory1(_FACTORY.bytes_le, byref(factory)) < 0:
        return
    try:
        while _call(factory, _ENUM_ADAPTERS1, number, byref(adapter)) >= 0:
            description, number = _Description(), number + 1
            failed = _call(adapter, _GET_DESC1, byref(description)) < 0
            _call(adapter, _RELEASE)
            if not failed:
                yield description
    finally:
        _call(factory, _RELEASE)


def _call(interface: c_void_p, place: int, *arguments: Any) -> int:
    """64-bit Windows has one calling convention, so a COM method is a plain C function."""
    methods = ctypes.cast(interface, ctypes.POINTER(ctypes.POINTER(c_void_p)))[0]
    method = ctypes.CFUNCTYPE(c_int32, *[c_void_p] * (1 + len(arguments)))(methods[place])
    return int(method(interface, *arguments))


def _ask_kernel(luid: Any, kind: int, numbers: int) -> tuple[int, ...] | None:
    with contextlib.suppress(OSError, AttributeError):
        gdi, opening, answer = system_library("gdi32.dll"), _Opening(luid), (c_uint32 * numbers)()
        ask = gdi.D3DKMTQueryAdapterInfo
        if gdi.D3DKMTOpenAdapterFromLuid(byref(opening)) == 0:
            status = ask(byref(_Question(opening.handle, kind, ctypes.addressof(answer), ctypes.sizeof(answer))))
            gdi.D3DKMTCloseAdapter(byref(c_uint32(opening.handle)))
            return tuple(answer) if status == 0 else None
    return None
