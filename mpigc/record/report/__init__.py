"""Compares runs in tables and figures. It needs only their run files."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mpigc.errors import InputError
from mpigc.record.report.comparison import Comparison
from mpigc.record.report.protection import protect_inputs
from mpigc.record.report.spreadsheet import write_csv
from mpigc.record.report.terminal import print_tables
from mpigc.record.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = (".html", ".png", ".pdf", ".svg", ".csv")
_MAPS_IN_A_FIGURE = 3
_MAPS_ON_A_PAGE = 6


class Report:
    """A comparison of run files, folders of them, or `Run`s. The options are `mpigc report`'s."""

    def __init__(
        self,
        runs: str | Path | Run | Iterable[str | Path | Run],
        *,
        target: str | None = None,
        metric: str | None = None,
        panels: Sequence[str] = (),
        against: str | None = None,
        labels: Sequence[str] = (),
        each_seed: bool = False,
    ) -> None:
        sources = [runs] if isinstance(runs, str | Path | Run) else runs
        self._comparison = Comparison(
            sources, target=target, against=against, labels=labels, each_seed=each_seed
        )
        if metric:
            self._comparison.require_metric(metric, "--metric")
        self._metric = metric
        self._panels = panels

    def print(self) -> None:
        print_tables(self._comparison)

    def figure(self) -> "Figure":
        from mpigc.record.report import figures

        if self._panels:
            panels = figures.named_panels(self._comparison, self._panels, self._metric)
        else:
            sections = figures.default_sections(self._comparison, self._metric, _MAPS_IN_A_FIGURE)
            panels = [panel for section in sections.values() for panel in section]
        return figures.draw_figure(self._comparison, panels)

    def html(self) -> str:
        from mpigc.record.report import figures, page

        if self._panels:
            sections = {
                "Figure": figures.named_panels(self._comparison, self._panels, self._metric)
            }
        else:
            sections = figures.default_sections(self._comparison, self._metric, _MAPS_ON_A_PAGE)
        return page.render_page(self._comparison, sections)

    def save(self, path: str | Path) -> None:
        """Write the page, the figure or the table, as the suffix says."""
        path = Path(path)
        if (suffix := path.suffix.lower()) not in _SUFFIXES:
            raise InputError(f"{path}: a report's name must end in one of {', '.join(_SUFFIXES)}.")
        protect_inputs(path, (run.settings for run in self._comparison.runs))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if suffix == ".csv":
                write_csv(self._comparison, path)
            elif suffix == ".html":
                path.write_text(self.html(), encoding="utf-8", errors="backslashreplace")
            else:
                from mpigc.record.style import save_figure

                save_figure(self.figure(), path)
        except OSError as failure:
            raise InputError(f"Cannot write {path}: {failure.strerror}.") from None
