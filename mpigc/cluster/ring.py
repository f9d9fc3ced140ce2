"""An all-reduce around a ring of ranks, each of which sends less than twice the array.

Open MPI's own non-blocking one, in place, goes up and down a binomial tree, whose root sends and
receives the array log₂ n times. Its blocking one is good, but cannot notice a frozen rank.
"""

from collections.abc import Callable

import numpy as np

SMALLEST_PART = 1 << 15  # bytes; below this, the ring's 2(n − 1) steps cost more than they save
_LARGEST_PART = 3 << 18  # stays in the cache, and below the eager limit of `tune_open_mpi`

# Sends the first array to the next rank, and fills the second from the previous one.
Shift = Callable[[np.ndarray, np.ndarray], None]


def sum_around(vector: np.ndarray, rank: int, size: int, shift: Shift, scale: float) -> None:
    """Sum `vector` over the ranks, and scale it. One rank finishes each part, so all agree."""
    longest = _LARGEST_PART // vector.itemsize
    spare = np.empty(longest, vector.dtype)
    for first in range(0, len(vector), size * longest):
        parts = np.array_split(vector[first : first + size * longest], size)
        for step in range(size - 1):
            total = parts[rank - step - 1]
            shift(parts[rank - step], spare[: len(total)])
            with np.errstate(over="ignore", invalid="ignore"):  # the caller looks at the sum
                total += spare[: len(total)]
        if scale != 1:
            parts[(rank + 1) % size] *= scale
        for step in range(size - 1):
            shift(parts[(rank - step + 1) % size], parts[rank - step])
