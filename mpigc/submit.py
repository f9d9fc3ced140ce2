"""Check a job on the login node, so that it does not wait in the queue only to be refused."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mpigc.cluster.slurm import Batch
from mpigc.errors import InputError
from mpigc.job import Job, load_job
from mpigc.job.loading import JobLike
from mpigc.job.sweep import points
from mpigc.training.problem import check_job

_MOST_DEFAULT_RANKS = 64
_NEVER_REFUSED = ("name", "label", "seed", "rounds", "optimizer.learning_rate")


def prepare(
    source: JobLike,
    output: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    resume: bool = False,
) -> Batch:
    """Return what to queue for a job: one run or, if it has a sweep, an array of its points."""
    job = load_job(source, overrides)
    jobs = [point for _, point in points(job)] if job.sweep else [job]
    default = job.output_name if job.sweep else f"{job.output_name}.h5"
    path = Path(output or default).expanduser().absolute()
    if path.exists() and path.is_dir() != bool(job.sweep):
        raise InputError(f"{path} must be a {'folder' if job.sweep else 'file'} for this job.")
    if path.is_file() and not resume:
        raise InputError(f"{path} exists. Go on with --resume, or choose another output with -o.")
    if any(point.slurm != job.slurm for point in jobs):
        raise InputError("The tasks of a SLURM array are alike, so [sweep] cannot set slurm keys.")
    for point in _distinct(jobs):
        check_job(point)
    return Batch(
        name=job.name,
        job_toml=job.to_toml(),
        output=path,
        table=job.slurm,
        ranks=job.slurm.ranks or max(job.slurm.nodes or 1, min(map(_default_ranks, jobs))),
        python=sys.executable,
        points=len(jobs) if job.sweep else None,
    )


def _default_ranks(job: Job) -> int:
    return min(job.workers + (job.mode == "server"), _MOST_DEFAULT_RANKS)


def _distinct(jobs: list[Job]) -> list[Job]:
    """Each check opens the data, and a sweep is mostly the same job with other seeds and rates."""
    by_settings = {
        repr([item for item in job.flat().items() if item[0] not in _NEVER_REFUSED]): job
        for job in jobs
    }
    return list(by_settings.values())
