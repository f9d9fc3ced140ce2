"""What an analysis returns: figures for programs, tables for people, and plots."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mpigc.errors import InputError
from mpigc.record.units import MISSING, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LONGEST_LIST = 24  # in a table; JSON has every entry


class TextTable(NamedTuple):
    """Floats are shown to three digits, and None as a dash. An empty header is not shown."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str = ""


@dataclass
class Findings:
    figures: dict[str, Any] = field(default_factory=dict)  # plain values, lists and dicts
    tables: list[TextTable] = field(default_factory=list)
    panels: list[Callable[[Axes], None]] = field(default_factory=list)  # each draws one plot

    def __add__(self, other: Findings) -> Findings:
        return Findings(
            self.figures | other.figures, self.tables + other.tables, self.panels + other.panels
        )

    def to_json(self) -> str:
        return json.dumps(_plain(self.figures), indent=2)

    def print(self) -> None:
        from rich import box
        from rich.console import Console
        from rich.table import Column, Table

        console = Console(markup=False, highlight=False, emoji=False)
        for title, header, rows, note in self.tables:
            console.print(title, style="bold")
            if rows:
                columns = (Column(name, overflow="fold") for name in header or [""] * len(rows[0]))
                table = Table(
                    *columns, box=box.SIMPLE_HEAD, show_header=bool(header), show_edge=False
                )
                for row in rows:
                    table.add_row(*map(_cell, row))
                console.print(table)
            console.print(note + "\n" * bool(note), soft_wrap=True)

    def plot(self, path: str | Path) -> None:
        from mpigc.record.style import figure_style, new_figure, save_figure

        if not self.panels:
            raise InputError(f"Nothing to draw in {path}: this job has no code and no network.")
        with figure_style():
            figure, panels = new_figure(len(self.panels))
            for draw, axes in zip(self.panels, panels, strict=True):
                draw(axes)
            save_figure(figure, path)


def _plain(value: Any) -> Any:
    """JSON has no NumPy types, and no infinity or NaN."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _cell(value: Any) -> str:
    match _plain(value):
        case None | []:
            return MISSING
        case bool(truth):
            return "yes" if truth else "no"
        case float(number):
            return f"{number:.3g}" if abs(number) < 999.5 else f"{number:,.0f}"
        case list(entries) if len(entries) > _LONGEST_LIST:
            return f"{_cell(entries[:3])} … ({len(entries):,})"
        case list(entries):
            return " ".join(map(_cell, entries))
    return printable(str(value))
