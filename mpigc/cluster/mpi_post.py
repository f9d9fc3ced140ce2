"""`Post` over non-blocking MPI messages."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from mpi4py import MPI


class _Errand(NamedTuple):
    rank: int
    incoming: bool
    callback: Callable[[], None] | None


class MpiPost:
    """Each open request keeps its buffer alive, since MPI may still be using it."""

    def __init__(
        self, comm: MPI.Intracomm, note_deaths: Callable[[MPI.Exception], set[int]]
    ) -> None:
        self._comm = comm
        self._note_deaths = note_deaths
        self._requests: list[MPI.Request] = []
        self._errands: list[_Errand] = []
        self._orphans: list[MPI.Request] = []  # to and from the dead

    def send(
        self, buffer: np.ndarray, rank: int, tag: int, taken: Callable[[], None] | None = None
    ) -> None:
        # A synchronous send completes only once it is matched, which is the acknowledgement.
        start = self._comm.Issend if taken else self._comm.Isend
        self._start(start, buffer, tag, _Errand(rank, False, taken))

    def receive(
        self, buffer: np.ndarray, rank: int, tag: int, arrived: Callable[[np.ndarray], None]
    ) -> None:
        self._start(self._comm.Irecv, buffer, tag, _Errand(rank, True, partial(arrived, buffer)))

    def poll(self) -> bool:
        try:
            # Open MPI reports what one call has moved along only at the next.
            completed = MPI.Request.Testsome(self._requests) or MPI.Request.Testsome(self._requests)
        except MPI.Exception as error:
            self._forget(self._note_deaths(error))
            completed = [index for index, request in enumerate(self._requests) if not request]
        if not completed:
            return False
        completed.sort()
        callbacks = [self._errands[index].callback for index in completed]
        for index in reversed(completed):
            del self._requests[index], self._errands[index]
        for callback in callbacks:
            if callback:
                callback()
        return True

    def open_requests(self) -> int:
        return len(self._requests)

    def cancel_receives(self) -> None:
        for index, errand in enumerate(self._errands):
            if errand.incoming:
                self._requests[index].Cancel()
                self._errands[index] = errand._replace(callback=None)

    def _start(
        self, start: Callable[..., MPI.Request], buffer: np.ndarray, tag: int, errand: _Errand
    ) -> None:
        try:
            self._requests.append(start(buffer, errand.rank, tag))
            self._errands.append(errand)
        except MPI.Exception as error:
            if errand.rank not in self._note_deaths(error):
                raise

    def _forget(self, dead: set[int]) -> None:
        for index in reversed(range(len(self._errands))):
            if self._errands[index].rank in dead:
                self._orphans.append(self._requests.pop(index))
                del self._errands[index]
