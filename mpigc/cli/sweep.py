"""`mpigc sweep`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from mpigc.cli.options import JobArgument, RanksOption, SetOption


def sweep(
    job: JobArgument,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="DIR",
            help="The folder for run files. Default: the job's name.",
        ),
    ] = None,
    ranks: RanksOption = None,
    settings: SetOption = None,
    processes: Annotated[
        int | None,
        Option(
            "--processes",
            "-j",
            metavar="COUNT",
            min=1,
            help="Virtual-clock points at a time. Default: one a core.",
        ),
    ] = None,
    point: Annotated[
        int | None, Option(min=0, help="Run only this point, counted from 0.", metavar="INDEX")
    ] = None,
    show: Annotated[bool, Option("--list", help="List the points and run nothing.")] = False,
) -> None:
    """Run each point of a sweep that is missing, unfinished or changed."""
    from mpigc.cluster.signals import INTERRUPTED
    from mpigc.job import parse_overrides
    from mpigc.sweep import plan, run_one, run_sweep

    overrides = parse_overrides(settings)
    if show:
        for index, planned in enumerate(plan(job, output, overrides)):
            print(index, planned.path)
        return
    if point is None:
        outcomes = run_sweep(job, output, overrides=overrides, ranks=ranks, processes=processes)
    else:
        outcomes = [run_one(plan(job, output, overrides), point, ranks)]
    statuses = {outcome.status for outcome in outcomes}
    raise Exit(INTERRUPTED if "interrupted" in statuses else 1 if "failed" in statuses else 0)
