"""What an analysis returns: figures for programs, tables for people, and plots."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
