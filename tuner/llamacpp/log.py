"""What llama.cpp's log says about memory, devices and failures."""

import re
from dataclasses import dataclass, field

from tuner.records.trials import HOST, Buffers, is_host_buffer

_BUFFER = re.compile(r"(\S+) +(model|KV|RS|compute) buffer size = +(\d{1,9}(?:\.\d+)?) MiB")
_BREAKDOWN = re.compile(r"\| +- (\S+) .*?\d+ = +(\d{1,9}) \+ +(\d{1,9}) \+ +(\d{1,9})(?:\) \+.*| +)\|$", re.MULTILINE)
_PCI = re.compile(r"using device (\S+) \(.*\) \(([0-9a-fA-F]{4}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.\d)\)")
_REMOTE_BUFFER = re.compile(r"RPC(\d{1,3})\[(.*)\]")
_THREADS = re.compile(r"n_threads = (\d{1,5}) \(n_threads_batch = (\d{1,5})\)")
_OUT_OF_MEMORY = re.compile(
    r"out of (device |host )?memory|OutOf(Device|Host)Memory|ALLOC_FAILED|failed to allocate|unable to allocate"
    r"|bad_alloc|cannot allocate memory|insufficient memory|memory allocation of size \d+ failed",
    re.IGNORECASE,
)
_ERROR = re.compile(r"error|failed|assert|invalid|unknown|not found|couldn't", re.IGNORECASE)
_PREFIX = re.compile(r"^[\d.]+ [A-Z] ")


@dataclass(frozen=True)
class LoadReport:
    buffers: dict[str, Buffers] = field(default_factory=dict)
    pci: dict[str, str] = field(default_factory=dict)  # by device
    threads: tuple[int, int] | None = None  # for generation and for batches


def read_load(log: str) -> LoadReport:
    sizes: dict[str, dict[str, float]] = {}
    for buffer, kind, mib in _BUFFER.findall(log):
        device = sizes.setdefault(_device_of(buffer, log), {})
        # Weights and caches come in several buffers; the compute buffer is the same one, reserved again.
        device[kind] = float(mib) + (0 if kind == "compute" else device.get(kind, 0))
    buffers = {
        name: Buffers(mib.get("model", 0), mib.get("KV", 0) + mib.get("RS", 0), mib.get("compute", 0))
        for name, mib in sizes.items()
    }
    threads = _THREADS.search(log)
    return LoadReport(
        buffers,
        {name: address.lower() for name, address in _PCI.findall(log)},
        (int(threads[1]), int(threads[2])) if threads else None,
    )


def _device_of(buffer: str, log: str) -> str:
    """A remote buffer is numbered within its server, and a remote device among all servers."""
    if remote := _REMOTE_BUFFER.fullmatch(buffer):
        names: list[str] = re.findall(rf"using device (\S+) \({re.escape(remote[2])}\)", log)
        return names[int(remote[1]) % len(names)] if names else buffer
    return HOST if is_host_buffer(buffer) else buffer


def read_breakdown(log: str) -> dict[str, Buffers]:
    """The first whole table of --fit's dry run, which ends with the host's row; empty until then."""
    rows = {}
    for name, *sizes in _BREAKDOWN.findall(log):
        rows[name] = Buffers(*map(float, sizes))
        if name == HOST:
            return rows
    return {}


def out_of_memory_line(log: str) -> str | None:
    # Failing to pin memory is a warning: llama.cpp goes on with ordinary RAM.
    return _first(_OUT_OF_MEMORY, [line for line in log.splitlines() if "pinned" not in line])


def error_line(log: str) -> str | None:
    return _first(_ERROR, log.splitlines()[-12:])


def _first(pattern: re.Pattern[str], lines: list[str]) -> str | None:
    found = next((line for line in lines if pattern.search(line)), None)
    return found and "".join(c for c in _PREFIX.sub("", found).strip()[:240] if c.isprintable())
