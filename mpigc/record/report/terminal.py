"""The report in a terminal."""

from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from mpigc.record.report.comparison import Comparison
from mpigc.record.report.tables import Table, make_tables
from mpigc.record.units import printable

_GAP = 2  # letters between columns


def print_tables(comparison: Comparison) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000  # one line a row, for grep
    for table in make_tables(comparison):
        for columns in _fitting_columns(table, console.width):
            shown = RichTable(
                box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
            )
            shown.add_column(table.title, overflow="fold")
            for column in columns:
                shown.add_column(table.header[column], justify="right", no_wrap=True)
            for row in table.rows:
                shown.add_row(row[0], *(row[column] for column in columns))
            console.print(shown)
            console.print()
    for note in comparison.notes:
        console.print(printable(note), soft_wrap=True)


def _fitting_columns(table: Table, width: int) -> Iterator[list[int]]:
    """Split a table that is too wide, so that no number is cut or wrapped."""
    widths = [max(map(len, cells)) for cells in zip(table.header, *table.rows, strict=True)]
    room = width - min(max(widths[0], len(table.title)), width // 2)
    columns: list[int] = []
    for column in range(1, len(widths)):
        if columns and sum(widths[shown] + _GAP for shown in (*columns, column)) > room:
            yield columns
            columns = []
        columns.append(column)
    yield columns
