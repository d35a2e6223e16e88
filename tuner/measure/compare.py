"""Running several commands in turns, so that heat and other programs affect them all alike."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

Name = TypeVar("Name")
Progress = TypeVar("Progress", covariant=True)


@dataclass(frozen=True)
class Contender(Generic[Name, Progress]):
    """One side of a comparison.

    `run` measures it once and records the result. Each contender brings its own, so contenders may differ in anything:
    their flags, their model or their llama-server.
    """

    name: Name
    run: Callable[[], Generator[Progress, None, None]]


class Rules(Protocol[Name, Progress]):
    """Decides who runs, and when the comparison is over."""

    def next_round(self) -> Sequence[Contender[Name, Progress]]:
        """Return the contenders of the next round in order, or those that an unfinished round still lacks.

        An empty sequence ends the comparison.
        """

    def may_run(self, name: Name) -> bool:
        """Say whether this contender should take its turn now. If not, it is passed over in this round."""


def compare(rules: Rules[Name, Progress]) -> Generator[Progress, None, None]:
    """Run round after round, passing on the progress of each run, until the rules have no more or none may run."""
    while contenders := rules.next_round():
        has_run = False
        for contender in contenders:
            if rules.may_run(contender.name):
                yield from contender.run()
                has_run = True
        if not has_run:
            return
