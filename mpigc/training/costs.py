"""What simulated work costs, in every mode."""

import numpy as np

from mpigc.training.batches import batch_sizes
from mpigc.training.mode import Row
from mpigc.training.problem import Problem


def compute_seconds(problem: Problem) -> np.ndarray:
    """Return each worker's time for a round's samples. Replication makes it longer."""
    job = problem.job
    samples = batch_sizes(job, problem.block_sizes) * job.optimizer.local_steps
    return job.virtual.seconds_per_sample * (samples @ (problem.code.assignment != 0))


def simulated_phases(seconds: float, computing: float) -> Row:
    """Return the time columns of a simulated round, in which only samples and bytes take time."""
    return {
        "seconds": seconds,
        "compute_seconds": computing,
        "compress_seconds": 0.0,
        "wait_seconds": seconds - computing,
        "decode_seconds": 0.0,
    }
