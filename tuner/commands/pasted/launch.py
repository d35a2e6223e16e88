"""One start of llama-server, as some script or configuration file describes it."""

from dataclasses import dataclass, field


@dataclass
class Launch:
    words: list[str]  # after the program
    program: str = ""
    name: str = ""  # of its section or service
    environment: dict[str, str] = field(default_factory=dict)
    folder: str = ""  # where it is started
    affinity: str = ""  # a list of CPUs such as 0-7, or a mask such as 0xff
    wrappers: list[str] = field(default_factory=list)  # those that change its speed, and are not carried over
    in_container: bool = False
    volumes: list[str] = field(default_factory=list)  # HOST:CONTAINER
    ports: list[str] = field(default_factory=list)  # [ADDRESS:]HOST:CONTAINER
