"""Getting at the value that a generator returns, which a plain `for` loop throws away."""

from collections.abc import Generator, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Running(Generic[Item, Result]):
    """Lets a `for` loop go through a generator. If the loop reaches its end, `result` is what the generator returned.

    Use it in a `with` block, which closes the generator however the loop ends.
    """

    result: Result

    def __init__(self, generator: Generator[Item, None, Result]) -> None:
        self._generator = generator

    def __iter__(self) -> Iterator[Item]:
        self.result = yield from self._generator

    def __enter__(self) -> "Running[Item, Result]":
        return self

    def __exit__(self, *_: object) -> None:
        self._generator.close()


def finish(generator: Generator[object, None, Result]) -> Result:
    """Run a generator to its end, ignoring what it yields, and return its result."""
    with Running(generator) as running:
        for _ in running:
            pass
    return running.result
