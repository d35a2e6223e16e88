"""What the search needs from an engine.

Slow work is a Job: a generator that yields at least every POLL_SECONDS, so that its caller can sample memory,
watch the clock and give up, all on one thread.
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Protocol, TypeVar

from tuner.core.knobs import Config
from tuner.core.text import printable
from tuner.engines.process import Child, describe_exit
from tuner.llamacpp import log as llama_log
from tuner.llamacpp.log import LoadReport
from tuner.records.trials import Buffers, Outcome, Timing

POLL_SECONDS = 0.1
LEAST_GENERATED = 4  # however short the time allowed
_LONGEST_DETAIL = 500


@dataclass(frozen=True)
class Progress:
    tokens: float  # per user, since the job began
    seconds: float


T = TypeVar("T")
Job = Generator[Progress | None, None, T]


class EngineFailure(Exception):
    def __init__(self, outcome: Outcome, detail: str) -> None:
        detail = printable(detail[:_LONGEST_DETAIL])  # it may quote garbage
        super().__init__(detail)
        self.outcome, self.detail = outcome, detail


def failure_of(child: Child, symptom: str = "") -> EngineFailure:
    """Ends the child and says what became of it. Only the log can tell out of memory from any other crash."""
    code = child.wait(0.5)
    child.kill()
    if line := llama_log.out_of_memory_line(child.log):
        return EngineFailure("out_of_memory", line)
    causes = [symptom if code is None else f"ended with {describe_exit(code)}", llama_log.error_line(child.log)]
    return EngineFailure("crash", ": ".join(filter(None, causes)))


class Engine(Protocol):
    """Holds one conversation per user, which read() and generate() extend in step."""

    @property
    def child(self) -> Child | None: ...

    @property
    def depth(self) -> int:
        """Tokens in each conversation."""

    def holds_weights_for(self, config: Config) -> bool:
        """Whether load() can keep the weights that are loaded."""

    def dry_run(self, config: Config) -> Job[dict[str, Buffers]]:
        """Buffer sizes without allocating them. A size of 0 is unknown; an engine that cannot tell returns none."""

    def load(self, config: Config) -> Job[LoadReport]: ...

    def read(self, tokens: int) -> Job[Timing]:
        """Processes that many new prompt tokens."""

    def generate(self, tokens: int, seconds: float) -> Job[Timing]:
        """Generates until either limit is reached."""

    def clear(self) -> None:
        """Starts the conversations afresh."""

    def close(self) -> None:
        """Ends the child. The engine can load again afterwards."""
