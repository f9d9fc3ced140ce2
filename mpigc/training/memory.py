"""Refusing, before anything is allocated, a job that cannot fit."""

import os
import socket

import psutil

from mpigc.cluster.world import LARGEST_MESSAGE, World, deal
from mpigc.compression.feedback import state_names
from mpigc.data import Dataset
from mpigc.errors import InputError
from mpigc.training.messages import ReplyFormats, largest_order
from mpigc.training.placement import Placement
from mpigc.training.problem import Problem
from mpigc.training.update import worker_momentum

_MODEL_COPIES = 4  # the state, its first value, and room for a gradient and a message


def refuse_oversized(problem: Problem, dataset: Dataset, world: World) -> None:
    """Raise InputError on every rank if a message or any host's ranks would be too large."""
    job, model = problem.job, problem.model
    if job.mode != "collective" and largest_order(model, range(job.workers)) > LARGEST_MESSAGE:
        raise InputError(
            f"The model takes {_gibibytes(model.size * model.dtype.itemsize)}, and a message may "
            'have 2 GiB at most. Use a smaller model, or mode = "collective".'
        )
    needs = world.share(
        (socket.gethostname(), _host_memory(), bytes_needed(problem, dataset, world))
    )
    totals: dict[tuple[str, int], int] = {}
    for host, memory, need in needs:
        totals[host, memory] = totals.get((host, memory), 0) + need
    for (host, memory), need in totals.items():
        if need > memory:
            raise InputError(
                f"The job needs at least {_gibibytes(need)} on {host}, which has "
                f"{_gibibytes(memory)}. Spread it over more hosts, or use fewer workers or a "
                "smaller model: each worker may keep several copies of the model."
            )


def bytes_needed(problem: Problem, dataset: Dataset, world: World) -> int:
    """Estimate from below what this rank holds for the whole run: rows, and model-sized vectors."""
    job, model = problem.job, problem.model
    kept = len(state_names(job.feedback, worker_momentum(job)))
    vectors, other_bytes = _MODEL_COPIES, 0
    if job.mode == "server":
        placement = Placement(problem.code, world.size)
        host = world.rank - placement.first_rank
        blocks = placement.held_blocks(host) if host >= 0 else slice(0)
        if host >= 0:
            vectors += 2 * kept * len(placement.workers(host))  # a change is held until it is used
            vectors += len(problem.block_sizes[blocks]) * (job.code.kind != "none")
        if world.rank == 0:
            vectors += job.workers * (job.feedback == "ef21")
            other_bytes = job.workers * ReplyFormats(job, model).widest
    else:
        blocks = slice(*deal(job.workers, world.size)[world.rank :][:2])
        vectors += len(problem.block_sizes[blocks]) * (2 if job.mode == "gossip" else kept)
    if world.rank == 0:  # a checkpoint's copy of every worker's state
        vectors += job.workers * (1 if job.mode == "gossip" else kept)
    rows = int(problem.block_sizes[blocks].sum())
    return (
        vectors * model.size * model.dtype.itemsize + other_bytes + rows * dataset.train.row_bytes
    )


def _host_memory() -> int:
    allocated = int(os.environ.get("SLURM_MEM_PER_NODE", 0)) << 20
    return allocated or psutil.virtual_memory().total


def _gibibytes(nbytes: int) -> str:
    return f"{nbytes / 2**30:,.1f} GiB"
