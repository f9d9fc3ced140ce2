"""The job: everything that decides a run's result."""

from mpigc.job.loading import load_job, parse_overrides
from mpigc.job.schema import Job

__all__ = ["Job", "load_job", "parse_overrides"]
