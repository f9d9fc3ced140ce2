"""The look that all of mpigc's figures share.

with figure_style():
    figure, axes = new_figure(panels=2)
    ...
    save_figure(figure, "figure.pdf")
"""

import math
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from mpigc.errors import InputError

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
COLORS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333"),
    *("#882255", "#999933", "#999999"),
)
PANEL_INCHES = (3.7, 2.8)
FIGURE_SUFFIXES = (".png", ".pdf", ".svg")

_SETTINGS: dict[str, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#555555",
    "axes.grid": True,
    "axes.linewidth": 0.7,
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9.5,
    "figure.constrained_layout.h_pad": 0.09,
    "figure.constrained_layout.w_pad": 0.09,
    "font.size": 9,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.6,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "savefig.dpi": 150,
    "svg.hashsalt": "mpigc",
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
}


def figure_style() -> AbstractContextManager[None]:
    """Draw and save inside this context. The caller's own Matplotlib settings are left alone."""
    return matplotlib.style.context(["default", _SETTINGS])


def new_figure(panels: int = 1, columns: int = 3) -> tuple[Figure, list[Axes]]:
    """Make a grid of panels without pyplot, so that no display is needed."""
    columns = min(columns, panels)
    rows = math.ceil(panels / columns)
    width, height = PANEL_INCHES
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(grid[panel]) for panel in range(panels)]


def literal(text: str) -> str:
    """Keep Matplotlib from reading a user's dollar signs as mathematics."""
    return text.replace("$", r"\$")


def save_figure(figure: Figure, path: str | Path) -> None:
    path = Path(path)
    if path.suffix.lower() not in FIGURE_SUFFIXES:
        raise InputError(f"{path}: a figure's name must end in {', '.join(FIGURE_SUFFIXES)}.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with figure_style():
            figure.savefig(path)
    except OSError as failure:
        raise InputError(f"Cannot write {path}: {failure.strerror}.") from None
