"""End an mpiexec and its ranks, also when the process that started it has been killed."""

import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

_TIDYING_SECONDS = 3


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def reap(pid: int) -> None:
    """Kill the ranks at once, and give mpiexec a moment to remove its temporary files."""
    with suppress(psutil.NoSuchProcess):
        mpiexec = psutil.Process(pid)
        kill(mpiexec.children(recursive=True))
        mpiexec.send_signal(signal.SIGHUP)
        deadline = time.monotonic() + _TIDYING_SECONDS
        while is_alive(mpiexec) and time.monotonic() < deadline:
            kill(mpiexec.children(recursive=True))
            time.sleep(0.02)
        mpiexec.kill()


@contextmanager
def reaped(pid: int) -> Iterator[None]:
    """Reap on leaving. If this process is killed first, a shell sees its pipe close and does it."""
    last_will = [sys.executable, "-P", "-m", __name__, str(pid)]
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read _ || exec "$@"', "sh", *last_will],
        stdin=subprocess.PIPE,
        start_new_session=True,
    ) as watcher:
        try:
            yield
        finally:
            reap(pid)
            watcher.communicate(b"\n")


if __name__ == "__main__":
    reap(int(sys.argv[1]))
