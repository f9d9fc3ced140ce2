"""RandPool and Rand-K. The receiver draws the indices again from the key, so none are sent."""

import numpy as np

from mpigc.compression.machine import trailing_zeros
from mpigc.compression.sparse import RandomCodec, quotas
from mpigc.compression.windows import cut_into_tiles
from mpigc.jit import kernel
from mpigc.layout import Layout
from mpigc.randomness import random_bits


class RandPoolCodec(RandomCodec):
    """An entry drawn uniformly from each window."""

    def __init__(self, layout: Layout, stride: int, half: bool = False) -> None:
        self.tiles, entries = cut_into_tiles(layout, stride)
        super().__init__(layout, entries, 8, half)

    def draw(self, keys: np.ndarray) -> np.ndarray:
        indices = np.empty((len(keys), self.entries), np.int64)
        _draw_pooled(keys, self.tiles, indices)
        return indices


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


@kernel()
def _draw_pooled(keys: np.ndarray, tiles: np.ndarray, indices: np.ndarray) -> None:
    for number, key in enumerate(keys):
        for tile in tiles:
            entry = tile.entry
            for top in range(0, tile.rows, tile.height):
                for left in range(0, tile.columns, tile.width):
                    bits = np.int64(random_bits(key, np.uint64(entry)))
                    down = (bits >> 32 & 0xFFFFFFFF) * min(tile.height, tile.rows - top) >> 32
                    across = (bits & 0xFFFFFFFF) * min(tile.width, tile.columns - left) >> 32
                    indices[number, entry] = tile.start + (top + down) * tile.pitch + left + across
                    entry += 1
