"""A world of MPI ranks. Importing this module initialises MPI."""

import atexit
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import Any, NoReturn

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

from mpigc.cluster import ring
from mpigc.cluster.mpi_post import MpiPost
from mpigc.cluster.post import Post
from mpigc.cluster.waiting import QUIET_SECONDS, Backoff
from mpigc.cluster.world import Item, Stalled, World
from mpigc.errors import InputError, TrainingError

_NOTICE_TAG = 32767  # the largest that every MPI allows
_RING_TAG = _NOTICE_TAG - 1
_LONGEST_NOTICE = 3000  # small enough to be sent without the receiver's help
_ROLL_CALL_SECONDS = 2.0
_FAILURE_GRACE_SECONDS = 5.0
_TRANSFER_SPIN_SECONDS = 1.0
_LARGEST_PIECE = 1 << 27  # entries in one collective call


class _Notice(IntEnum):
    FAILED = 0
    STOP = 1
    ROLL_CALL = 2
    PRESENT = 3


class MpiWorld(World):
    def __init__(self) -> None:
        super().__init__()
        self._comm = MPI.COMM_WORLD.Dup()  # no message of one run can reach the next
        self._objects = pkl5.Intracomm(self._comm)
        self._notices_sent: list[MPI.Request] = []
        self._present: set[int] = set()
        self._abandoned = False
        self.rank, self.size = self._comm.rank, self._comm.size
        self.library = " ".join(MPI.Get_library_version().splitlines()[0].split(",")[0].split())
        host = self._comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.local_rank = host.rank
        self._neighbour_pids = dict(host.allgather((self.rank, os.getpid())))
        host.Free()

    def send(self, buffer: np.ndarray, rank: int, tag: int) -> MPI.Request:
        return self._comm.Isend(buffer, rank, tag)

    def receive(self, buffer: np.ndarray, rank: int, tag: int) -> MPI.Request:
        return self._comm.Irecv(buffer, rank, tag)

    def wait(self, requests: Sequence[Any]) -> None:
        self._finish(requests, Backoff())

    def barrier(self) -> None:
        self.wait([self._comm.Ibarrier()])

    def allreduce(self, array: np.ndarray) -> None:
        self._sum(array, 1)

    def average(self, array: np.ndarray) -> None:
        self._sum(array, 1 / self.size)

    def broadcast(self, array: np.ndarray) -> None:
        self._transfer(array, self._comm.Ibcast)

    def start_allreduce(self, array: np.ndarray) -> MPI.Request:
        return self._comm.Iallreduce(MPI.IN_PLACE, array)

    def start_allgather(self, rows: np.ndarray, offsets: np.ndarray) -> MPI.Request:
        # Counting in rows keeps the counts small, however large the whole is.
        row = MPI.BYTE.Create_contiguous(rows.nbytes // len(rows)).Commit()
        layout = (offsets[1:] - offsets[:-1], offsets[:-1])
        request = self._comm.Iallgatherv(MPI.IN_PLACE, [rows, layout, row])
        row.Free()  # MPI keeps it until the request is done
        return request

    def post(self) -> Post:
        return MpiPost(self._comm, self._note_deaths)

    def share(self, item: Item) -> list[Item]:
        self.barrier()  # the call below would hold a core while it waits
        return self._objects.allgather(item)

    def gather(self, item: Item) -> list[Item]:
        self.barrier()
        return self._objects.gather(item) or []

    def scatter(self, items: list[Item]) -> Item:
        self.barrier()
        return self._objects.scatter(items if self.rank == 0 else None)

    def attend(self) -> None:
        try:
            while self._comm.Iprobe(tag=_NOTICE_TAG):
                self._read_notice()
        except MPI.Exception as error:
            self._note_deaths(error)

    def ask_to_stop(self) -> None:
        self._notify(0, _Notice.STOP)

    def fail(self, error: BaseException, report: Callable[[str], None]) -> NoReturn:
        if isinstance(error, InputError | TrainingError):
            text = str(error)
        else:
            trace = "".join(traceback.format_exception(error)).rstrip()
            text = f"Rank {self.rank} failed:\n{trace[-_LONGEST_NOTICE + 100 :]}"
        if self.rank != 0 and 0 not in self.dead:
            # Rank 0 closes the run file and ends the job, unless it is too busy to notice.
            self._notify(0, _Notice.FAILED, text)
            self._idle(_FAILURE_GRACE_SECONDS)
        report(text)
        self._abort(1)

    def abandon(self, ranks: Sequence[int], status: int) -> None:
        self._abandoned = True
        if "OMPI_MCA_mpi_ft_enable" not in os.environ:
            atexit.register(self._abort, status)
        elif self._neighbour_pids.keys() >= set(ranks):
            # Under ULFM, Abort(0) hangs, but the job ends well once the frozen ranks are dead.
            for rank in ranks:
                atexit.register(_kill, self._neighbour_pids[rank])
        else:
            atexit.register(self._abort, status or 1)

    def close(self) -> None:
        if not self.dead and not self._abandoned:
            self._comm.Free()

    def _sum(self, array: np.ndarray, scale: float) -> None:
        if array.nbytes >= self.size * ring.SMALLEST_PART:
            self.barrier()  # as in `_transfer`
            return ring.sum_around(array.reshape(-1), self.rank, self.size, self._shift, scale)
        self._transfer(array, self.start_allreduce)
        if scale != 1:
            array *= scale

    def _transfer(self, array: np.ndarray, start: Callable[[np.ndarray], MPI.Request]) -> None:
        flat = array.reshape(-1)
        if flat.nbytes < 1 << 16:
            return self.wait([start(flat)])
        # A large transfer moves only while it is polled: sleep until all have come, then spin.
        self.barrier()
        for first in range(0, flat.size, _LARGEST_PIECE):
            moving = start(flat[first : first + _LARGEST_PIECE])
            self._finish([moving], Backoff(_TRANSFER_SPIN_SECONDS))

    def _shift(self, outgoing: np.ndarray, incoming: np.ndarray) -> None:
        receiving = self.receive(incoming, (self.rank - 1) % self.size, _RING_TAG)
        sending = self.send(outgoing, (self.rank + 1) % self.size, _RING_TAG)
        self._finish([receiving, sending], Backoff(_TRANSFER_SPIN_SECONDS))

    def _finish(self, requests: Sequence[MPI.Request], backoff: Backoff) -> None:
        try:
            while not MPI.Request.Testall(requests):
                waited = backoff.pause()
                if waited > QUIET_SECONDS:
                    self.attend()
                if waited > self.stall_timeout:
                    raise Stalled(self.stall_timeout, self._call_roll())
        except MPI.Exception as error:
            self._note_deaths(error)
            raise

    def _call_roll(self) -> list[int]:
        """Return the ranks that hold the others up: those that are not waiting themselves."""
        others = [rank for rank in range(self.size) if rank != self.rank]
        for rank in others:
            self._notify(rank, _Notice.ROLL_CALL)
        self._idle(_ROLL_CALL_SECONDS)
        return [rank for rank in others if rank not in self._present]

    def _idle(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            with suppress(TrainingError):  # the job is ending already
                self.attend()
            time.sleep(0.01)

    def _notify(self, rank: int, notice: _Notice, text: str = "") -> None:
        message = bytes([notice]) + text.encode()[: _LONGEST_NOTICE - 1]
        with suppress(MPI.Exception):  # the dead need no notice
            self._notices_sent.append(self._comm.Isend(message, rank, _NOTICE_TAG))

    def _read_notice(self) -> None:
        message, status = bytearray(_LONGEST_NOTICE), MPI.Status()
        self._comm.Recv(message, tag=_NOTICE_TAG, status=status)
        match message[0]:
            case _Notice.FAILED:
                raise TrainingError(message[1 : status.count].decode(errors="replace"))
            case _Notice.STOP:
                self.stop_asked = True
            case _Notice.ROLL_CALL:
                self._notify(status.source, _Notice.PRESENT)
            case _Notice.PRESENT:
                self._present.add(status.source)

    def _note_deaths(self, error: MPI.Exception) -> set[int]:
        """Return the dead ranks if they are why MPI raised `error`, and the run can go on."""
        try:
            count = self._comm.Ack_failed()
            failed = self._comm.Get_failed()
        except (NotImplementedError, MPI.Exception):  # this MPI has no ULFM
            raise error from None
        self.dead.update(failed.Translate_ranks(range(count), self._comm.group))
        if not self.dead:
            raise error
        if 0 in self.dead or not self.survives_deaths:
            raise TrainingError(
                f"Rank {min(self.dead)} died. --resume goes on from the last checkpoint."
            ) from None
        return self.dead

    def _abort(self, status: int) -> NoReturn:
        sys.stdout.flush()
        sys.stderr.flush()
        MPI.COMM_WORLD.Abort(status)
        os._exit(status)


def _kill(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
