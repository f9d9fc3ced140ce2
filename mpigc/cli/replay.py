"""`mpigc replay`."""

from pathlib import Path
from typing import Annotated

import typer

from mpigc.cli.options import OverwriteOption, QuietOption, RanksOption, SetOption
from mpigc.cli.run import train_and_summarise


def replay(
    recorded: Annotated[Path, typer.Argument(metavar="RUN.h5", help="The run to repeat.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="NEW.h5", help="The new run file.")
    ],
    ranks: RanksOption = None,
    settings: SetOption = None,
    overwrite: OverwriteOption = False,
    quiet: QuietOption = False,
) -> None:
    """Train a run again with its recorded arrivals, without waiting.

    This runs any user code that the run's job names.
    """
    from mpigc.job import parse_overrides
    from mpigc.replaying import request_replay

    request = request_replay(recorded, output, parse_overrides(settings), overwrite, not quiet)
    train_and_summarise(request, ranks)
