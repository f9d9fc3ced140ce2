"""What every rank knows of a job before it takes its own share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpigc.cluster.world import World
from mpigc.coding import Code, build_code
from mpigc.compression import build_codec
from mpigc.data import Dataset, Description, open_dataset, partition
from mpigc.errors import InputError
from mpigc.job import Job
from mpigc.models import Model, build_model, requirements
from mpigc.training.batches import batch_sizes
from mpigc.training.delays import build_delays


@dataclass(frozen=True)
class Problem:
    """It holds no samples. A `Shard` has a rank's own."""

    job: Job
    code: Code
    model: Model
    description: Description
    fingerprint: str
    block_rows: list[np.ndarray]
    block_sizes: np.ndarray

    @cached_property
    def initial_state(self) -> np.ndarray:
        """The model's first state. Set-up overwrites it with rank 0's; copy it to train."""
        return self.model.initial_state()

    @property
    def block_shares(self) -> np.ndarray:
        """Each block's weight in the mean loss, nᵢ/N."""
        return self.block_sizes / self.block_sizes.sum()


def open_problem(job: Job, world: World | None = None) -> tuple[Problem, Dataset]:
    """Drop the data set once the shards are made, so that a rank keeps only its own rows."""
    world = world or World()
    code = world.agree(lambda: build_code(job.code, job.workers, job.seed))
    dataset = open_data(job, code.blocks, world)
    block_rows = partition(dataset, job.data, code.blocks, job.seed)
    problem = Problem(
        job=job,
        code=code,
        model=build_model(job.model, dataset.description, job.seed, world.local_rank),
        description=dataset.description,
        fingerprint=dataset.fingerprint,
        block_rows=block_rows,
        block_sizes=np.array([len(rows) for rows in block_rows]),
    )
    _check_batches(problem)
    return problem, dataset


def _check_batches(problem: Problem) -> None:
    job, sizes, needed = problem.job, problem.block_sizes, problem.model.smallest_batch
    if batch_sizes(job, sizes).min() >= needed:
        return
    mend = f"Set optimizer.batch_size to {-(-needed * len(sizes) // job.workers)} or more"
    if sizes.min() < needed:
        mend = f"Block {sizes.argmin()} has only that row: use fewer workers, or an even partition"
    raise InputError(f"A batch would have one row, which BatchNorm cannot train on. {mend}.")


def open_data(job: Job, blocks: int, team: World | None = None) -> Dataset:
    classification, dtype = requirements(job.model)
    return open_dataset(
        job.data,
        classification=classification,
        dtype=dtype,
        blocks=blocks,
        seed=job.seed,
        team=team,
    )


def check_job(job: Job) -> None:
    """Raise InputError if the job or its data would be refused. It needs no GPU."""
    problem, dataset = open_problem(job.replace({"model.device": None}))
    dataset.check()
    build_codec(job.compression, problem.model.parameters)
    build_delays(job.stragglers, problem.code, job.seed)
    if job.mode == "gossip":
        from mpigc.network import build_network

        build_network(job.network, job.workers, job.seed, problem.block_sizes)
