"""Watch over an mpiexec, which cannot be trusted to stop, to end or to report as a job needs.

Open MPI's kills its ranks half a second after SIGINT or SIGTERM. Under ULFM it waits for ever for a
frozen rank, and exits with 0 when rank 0 is killed. MPICH's hangs if a rank dies before MPI starts.
"""

import math
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import psutil

from mpigc.cluster.rank import NOTICE
from mpigc.cluster.reaper import is_alive, kill, reaped
from mpigc.cluster.signals import CUT_SHORT, StopRequest

KILLED = 128 + signal.SIGKILL  # the status of a job whose rank 0 never said how it ended
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 5  # for the other ranks to leave by themselves, once the job is over

_RULE = "-" * 74 + "\n"
_NOISE = re.compile(
    r"MPI_ABORT was invoked|calling\s+\"abort\"|exited with non-zero status|exiting\s+improperly"
    r"|returned\s+a non-zero exit code|application called MPI_Abort|Forwarding signal \d+ to job"
    r"|ha(s|ve) sent help message help-mpi-api|^\[warn\] Epoll |PMIX ERROR: PMIX_ERR_UNREACH"
)


def without_noise(lines: Iterable[str]) -> Iterator[str]:
    """Drop what mpiexec says of an exit that a rank has already explained."""
    message = ""  # one line, or all those between two of Open MPI's rules
    for line in lines:
        message += line.replace("\0", "")
        if message.startswith(_RULE) and message.count(_RULE) == 1:
            continue
        if not _NOISE.search(message) and not (line.startswith("\0") and message.isspace()):
            yield message
        message = ""
    yield message


class _Ranks:
    """What the ranks' notices have told."""

    def __init__(self) -> None:
        self.local: dict[int, psutil.Process | None] = {}  # None: gone before it was looked up
        self.joined = False
        self.status: int | None = None  # rank 0's, which is the job's
        self.muted = False

    def relay(self, stderr: Iterable[str]) -> None:
        for text in without_noise(NOTICE.sub(self._note, line) for line in stderr):
            self.show(text)

    def show(self, text: str) -> None:
        if not self.muted:
            with suppress(OSError):  # a closed terminal must not hold up the ranks
                print(text, end="", file=sys.stderr, flush=True)

    def _note(self, notice: re.Match[str]) -> str:
        rank, event, detail = int(notice[1]), notice[2], notice[3].split()
        if event == "started" and detail[1] == os.uname().nodename:
            try:
                self.local[rank] = psutil.Process(int(detail[0]))
            except psutil.NoSuchProcess:
                self.local[rank] = None
        elif event == "joined":
            self.joined = True
        elif event == "ended" and rank == 0:
            self.status = int(detail[0])
        return ""

    def cannot_go_on(self) -> bool:
        """Whether rank 0 has gone, or any rank before they had all met."""
        needed = [rank for rank in list(self.local) if rank == 0 or not self.joined]
        processes = [self.local[rank] for rank in needed]
        return self.status is not None or not all(each and is_alive(each) for each in processes)


def supervise(command: list[str], env: Mapping[str, str], *, deaf_to_sigterm: bool) -> int:
    """Run mpiexec to its end, pass on a request to stop, and return the job's exit status."""
    ranks = _Ranks()
    with StopRequest() as stop:
        mpiexec = _start(command, env, deaf_to_sigterm)
        relay = threading.Thread(target=ranks.relay, args=(mpiexec.stderr,), daemon=True)
        relay.start()
        try:
            with reaped(mpiexec.pid):
                try:
                    _wait(mpiexec, ranks, stop)
                finally:
                    ranks.muted = mpiexec.poll() is None
        finally:
            kill([process for process in list(ranks.local.values()) if process])
            mpiexec.wait()
            relay.join(_GRACE_SECONDS)
    if ranks.status is not None:
        return ranks.status
    if stop.requested:
        return CUT_SHORT
    was_killed = ranks.muted or (ranks.local and not 0 < mpiexec.returncode <= 2)
    return KILLED if was_killed else mpiexec.returncode


def _start(command: list[str], env: Mapping[str, str], deaf: bool) -> subprocess.Popen[str]:
    """Start mpiexec out of reach of the terminal's Ctrl-C and, if `deaf`, of SLURM's SIGTERM."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM] if deaf else [])
    try:
        return subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _wait(mpiexec: subprocess.Popen[str], ranks: _Ranks, stop: StopRequest) -> None:
    """Return when mpiexec has ended, or when there is no more reason to wait for it."""
    deadline, warned = math.inf, False
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            mpiexec.wait(_POLL_SECONDS)
            return
        if stop.requested and not ranks.joined:
            return  # nothing has been trained yet, so there is nothing to save
        if stop.requested and not warned:
            mpiexec.send_signal(signal.SIGUSR1)
            ranks.show("Stopping at a checkpoint. Ctrl-C twice stops at once.\n")
            warned = True
        if ranks.cannot_go_on():
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
