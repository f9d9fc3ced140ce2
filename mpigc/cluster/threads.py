"""Sharing a host's cores among its ranks."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpigc.cluster.world import World

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def usable_cores() -> set[int]:
    if sys.platform == "linux":
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def fair_threads(world: "World", computing: bool = True) -> int:
    """Return this rank's share of the cores it may run on, at most `$OMP_NUM_THREADS`.

    Every rank calls this. One that is not `computing`, such as a server, takes no share.
    """
    host, cores = socket.gethostname(), usable_cores()
    claims = world.share((host, cores if computing else set()))
    rivals = sum(other_host == host and bool(cores & other) for other_host, other in claims)
    share = max(1, len(cores) // max(1, rivals))
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(share, int(asked))) if asked.isdigit() else share


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    """Hold BLAS, PyTorch and mpigc's kernels to `count` threads. Enter it after importing them."""
    from threadpoolctl import threadpool_limits

    from mpigc import jit

    with ExitStack() as restore:
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        restore.enter_context(threadpool_limits(count))
        restore.callback(jit.set_threads, jit.thread_count())
        jit.set_threads(count)
        yield
