"""What the search needs from an engine.

Slow work is a Job: a generator that yields at least every POLL_SECONDS, so that its caller can sample memory,
watch the clock and give up, all on one thread.
"""

import operator
from collections.abc import Generator
from dataclasses import astuple, dataclass
from typing import Protocol, TypeVar

from tuner.core.knobs import Config
from tuner.core.text import printable
from tuner.engines.process import Child, describe_exit
from tuner.llamacpp import log as llama_log
from tuner.llamacpp.log import LoadReport
from tuner.records.trials import Answers, Buffers, Outcome, Timing

POLL_SECONDS = 0.1
# This many tokens are generated however short the time allowed is.
LEAST_GENERATED = 4
_LONGEST_DETAIL = 500
# A child that crashes drops its connection a moment before it exits.
_EXIT_WAIT_SECONDS = 0.5


@dataclass(frozen=True)
class Progress:
    """How far a job has come since it began. The tokens are counted for one user."""

    tokens: float
    seconds: float
    drafted: float = 0  # the tokens that speculation proposed
    accepted: float = 0  # those of them that the model kept

    def __add__(self, more: "Progress | None") -> "Progress":
        if more is None:
            return self
        return Progress(*map(operator.add, astuple(self), astuple(more)))

    def __sub__(self, earlier: "Progress") -> "Progress":
        return Progress(*map(operator.sub, astuple(self), astuple(earlier)))


T = TypeVar("T")
Job = Generator[Progress | None, None, T]


class EngineFailure(Exception):
    """A job did not finish. The outcome and the detail are stored with the trial."""

    def __init__(self, outcome: Outcome, detail: str) -> None:
        self.outcome = outcome
        self.detail = printable(detail[:_LONGEST_DETAIL])  # It may quote garbage.
        super().__init__(self.detail)


def failure_of(child: Child, symptom: str = "") -> EngineFailure:
    """End the child, and return what became of it. `symptom` describes the failure if the child was still running."""
    exit_code = child.wait(_EXIT_WAIT_SECONDS)
    child.kill()
    # Only the log can tell running out of memory from any other crash.
    log = llama_log.parse(child.log)
    outcome: Outcome = "out_of_memory" if log.out_of_memory else "crash"
    if child.is_output_private:
        ending = "failed a request" if exit_code is None else f"ended with {describe_exit(exit_code)}"
        return EngineFailure(outcome, f"{ending}; its words are left out, as they may quote your prompt")
    if log.out_of_memory:
        return EngineFailure(outcome, log.out_of_memory.line)
    if exit_code is not None:
        symptom = f"ended with {describe_exit(exit_code)}"
    causes = [symptom, log.error_line]
    return EngineFailure(outcome, ": ".join(cause for cause in causes if cause))


class Engine(Protocol):
    """Runs a model, and holds one conversation per user, which read() and generate() extend in step."""

    @property
    def child(self) -> Child | None:
        """The process that runs the model, while there is one."""

    @property
    def depth(self) -> int:
        """The number of tokens in the longest conversation."""

    def holds_weights_for(self, config: Config) -> bool:
        """Return whether load() can keep the weights that are loaded."""

    def dry_run(self, config: Config) -> Job[dict[str, Buffers]]:
        """Return each device's buffer sizes without allocating them.

        A size of 0 is unknown, and an engine that cannot tell returns no devices.
        """

    def load(self, config: Config) -> Job[LoadReport]:
        """Load the model with empty conversations, and return what llama.cpp says that it allocated."""

    def warm_up(self, tokens: int) -> Job[Timing]:
        """Process that many random tokens, with which no later prompt begins, and leave the conversations empty."""

    def read(self, tokens: int) -> Job[Timing]:
        """Process a new turn in each conversation, so that all end exactly that many tokens beyond `depth`."""

    def generate(self, tokens: int, seconds: float) -> Job[Timing]:
        """Generate in each conversation until either limit is reached."""

    def answers(self) -> Job[Answers | None]:
        """Ask which tokens are likely to follow a fixed text. Return None if the vocabulary is not made for text.

        The text is added to conversations that have begun, and empty ones stay empty.
        """

    def close(self) -> None:
        """End the child. The engine can load again afterwards."""
