"""How every hot loop is compiled, and how it uses a rank's spare cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import numba
from numba.extending import is_jitted

from mpigc.kernel_cache import cache_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])

# Waking a thread takes about as long as one pass over this many array entries.
ENTRIES_PER_THREAD = 1 << 19

_threads = 1


def kernel(nogil: bool = True, **options: Any) -> Callable[[Function], Function]:
    """Compile a function with Numba on first call, and keep the machine code on disk."""

    def decorate(function: Function) -> Function:
        compiled = numba.njit(nogil=nogil, error_model="numpy", **options)(function)
        if is_jitted(compiled):  # not under NUMBA_DISABLE_JIT
            cache_on_disk(compiled)
        return compiled

    return decorate


def set_threads(count: int) -> None:
    """Let kernels use up to `count` threads. No result depends on it."""
    global _threads
    _threads = max(1, count)


def thread_count() -> int:
    return _threads


def useful_threads(entries: int) -> int:
    """Return how many threads one pass over this many array entries can keep busy."""
    return max(1, min(_threads, entries // ENTRIES_PER_THREAD))


def spread(function: Callable[..., Any], units: int, entries: int, *arguments: Any) -> list[Any]:
    """Call `function(first, last, *arguments)` on consecutive parts of `range(units)`.

    There is a part for each thread that `entries` can keep busy. Return the parts' results.
    """
    if _threads == 1 or (parts := min(units, useful_threads(entries))) <= 1:
        return [function(0, units, *arguments)]
    own, *others = pairwise(units * part // parts for part in range(parts + 1))
    futures = [_pool(_threads - 1).submit(function, *span, *arguments) for span in others]
    try:
        first = function(*own, *arguments)
    finally:  # the other threads may be writing to memory that the caller is about to free
        rest = [future.result() for future in futures]
    return [first, *rest]


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix="mpigc-kernel")


os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of the threads
