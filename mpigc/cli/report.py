"""`mpigc report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def report(
    runs: Annotated[list[Path], Argument(help="Run files, or folders of them.", metavar="RUN.h5")],
    output: Annotated[
        list[Path] | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Also write an .html, .png, .pdf, .svg or .csv file. Repeatable.",
        ),
    ] = None,
    target: Annotated[
        str | None,
        Option(help="Show the cost to reach it, as in test_accuracy=0.95.", metavar="METRIC=VALUE"),
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="What the curves show, such as train_loss.")
    ] = None,
    panels: Annotated[
        str | None,
        Option(
            metavar="A,B,...",
            help="Draw only these, separated by commas: rounds, seconds, bytes, upload or setting "
            "(each may follow METRIC:), decoding-error, round-times, stragglers, phases or "
            "channel.",
        ),
    ] = None,
    against: Annotated[
        str | None,
        Option(help="The numeric setting that final values are drawn against.", metavar="KEY"),
    ] = None,
    label: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="Your own name for each row, in order. Repeatable."),
    ] = None,
    each_seed: Annotated[bool, Option("--each-seed", help="Do not fold seeds together.")] = False,
) -> None:
    """Compare runs in a table, a figure or a web page."""
    from mpigc.record.report import Report

    comparison = Report(
        runs,
        target=target,
        metric=metric,
        panels=panels.split(",") if panels else (),
        against=against,
        labels=label or (),
        each_seed=each_seed,
    )
    for path in output or ():
        comparison.save(path)
    comparison.print()
    for path in output or ():
        print(f"Wrote {path}")
