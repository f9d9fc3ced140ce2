"""Keyed randomness.

Every draw is a function of the seed, a purpose and indices such as the round and the block. It
never depends on the rank or on call order, so a checkpoint needs no generator state.
"""

from hashlib import blake2b
from typing import Any

import numpy as np
from numba.extending import register_jitable


def derive_key(seed: int, purpose: str, *indices: int) -> int:
    """Return the 64-bit key of one use of randomness."""
    text = "/".join(map(str, (seed, purpose, *indices)))
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little")


def generator(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    """Return a fresh generator for one use. It costs about 10 µs: draw vectors from it."""
    return np.random.default_rng(derive_key(seed, purpose, *indices))


@register_jitable
def random_bits(key: Any, counter: Any) -> Any:
    """Return output number `counter` of the SplitMix64 stream that starts at `key`.

    Both are uint64: scalars inside a kernel, or arrays in NumPy.
    """
    bits = key + (counter + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def subkeys(key: int, indices: np.ndarray) -> np.ndarray:
    """Return one uint64 key for each worker, block or node in `indices`."""
    return random_bits(np.uint64(key), indices.astype(np.uint64))
