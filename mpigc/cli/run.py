"""`mpigc run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mpigc.cli.options import JobArgument, OverwriteOption, QuietOption, RanksOption, SetOption
from mpigc.cluster.rank import launched, launched_rank
from mpigc.cluster.signals import INTERRUPTED

if TYPE_CHECKING:
    from mpigc.training.request import Request


def run(
    job: JobArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="RUN.h5", help="The run file. Default: JOB's name."),
    ] = None,
    ranks: RanksOption = None,
    settings: SetOption = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the output's checkpoint, if there is one.")
    ] = False,
    overwrite: OverwriteOption = False,
    quiet: QuietOption = False,
) -> None:
    """Train a job, and record it in a run file."""
    from mpigc.job import load_job, parse_overrides
    from mpigc.runner import request_run

    loaded = load_job(job, parse_overrides(settings))
    if loaded.sweep and _speaks():
        typer.echo(f"Running {job} without its [sweep]. `mpigc sweep` runs every point.", err=True)
    train_and_summarise(request_run(loaded, output, resume, overwrite, not quiet), ranks)


def train_and_summarise(request: "Request", ranks: int | None) -> None:
    from mpigc.runner import execute

    finished = execute(request, ranks, own_process=True)
    if _speaks() and request.progress:
        from mpigc.record.run import Run
        from mpigc.record.summary import print_summary

        run = Run(request.output)
        print_summary(run)
        if not finished:
            mend = "--overwrite to start again" if request.replay else "--resume to go on"
            print(f"{run.error or ''} Repeat the command with {mend}.".strip())
    if not finished:
        raise typer.Exit(INTERRUPTED)


def _speaks() -> bool:
    return not launched() or launched_rank() == 0
