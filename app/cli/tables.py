"""Tables of text that keep their columns in a narrow terminal or a pipe, so that no figure is cut short."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table

_UNLIMITED_WIDTH = 10_000


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], figures_from: int | None = None) -> None:
    """Print a table. A heading may have several lines, and the columns from `figures_from` on are aligned right."""
    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        holds_figures = figures_from is not None and index >= figures_from
        table.add_column(heading, justify="right" if holds_figures else "left")
    for row in rows:
        table.add_row(*row)
    console = Console(width=_UNLIMITED_WIDTH, markup=False, emoji=False)
    for segments in console.render_lines(table, pad=False):
        print("".join(segment.text for segment in segments).rstrip())
