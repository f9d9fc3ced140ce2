"""`Post` over non-blocking MPI messages."""

from collections.abc import Callable
from functools import partial

import numpy as np
from mpi4py import MPI

_IDLE_TESTS = 8

_Callback = Callable[[], None] | None


class MpiPost:
    """Each open request keeps its buffer alive, since MPI may still be using it."""

    def __init__(
        self, comm: MPI.Intracomm, note_deaths: Callable[[MPI.Exception], set[int]]
    ) -> None:
        self._comm = comm
        self._note_deaths = note_deaths
        self._requests: list[MPI.Request] = []
        self._errands: list[tuple[_Callback, int, bool]] = []  # with the rank, and if incoming
        self._orphans: list[MPI.Request] = []  # to and from the dead

    def send(self, buffer: np.ndarray, rank: int, tag: int, taken: _Callback = None) -> None:
        try:
            # A synchronous send completes only once it is matched, which is the acknowledgement.
            request = (self._comm.Issend if taken else self._comm.Isend)(buffer, rank, tag)
        except MPI.Exception as error:
            return self._require_death(rank, error)
        self._requests.append(request)
        self._errands.append((taken, rank, False))

    def receive(
        self, buffer: np.ndarray, rank: int, tag: int, arrived: Callable[[np.ndarray], None]
    ) -> None:
        try:
            self._requests.append(self._comm.Irecv(buffer, rank, tag))
        except MPI.Exception as error:
            return self._require_death(rank, error)
        self._errands.append((partial(arrived, buffer), rank, True))

    def poll(self, idle: bool = False) -> bool:
        requests, errands = self._requests, self._errands
        try:
            # Open MPI reports what one test has moved along only at the next. Where ranks share
            # cores each vain test yields, so a rank that paused after it would miss a turn.
            for _ in range(_IDLE_TESTS if idle else 2):
                if completed := MPI.Request.Testsome(requests):
                    break
        except MPI.Exception as error:
            self._forget(self._note_deaths(error))
            completed = [index for index, request in enumerate(requests) if not request]
        if not completed:
            return False
        callbacks = []
        for index in sorted(completed, reverse=True):
            callback, _rank, _incoming = errands.pop(index)
            del requests[index]
            if callback:
                callbacks.append(callback)
        for callback in reversed(callbacks):
            callback()
        # A test that finds a finished send returns at once, without looking for new messages.
        return bool(callbacks) or self.poll(idle)

    def open_requests(self) -> int:
        return len(self._requests)

    def cancel_receives(self) -> None:
        for index, (_, rank, incoming) in enumerate(self._errands):
            if incoming:
                self._requests[index].Cancel()
                self._errands[index] = None, rank, incoming

    def _require_death(self, rank: int, error: MPI.Exception) -> None:
        if rank not in self._note_deaths(error):
            raise error

    def _forget(self, dead: set[int]) -> None:
        for index, (_, rank, _) in reversed(list(enumerate(self._errands))):
            if rank in dead:
                self._orphans.append(self._requests.pop(index))
                del self._errands[index]
