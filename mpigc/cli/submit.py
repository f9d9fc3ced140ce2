"""`mpigc submit`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mpigc.cli.options import SetOption


def submit(
    job: Annotated[Path, Argument(help="A job file. One with a sweep becomes a job array.")],
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="The run file or a sweep's folder. Default: the job's name."),
    ] = None,
    settings: SetOption = None,
    resume: Annotated[bool, Option("--resume", help="Go on with an existing run file.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the script; submit nothing.")] = False,
) -> None:
    """Check a job and its data, then write its SLURM script and submit it."""
    from mpigc.cluster.slurm import sbatch
    from mpigc.job import parse_overrides
    from mpigc.submit import prepare

    batch = prepare(job, output, parse_overrides(settings), resume=resume)
    if dry_run:
        print(batch.script(), end="")
        return
    job_id = sbatch(batch)
    print(f"Submitted batch job {job_id}")
    print(f"  script  {batch.script_path}")
    print(f"  log     {batch.log_path(f'{job_id}_*' if batch.points else job_id)}")
    print(f"  output  {batch.output}")
