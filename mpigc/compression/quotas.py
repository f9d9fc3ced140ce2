"""How many entries Top-K and Rand-K keep of each tensor, and Rand-K itself."""

import math
from itertools import pairwise

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from mpigc.compression.sparse import RandomCodec
from mpigc.jit import kernel
from mpigc.layout import Layout
from mpigc.randomness import random_bits


def quotas(layout: Layout, ratio: float, scope: str) -> np.ndarray:
    """Return rows of (start, stop, entries to keep): one for each tensor, or one for the model."""
    bounds = layout.offsets if scope == "tensor" else [0, layout.size]
    rows = [
        (start, stop, max(1, math.ceil(round(ratio * (stop - start), 6))))  # 0.07 · 100 is not 7
        for start, stop in pairwise(bounds)
        if start < stop
    ]
    return np.array(rows, np.int64).reshape(-1, 3)


class RandKCodec(RandomCodec):
    """Entries drawn uniformly without replacement."""

    def __init__(
        self, layout: Layout, ratio: float, scope: str = "tensor", half: bool = False
    ) -> None:
        self.quotas = quotas(layout, ratio, scope)
        super().__init__(layout, int(self.quotas[:, 2].sum()), 8, half)

    def draw(self, keys: np.ndarray) -> np.ndarray:
        indices = np.empty((len(keys), self.entries), np.int64)
        _draw_subsets(keys, self.quotas, np.zeros(self.layout.size // 64 + 1, np.int64), indices)
        return indices


@kernel()
def _draw_subsets(
    keys: np.ndarray, quotas: np.ndarray, taken: np.ndarray, indices: np.ndarray
) -> None:
    """Floyd's sampling marks a bitmap, which is then read out in order and left clear."""
    for number, key in enumerate(keys):
        for group in range(len(quotas)):
            start, stop, count = quotas[group, 0], quotas[group, 1], quotas[group, 2]
            for newest in range(stop - count, stop):
                bits = np.int64(random_bits(key, np.uint64(newest)) >> np.uint64(11))
                index = min(start + int(bits * 2.0**-53 * (newest + 1 - start)), newest)
                if taken[index >> 6] >> (index & 63) & 1:
                    index = newest
                taken[index >> 6] |= 1 << (index & 63)
        entry = 0
        for word, marks in enumerate(taken):
            taken[word] = 0
            while marks:
                indices[number, entry] = 64 * word + trailing_zeros(marks)
                marks &= marks - 1
                entry += 1
