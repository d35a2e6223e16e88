"""Tables of text that keep their columns in a narrow terminal or a pipe, so that no figure is cut short."""

import itertools
from collections.abc import Iterable, Sequence


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], figures_from: int | None = None) -> None:
    """A heading may have several lines. The columns from `figures_from` on are aligned right."""
    upwards = itertools.zip_longest(*(reversed(heading.split("\n")) for heading in headings), fillvalue="")
    lines = [*reversed(list(upwards)), *rows]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    left = len(headings) if figures_from is None else figures_from
    for cells in lines:
        padded = ((cell.ljust if place < left else cell.rjust)(widths[place]) for place, cell in enumerate(cells))
        print("  ".join(padded).rstrip())
