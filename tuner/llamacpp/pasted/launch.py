"""One start of llama-server, as some script or configuration file describes it."""

import posixpath
import re
from dataclasses import dataclass, field

from tuner.llamacpp.flags import is_flag_variable
from tuner.llamacpp.variables import is_harmless

MOST_WORDS = 2000

_VOLUME = re.compile(r"(.+?):(/[^:]*?)/?(?::[\w,]+)?")
_PUBLISHED = re.compile(r"(?:(?P<address>[0-9.]+|\[[0-9a-f:]+\]):)?(?P<outside>[0-9]+):(?P<inside>[0-9]+)(?:/tcp)?")


@dataclass
class Launch:
    words: list[str]  # after the program
    program: str = ""
    name: str = ""  # of its section or service
    environment: dict[str, str] = field(default_factory=dict)
    folder: str = ""  # where it is started
    affinity: str = ""  # a list of CPUs such as 0-7, or a mask such as 0xff
    wrappers: list[str] = field(default_factory=list)  # those that change its speed, and are not carried over
    may_have_key: bool = False  # from somewhere that the text does not show
    unread_files: list[str] = field(default_factory=list)  # these may set any variable, a key included
    decider: str = ""  # the condition, unknown to us, by which the script starts either this or another
    in_container: bool = False
    inner_folder: str = ""  # where it is started within the container
    shares_network: bool = False  # with the host
    volumes: list[str] = field(default_factory=list)  # HOST:CONTAINER
    ports: list[str] = field(default_factory=list)  # [ADDRESS:]HOST:CONTAINER

    @property
    def is_server(self) -> bool:
        return not re.search(r"(cli|bench)[^/\\]*$", self.program)

    def differs_from(self, other: "Launch") -> bool:
        """In more than its program and the script's own variables."""
        return (self.words, self._llama_variables()) != (other.words, other._llama_variables())

    def _llama_variables(self) -> dict[str, str]:
        return {
            name: value for name, value in self.environment.items() if is_flag_variable(name) or is_harmless(name, "1")
        }

    def host_path(self, path: str) -> str:
        """Through the innermost volume that holds it."""
        is_relative_file = self.inner_folder and re.search(r"\.(gguf|jinja|ini|txt|json)$", path)
        full = posixpath.normpath(posixpath.join(self.inner_folder, path)) if is_relative_file else path
        mounts = [found.groups() for found in map(_VOLUME.fullmatch, self.volumes) if found]
        for outside, inside in sorted(mounts, key=lambda mount: -len(mount[1])):
            if full == inside or full.startswith(f"{inside}/"):
                return outside + full[len(inside) :]
        return path

    def address(self, port: str | None) -> list[tuple[str, str]]:
        """The flags that make a server on the host reachable as the container is, and no further."""
        published = [found for text in self.ports if (found := _PUBLISHED.fullmatch(text))]
        found = next((each for each in published if port in (None, each["inside"])), None)
        if not found:
            return [] if self.shares_network else [("--host", "127.0.0.1")]
        host = [("--host", found["address"].strip("[]"))] if found["address"] else []
        return [*host, ("--port", found["outside"])]

    def cpu_mask(self) -> str:
        """In llama.cpp's form. Empty if there is no affinity, or it cannot be read."""
        if re.fullmatch("0x[0-9a-fA-F]{1,128}", self.affinity):
            return self.affinity
        mask = 0
        for part in self.affinity.split(","):
            if not (span := re.fullmatch("([0-9]{1,3})(?:-([0-9]{1,3})(?::([1-9]))?)?", part)):
                return ""
            mask |= sum(1 << cpu for cpu in range(int(span[1]), int(span[2] or span[1]) + 1, int(span[3] or 1)))
        return hex(mask) if mask else ""
