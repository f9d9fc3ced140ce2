"""A process's life as a rank: who started it, and what it tells mpigc's own launcher."""

import atexit
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mpigc.cluster.signals import StopRequest

# Notices ride on standard error, the one channel that every mpiexec carries from every host.
SUPERVISED = "MPIGC_SUPERVISED"
NOTICE = re.compile(r"\x1empigc (\d+) (\w+) ?(.*)\n")

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID")
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


def _first_number(variables: tuple[str, ...], default: int) -> int:
    return next((int(os.environ[name]) for name in variables if name in os.environ), default)


def started_by_mpiexec() -> bool:
    return not os.environ.keys().isdisjoint(
        ("OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS", "PALS_RANKID")
    )


def launched() -> bool:
    """Whether this process is one of the ranks of an `mpirun` or `srun`."""
    if started_by_mpiexec():
        return True
    if "SLURM_PTY_PORT" in os.environ:  # a command typed in the shell of `srun --pty`
        return False
    return launched_size() > 1 or "PMIX_RANK" in os.environ


def launched_rank() -> int:
    """This process's number as its launcher counts, which is known before MPI starts."""
    return _first_number(_RANK_VARIABLES, default=0)


def launched_size() -> int:
    return _first_number(_SIZE_VARIABLES, default=1)


def notify(event: str, detail: object = "") -> None:
    """Tell mpigc's launcher, if that is who started this rank."""
    if SUPERVISED in os.environ:
        os.write(2, f"\x1empigc {launched_rank()} {event} {detail}\n".encode())


@contextmanager
def as_rank() -> Iterator[None]:
    """Wrap a whole program, so that as a rank it heeds early signals and leaves no orphan."""
    if not launched():
        yield
        return
    StopRequest().__enter__()  # never left: a signal must not kill a rank that is finalising
    atexit.register(_ignore_warnings)
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    notify("started", f"{os.getpid()} {os.uname().nodename}")
    status = 1
    try:
        yield
        status = 0
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else int(bool(leaving.code))
        raise
    finally:
        sys.stdout.flush()
        notify("ended", status)


def _ignore_warnings() -> None:
    """Python drops its handlers before MPI is finalised, and SIGUSR1 is fatal by default."""
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)


def _exit_with_parent(parent: int) -> None:
    """Open MPI's ranks outlive an mpiexec that was killed, or that gave up on a ULFM job."""
    while os.getppid() == parent:
        time.sleep(0.25)
    os._exit(1)
