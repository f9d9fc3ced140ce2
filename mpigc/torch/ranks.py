"""The ranks of a user's script. They join on first use, and one that fails ends them all."""

import atexit
import sys
from enum import Enum
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset

from mpigc import jit
from mpigc.cluster.threads import fair_threads
from mpigc.cluster.world import World, join
from mpigc.errors import TrainingError
from mpigc.models.torch_build import local_gpu

_disagreements: list[str] = []


class Meeting(Enum):
    """The things that all ranks must do together."""

    START = "creating a DistributedOptimizer"
    STEP = "taking an optimizer step"
    MEAN = "calling mpigc.torch.mean"
    GATHER = "calling gathered_state_dict"
    EXIT = "exiting"


@cache
def world() -> World:
    joined = join()
    if joined.size > 1:
        torch.set_num_threads(min(torch.get_num_threads(), fair_threads(joined)))
        sys.excepthook = lambda kind, error, traceback: _fail(error)
        atexit.register(_leave)
    jit.set_threads(torch.get_num_threads())
    return joined


def meet(purpose: Meeting, signal: bool = False, rows: np.ndarray | None = None) -> bool:
    """Wait for all ranks, and return whether any gave a `signal`. All-gather `rows`, if given.

    Ranks that have come for different things would otherwise wait for each other for ever.
    """
    if _disagreements:  # the rows of that meeting may still be on their way
        raise TrainingError(_disagreements[0])
    team = world()
    counts = np.array([*(meeting is purpose for meeting in Meeting), signal], np.int32)
    counting = team.start_allreduce(counts)
    # An early rank's row crosses the link while the others are still computing.
    gathering = [] if rows is None else [team.start_allgather(rows, np.arange(team.size + 1))]
    team.wait([counting])
    *present, signals = counts.tolist()
    if max(present) < team.size:
        _disagreements.append(_explain(dict(zip(Meeting, present, strict=True))))
        raise TrainingError(_disagreements[0])
    team.wait(gathering)
    return signals > 0


def _explain(present: dict[Meeting, int]) -> str:
    doing = [
        f"{count} {'is' if count == 1 else 'are'} {kind.value}"
        for kind, count in present.items()
        if count
    ]
    mend = "Every rank must make these calls, in the same order."
    if present[Meeting.STEP] and not present[Meeting.GATHER]:
        mend += " mpigc.torch.shard(dataset) gives each the same number of steps."
    return f"The ranks are out of step: {' and '.join(doing)}. {mend}"


def rank() -> int:
    """Return this process's number, from 0."""
    return world().rank


def size() -> int:
    """Return the number of ranks: 1 outside mpirun and srun."""
    return world().size


def device() -> torch.device:
    """Return this rank's GPU, dealt by its number on the host, or the CPU if there is none."""
    return local_gpu(world().local_rank) if torch.cuda.is_available() else torch.device("cpu")


def shard(dataset: Any) -> Subset:
    """Return this rank's share of a map-style data set. A few samples repeat, to make all equal."""
    length = -(-len(dataset) // size()) * size()
    return Subset(dataset, [row % len(dataset) for row in range(rank(), length, size())])


def mean(value: float | torch.Tensor) -> Any:
    """Average a number or a tensor over the ranks. Every rank must call it."""
    tensor = torch.as_tensor(value, dtype=torch.float64)
    total = tensor.numpy(force=True).copy()
    meet(Meeting.MEAN)
    world().allreduce(total)
    averaged = torch.from_numpy(total) / size()
    if not isinstance(value, torch.Tensor):
        return averaged.item()
    return averaged.to(value.device, torch.result_type(value, 1.0))


def broadcast(tensor: torch.Tensor) -> None:
    """Overwrite a tensor of any dtype, strides and device with rank 0's."""
    on_host = tensor.detach().cpu().contiguous()
    world().broadcast(on_host.view(-1).view(torch.uint8).numpy())
    tensor.detach().copy_(on_host)


def _fail(error: BaseException) -> None:
    atexit.unregister(_leave)
    world().fail(error, partial(print, file=sys.stderr))


def _leave() -> None:
    if sys.modules["mpi4py.MPI"].Is_finalized():  # by the script itself
        return
    try:
        meet(Meeting.EXIT)
    except TrainingError as error:
        _fail(error)
