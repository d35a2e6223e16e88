"""One start of llama-server, as some script or configuration file describes it."""

import posixpath
import re
from dataclasses import dataclass, field

from tuner.llamacpp.flags import Option, is_flag_variable
from tuner.llamacpp.variables import is_harmless

MOST_WORDS = 2000

_VOLUME = re.compile(r"(?P<outside>.+?):(?P<inside>/[^:]*?)/?(?::[\w,]+)?", re.DOTALL)
_PUBLISHED_PORT = re.compile(
    r"(?:(?P<address>[0-9.]+|\[[0-9a-f:]+\]):)?(?P<outside>[0-9]+):(?P<inside>[0-9]+)(?:/tcp)?"
)
_FILE_SUFFIX = re.compile(r"\.(gguf|jinja|ini|txt|json)$")
_CPU_RANGE = re.compile("(?P<first>[0-9]{1,3})(?:-(?P<last>[0-9]{1,3})(?::(?P<step>[1-9]))?)?")


@dataclass
class Launch:
    words: list[str]  # those after the program
    program: str = ""
    name: str = ""  # that of its section or service
    environment: dict[str, str] = field(default_factory=dict)
    folder: str = ""  # where it is started
    affinity: str = ""  # a list of CPUs such as 0-7, or a mask such as 0xff
    wrappers: list[str] = field(default_factory=list)  # programs such as numactl, which change its speed
    may_have_key: bool = False  # it may get one from somewhere that the text does not show
    unread_files: list[str] = field(default_factory=list)  # these may set any variable, a key included
    open_condition: str = ""  # the condition, unknown to us, by which the script starts either this or another
    in_container: bool = False
    inner_folder: str = ""  # where it is started within the container
    shares_network: bool = False  # the container uses the host's network
    volumes: list[str] = field(default_factory=list)  # each is HOST:CONTAINER
    ports: list[str] = field(default_factory=list)  # each is [ADDRESS:]HOST:CONTAINER

    @property
    def mounts(self) -> list[tuple[str, str]]:
        """Each volume's place on the host and in the container, the innermost first."""
        volumes = [volume.group("outside", "inside") for text in self.volumes if (volume := _VOLUME.fullmatch(text))]
        return sorted(((outside, inside) for outside, inside in volumes), key=lambda pair: -len(pair[1]))

    @property
    def is_server(self) -> bool:
        """False for llama-cli and the benchmarks, which share most of its flags."""
        return not re.search(r"(cli|bench)[^/\\]*$", self.program)

    def differs_from(self, other: "Launch") -> bool:
        """Returns whether they differ in more than their programs and the script's own variables."""
        return self.words != other.words or self._llama_variables() != other._llama_variables()

    def back_end_variables(self) -> dict[str, str]:
        """Returns the variables that are meant for a back end or a driver, whatever their values are."""
        return {name: value for name, value in self.environment.items() if is_harmless(name, "1")}

    def host_path(self, path: str) -> str:
        """Returns where a path of the container is on the host, through the innermost volume that holds it."""
        full = path
        if self.inner_folder and _FILE_SUFFIX.search(path):
            full = posixpath.normpath(posixpath.join(self.inner_folder, path))
        for outside, inside in self.mounts:
            if full == inside or full.startswith(inside + "/"):
                return outside + full.removeprefix(inside)
        return path

    def address_options(self, inner_port: str | None) -> list[Option]:
        """Returns the flags that make a server on the host reachable as the container is, and no further."""
        for text in self.ports:
            published = _PUBLISHED_PORT.fullmatch(text)
            if not published or inner_port not in (None, published["inside"]):
                continue
            port = ("--port", published["outside"])
            if published["address"]:
                return [("--host", published["address"].strip("[]")), port]
            return [port]
        return [] if self.shares_network else [("--host", "127.0.0.1")]

    def cpu_mask(self) -> str:
        """Returns the affinity as --cpu-mask takes it. It is empty if there is none, or if it cannot be read."""
        if re.fullmatch("0x[0-9a-fA-F]{1,128}", self.affinity):
            return self.affinity
        mask = 0
        for part in self.affinity.split(","):
            cpus = _CPU_RANGE.fullmatch(part)
            if not cpus:
                return ""
            first = int(cpus["first"])
            last = int(cpus["last"] or first)
            for cpu in range(first, last + 1, int(cpus["step"] or 1)):
                mask |= 1 << cpu
        return hex(mask) if mask else ""

    def _llama_variables(self) -> dict[str, str]:
        flag_variables = {name: value for name, value in self.environment.items() if is_flag_variable(name)}
        return flag_variables | self.back_end_variables()
