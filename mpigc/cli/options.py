"""Arguments and options that several subcommands share."""

from pathlib import Path
from typing import Annotated

import typer

JobArgument = Annotated[Path, typer.Argument(metavar="JOB", help="The job file (TOML).")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the job. May be repeated."),
]
RanksOption = Annotated[
    int | None,
    typer.Option(
        "--ranks", "-n", min=1, metavar="RANKS", help="Ranks to start, if not under mpirun or srun."
    ),
]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace an existing output.")]
QuietOption = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress or summary.")]
