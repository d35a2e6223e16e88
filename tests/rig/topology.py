"""The files of /proc and /sys that virtual_host.cpp shows to programs in place of the host's."""

from pathlib import Path

KIB_PER_GIB = 1 << 20


def write_topology(root: Path, *, fast_cores: int, slow_cores: int, threads: int, ram_gib: int) -> None:
    """Fast cores come first and share the threads that the slow ones, with one each, leave over."""
    threads_per_fast_core = (threads - slow_cores) // fast_cores
    fast_threads = fast_cores * threads_per_fast_core
    cores = [range(core * threads_per_fast_core, (core + 1) * threads_per_fast_core) for core in range(fast_cores)]
    cores += [range(cpu, cpu + 1) for cpu in range(fast_threads, fast_threads + slow_cores)]
    every_cpu = f"0-{threads - 1}"
    files = {
        "proc/meminfo": _meminfo(ram_gib),
        "proc/cpuinfo": _cpuinfo(cores),
        "sys/devices/system/node/node0/cpulist": every_cpu,
        "sys/devices/system/node/online": "0",
        "sys/devices/system/cpu/kernel_max": "255",
        **{f"sys/devices/system/cpu/{name}": every_cpu for name in ("online", "possible", "present")},
    }
    if slow_cores:
        files["sys/devices/cpu_core/cpus"] = f"0-{fast_threads - 1}"
        files["sys/devices/cpu_atom/cpus"] = f"{fast_threads}-{threads - 1}"
    for core, cpus in enumerate(cores):
        for name, text in _core_files(core, cpus).items():
            files |= {f"sys/devices/system/cpu/cpu{cpu}/topology/{name}": text for cpu in cpus}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def _meminfo(ram_gib: int) -> str:
    gib_by_field = {
        "MemTotal": ram_gib,
        "MemFree": ram_gib - 4,
        "MemAvailable": ram_gib - 3,
        "Buffers": 0,
        "Cached": 1,
        "Active": 2,
        "Inactive": 1,
        "Shmem": 0,
        "SwapTotal": 0,
        "SwapFree": 0,
    }
    return "\n".join(f"{field}: {gib * KIB_PER_GIB} kB" for field, gib in gib_by_field.items())


def _cpuinfo(cores: list[range]) -> str:
    return "".join(
        f"processor\t: {cpu}\nvendor_id\t: Virtual\nmodel name\t: Virtual CPU\n"
        f"physical id\t: 0\ncore id\t\t: {core}\ncpu cores\t: {len(cores)}\n"
        "flags\t\t: sse4_2 avx avx2 fma f16c\n\n"
        for core, cpus in enumerate(cores)
        for cpu in cpus
    )


def _core_files(core: int, cpus: range) -> dict[str, str]:
    listed = f"{cpus[0]}-{cpus[-1]}" if len(cpus) > 1 else str(cpus[0])
    mask = f"{sum(1 << cpu for cpu in cpus):x}"
    return {
        "core_id": str(core),
        "physical_package_id": "0",
        "thread_siblings": mask,
        "core_cpus": mask,
        "thread_siblings_list": listed,
        "core_cpus_list": listed,
    }
