"""Mini-batches that every holder of a block draws alike.

Each block is read in epochs, and each epoch in a new random order. That order is a keyed
permutation which is computed entry by entry, so a draw needs no state and costs only its own size.
"""

import numpy as np

from mpigc.jit import kernel
from mpigc.job import Job
from mpigc.models.protocol import Batches
from mpigc.randomness import derive_key, random_bits


def batch_sizes(job: Job, block_sizes: np.ndarray) -> np.ndarray:
    """Share `workers × batch_size` samples evenly among the blocks, within each block's size."""
    if job.optimizer.batch_size is None:
        return block_sizes
    share, extra = divmod(job.workers * job.optimizer.batch_size, len(block_sizes))
    return np.clip(share + (np.arange(len(block_sizes)) < extra), 1, block_sizes)


class Sampler:
    """Draws from `blocks`, whose rows lie end to end in that order."""

    def __init__(self, job: Job, block_sizes: np.ndarray, blocks: np.ndarray) -> None:
        self.offsets = np.concatenate([[0], np.cumsum(block_sizes[blocks])])
        self._counts = batch_sizes(job, block_sizes)[blocks]
        self._blocks = blocks.astype(np.uint64)
        self._key = np.uint64(derive_key(job.seed, "batches"))

    def draw(self, step: int, slots: np.ndarray) -> Batches:
        """Return batch number `step` of the blocks at positions `slots` of `blocks`."""
        return Batches(*_draw(self._key, step, slots, self._blocks, self.offsets, self._counts))


@kernel()
def _draw(
    key: np.uint64,
    step: int,
    slots: np.ndarray,
    blocks: np.ndarray,
    block_offsets: np.ndarray,
    counts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    offsets = np.zeros(len(slots) + 1, np.int64)
    for batch, slot in enumerate(slots):
        offsets[batch + 1] = offsets[batch] + counts[slot]
    rows = np.empty(offsets[-1], np.int64)
    keys = np.empty(len(slots), np.uint64)
    for batch, slot in enumerate(slots):
        # Even counters key the block's steps, and odd ones its epochs.
        block_key = random_bits(key, blocks[slot])
        keys[batch] = random_bits(block_key, np.uint64(2 * step))
        first, count = block_offsets[slot], counts[slot]
        size = block_offsets[slot + 1] - first
        half_bits = 1
        while 1 << 2 * half_bits < size:
            half_bits += 1
        for index in range(count):
            row = index
            if count < size:
                epoch, place = divmod(step * count + index, size)
                epoch_key = random_bits(block_key, np.uint64(2 * epoch + 1))
                row = _permute(epoch_key, place, size, half_bits)
            rows[offsets[batch] + index] = first + row
    return rows, offsets, keys


@kernel()
def _permute(key: np.uint64, place: int, size: int, half_bits: int) -> int:
    """Apply a Feistel permutation of 4**half_bits places until the result is below `size`."""
    mask = (1 << half_bits) - 1
    while True:
        left, right = place >> half_bits, place & mask
        for stage in range(6):
            noise = np.int64(random_bits(key, np.uint64(8 * right + stage)) >> np.uint64(1))
            left, right = right, left ^ (int(noise) & mask)
        place = left << half_bits | right
        if place < size:
            return place
