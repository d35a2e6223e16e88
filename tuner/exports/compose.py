"""A Compose file that runs the command in llama.cpp's own image."""

import functools
import ipaddress
import re
from collections.abc import Sequence
from pathlib import PurePath, PurePosixPath, PureWindowsPath

from tuner.core.errors import InputError
from tuner.exports.tuned import LOOPBACK, MODEL_FLAGS, ConfigFile, Tuned, refuse_if_found
from tuner.llamacpp.file_paths import with_each_path
from tuner.llamacpp.flag_table import name_of
from tuner.llamacpp.flags import Option, words_of
from tuner.llamacpp.pasted.pieces import compose_word, yaml_string
from tuner.llamacpp.placement import devices_of, is_remote

_IMAGE = "ghcr.io/ggml-org/llama.cpp:server"
_INNER_PORT = "8080"  # the image's health check asks there
_EVERY_ADDRESS = "0.0.0.0"
# By the name that llama.cpp gives a back end's devices: the ending of its image's tag, and the devices that it opens.
_BACK_ENDS = {
    "CUDA": ("-cuda", ()),
    "ROCm": ("-rocm", ("/dev/kfd", "/dev/dri")),
    "Vulkan": ("-vulkan", ("/dev/dri",)),
    "SYCL": ("-intel", ("/dev/dri",)),
}
_WRITTEN_FILES = ("--log-file", "--lookup-cache-dynamic")
_WRITTEN_FOLDERS = ("--slot-save-path", "--log-prompts-dir")


def write(tuned: Tuned) -> ConfigFile:
    mounts = _Mounts(tuned)
    model, *_ = [mounts.inner_path(file) for file in tuned.setup.model.files]
    options: list[Option] = [("-m", model)]
    for option in tuned.without((*MODEL_FLAGS, "--host", "--port")):
        options.append(with_each_path(option, functools.partial(mounts.inner_path, flag=name_of(option[0]))))
    options += [("--host", _EVERY_ADDRESS), ("--port", _INNER_PORT)]
    words = words_of(options)
    refuse_if_found("", [*words, *mounts.inner_paths], "a Compose file cannot hold", has_escapes=True)

    tag, gpu_lines = _gpu_access(tuned)
    published, address_notes = _published_port(tuned)
    service = [f"image: {_IMAGE}{tag}", "restart: unless-stopped", "ports:", f"  - {compose_word(published)}"]
    service += ["volumes:", *mounts.lines, *gpu_lines]
    if tuned.locks_memory:
        service += ["ulimits:", "  memlock: -1"]
    secrets = tuned.secrets_of_a_service
    variables = {name: compose_word(value) for name, value in tuned.set_variables.items()}
    variables |= {name: yaml_string(reference_to(name)) for name in secrets}
    if variables:
        service += ["environment:", *(f"  {name}: {value}" for name, value in variables.items())]
    service += ["command:", *(f"  - {compose_word(word)}" for word in words)]

    steps = ["Save as compose.yaml, or add the service to yours, and start: docker compose up -d"]
    if secrets:
        steps.append(step_for_secrets(secrets))
    notes = [*_notes(tuned), *address_notes]
    lines = [*tuned.heading(steps, notes), "services:", "  llama-server:", *(f"    {line}" for line in service)]
    return ConfigFile(lines, notes)


def reference_to(variable: str) -> str:
    """Returns what Compose replaces with a variable's value. It starts nothing if that is empty."""
    return f"${{{variable}:?}}"


def step_for_secrets(names: Sequence[str]) -> str:
    lines = " and ".join(f"{name}=..." for name in names)
    return f"It does not start without {lines} in a file named .env beside this one."


class _Mounts:
    """The files that the command names. Each is mounted alone, which follows links and shows the container no more."""

    def __init__(self, tuned: Tuned) -> None:
        self._path_type: type[PurePath] = PureWindowsPath if tuned.setup.machine.system == "Windows" else PurePosixPath
        self.inner_paths: dict[str, str] = {}  # by the path on the host
        self.lines: list[str] = []

    def inner_path(self, path: str, flag: str = "") -> str:
        """Mounts the path that a flag names, and returns where the container sees it."""
        pure = self._path_type(path)
        if flag in _WRITTEN_FILES:  # it may not exist yet, so its folder is mounted
            return f"{self._mount(str(pure.parent), is_written=True)}/{pure.name}"
        return self._mount(path, is_written=flag in _WRITTEN_FOLDERS)

    def _mount(self, path: str, is_written: bool) -> str:
        if path in self.inner_paths:
            return self.inner_paths[path]
        # Docker takes a colon for the end of the path, and llama-server a comma.
        name = re.sub("[:,]|^\\.*$", "_", self._path_type(path).name)
        inner = f"/{'data' if is_written else 'models'}/{name}"
        if inner in self.inner_paths.values():
            inner = f"/files/{len(self.inner_paths)}/{name}"
        self.inner_paths[path] = inner
        self.lines += ["  - type: bind", f"    source: {compose_word(path)}", f"    target: {compose_word(inner)}"]
        if not is_written:
            self.lines.append("    read_only: true")
        return inner


def _gpu_access(tuned: Tuned) -> tuple[str, list[str]]:
    """Returns the ending of the image's tag, and the lines that give the container the GPUs."""
    devices = [device for device in devices_of(tuned.setup.engine.devices, tuned.config) if not is_remote(device)]
    if not devices:
        return "", []
    back_ends = sorted({device.name.rstrip("0123456789") for device in devices})
    if len(back_ends) > 1 or back_ends[0] not in _BACK_ENDS:
        raise InputError(f"llama.cpp has no image that uses {' with '.join(back_ends)}. Export a script instead.")
    tag, files = _BACK_ENDS[back_ends[0]]
    lines = []
    if files:
        lines += ["devices:", *(f"  - {file}:{file}" for file in files)]
    if not files or any("NVIDIA" in device.description for device in devices):
        capabilities = "gpu, graphics, utility" if files else "gpu"  # Vulkan's driver is among those for graphics
        lines += ["deploy:", "  resources:", "    reservations:", "      devices:", "        - driver: nvidia"]
        lines += ["          count: all", f"          capabilities: [{capabilities}]"]
    return tag, lines


def _published_port(tuned: Tuned) -> tuple[str, list[str]]:
    """Returns the entry of `ports` that lets no more people in than the command does, and a note if it lets fewer."""
    host = tuned.values.get("--host", LOOPBACK).replace("localhost", LOOPBACK)
    port = tuned.values.get("--port", _INNER_PORT)
    if not re.fullmatch("[0-9]{1,5}", port):
        raise InputError(f"--port {port!r} is no number, so it cannot be published. Correct it, and tune again.")
    ports = f"{port}:{_INNER_PORT}"
    if host == _EVERY_ADDRESS:
        return ports, []
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f"{LOOPBACK}:{ports}", [f"--host: Docker takes one IP address, so the port is on {LOOPBACK} only."]
    return (f"[{address}]:{ports}" if address.version == 6 else f"{address}:{ports}"), []


def _notes(tuned: Tuned) -> list[str]:
    version = tuned.setup.engine.version
    notes = [f"The build that was tuned ({version}). The image has the newest, whose speed and memory may differ."]
    if "--model" not in tuned.values:
        notes.append("-hf: the container is given the file that was downloaded, and does not fetch it again.")
    if "--rpc" in tuned.values:
        notes.append("--rpc: in a container, localhost is the container. Give an address that it can reach.")
    if tuned.setup.config_flags:
        notes.append("llama.cpp's config.ini: the container does not read it. Add its flags to the command.")
    return notes
