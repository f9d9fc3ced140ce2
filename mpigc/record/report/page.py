"""The HTML report: one file, with no script and nothing to fetch."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mpigc.record.report.comparison import Comparison
from mpigc.record.report.figures import Panel, draw_figure
from mpigc.record.report.tables import make_tables
from mpigc.record.style import figure_style

_DOTS_PER_INCH = 150
_PIXELS_PER_INCH = 98  # on the page, so that every figure's text has one size


def render_page(comparison: Comparison, sections: Mapping[str, Sequence[Panel]]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html.jinja").render(
        comparison=comparison,
        names=list(dict.fromkeys(run.settings.get("name", "") for run in comparison.runs)),
        folded=any(len(group.histories) > 1 for group in comparison.groups),
        tables=make_tables(comparison),
        pictures={title: _picture(comparison, panels) for title, panels in sections.items()},
    )


def _picture(comparison: Comparison, panels: Sequence[Panel]) -> dict[str, Any]:
    figure = draw_figure(comparison, panels)
    png = io.BytesIO()
    with figure_style():
        figure.savefig(png, format="png", dpi=_DOTS_PER_INCH)
    return {
        "png": base64.b64encode(png.getvalue()).decode(),
        "width": round(figure.get_figwidth() * _PIXELS_PER_INCH),
        "description": "; ".join(
            dict.fromkeys(f"{a.get_ylabel()} by {a.get_xlabel()}" for a in figure.axes)
        ),
    }
