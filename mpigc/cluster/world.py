"""The ranks of a run, and what they can do together.

`World` is a single process and needs no MPI. `mpigc.cluster.mpi.MpiWorld` has any number of ranks.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

from mpigc.cluster.launch import check_launch, launched, tune_open_mpi
from mpigc.cluster.post import LoopbackPost, Post
from mpigc.errors import InputError, TrainingError

Item = TypeVar("Item")

LARGEST_MESSAGE = 2**31 - 1  # bytes: MPI counts are 32-bit before MPI 4


def deal(count: int, hands: int) -> np.ndarray:
    """Share `count` things in order. Hand `h` gets those from `result[h]` to `result[h + 1]`."""
    return -(np.arange(hands + 1) * -count // hands)


def join() -> "World":
    """Return the ranks that mpirun or srun started, or else this process alone."""
    if not launched():
        return World()
    tune_open_mpi()
    from mpigc.cluster.mpi import MpiWorld

    world = MpiWorld()
    check_launch(world.size)
    return world if world.size > 1 else World()


class World:
    rank = 0
    size = 1
    local_rank = 0  # among the ranks on this host
    library = "none"
    stall_timeout = math.inf  # seconds after which a wait gives up
    stop_asked = False  # on rank 0: another rank was signalled
    survives_deaths = False  # unless this is set, a wait raises once any rank has died

    def __init__(self) -> None:
        self.dead: set[int] = set()

    # Buffers, for rounds. Nothing is pickled, and no wait holds a core.

    def send(self, buffer: np.ndarray, rank: int, tag: int) -> Any:
        """Start a send to another rank. Leave `buffer` alone until `wait` has returned."""
        raise ValueError("a world of one has no other rank")

    def receive(self, buffer: np.ndarray, rank: int, tag: int) -> Any:
        raise ValueError("a world of one has no other rank")

    def wait(self, requests: Sequence[Any]) -> None:
        """Finish requests. Raise TrainingError if a rank has failed, died or stalled."""

    def barrier(self) -> None:
        pass

    def allreduce(self, array: np.ndarray) -> None:
        """Sum a contiguous array over the ranks, in place."""

    def average(self, array: np.ndarray) -> None:
        """Replace a contiguous array of floats with its mean over the ranks."""

    def allgather(self, rows: np.ndarray, offsets: np.ndarray) -> None:
        """Fill in a contiguous array, of which each rank has the rows that `deal` gave it."""
        self.wait([self.start_allgather(rows, offsets)])

    def start_allgather(self, rows: np.ndarray, offsets: np.ndarray) -> Any:
        """Return a request for `wait`. All ranks start their collectives in the same order."""

    def start_allreduce(self, array: np.ndarray) -> Any:
        """Return a request for `wait`. This suits a small array."""

    def broadcast(self, array: np.ndarray) -> None:
        """Overwrite a contiguous array with rank 0's."""

    def post(self) -> Post:
        return LoopbackPost()

    # Objects, for set-up and checkpoints.

    def share(self, item: Item) -> list[Item]:
        """Give every rank each rank's item."""
        return [item]

    def gather(self, item: Item) -> list[Item]:
        """Give rank 0 each rank's item. The others get an empty list."""
        return [item]

    def scatter(self, items: list[Item]) -> Item:
        """Give each rank its own of rank 0's items."""
        return items[0]

    def agree(self, step: Callable[[], Item]) -> Item:
        """Run a step of set-up. If it is refused on any rank, it is refused on all."""
        try:
            result = step()
        except InputError as refusal:
            self.share(str(refusal))
            raise
        for rank, reason in enumerate(self.share("")):
            if reason:
                raise InputError(f"{reason} (on rank {rank})" if rank else reason)
        return result

    # Faults.

    def attend(self) -> None:
        """Notice deaths and other ranks' notices. Raise TrainingError if one has failed."""

    def ask_to_stop(self) -> None:
        """Tell rank 0 that this rank was signalled."""

    def fail(self, error: BaseException, report: Callable[[str], None]) -> NoReturn:
        """End the whole job for an error that the other ranks do not know of."""
        raise error

    def abandon(self, ranks: Sequence[int], status: int) -> None:
        """Exit with `status` when the program ends, without waiting for these frozen ranks."""

    def close(self) -> None:
        pass


class Stalled(TrainingError):
    def __init__(self, seconds: float, ranks: Sequence[int]) -> None:
        shown = ", ".join(map(str, ranks[:20])) + (", …" if len(ranks) > 20 else "")
        super().__init__(
            f"Waited {seconds:g} s for rank{'s' * (len(ranks) != 1)} {shown or '(unknown)'}, with "
            "no answer. If a round really takes that long, raise stall_timeout. "
            "--resume goes on from the last checkpoint."
        )
