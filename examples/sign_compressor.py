"""A compressor from outside the package: each entry's sign, and one scale for the tensor.

    [compression]
    kind = "examples/sign_compressor.py:ScaledSign"
    options = { damping = 0.9 }

It sends about one bit an entry. mpigc adds the error feedback, which this biased operator needs.
"""

import math

import numpy as np


class ScaledSign:
    """C(x) = damping · mean(|x|) · sign(x)."""

    def __init__(self, damping: float = 1.0) -> None:
        self.damping = damping

    def nbytes(self, shape: tuple[int, ...], dtype: np.dtype) -> int:
        return dtype.itemsize + math.ceil(math.prod(shape) / 8)

    def encode(self, tensor: np.ndarray, key: int) -> bytes:
        scale = self.damping * np.abs(tensor).mean(dtype=np.float64)
        return tensor.dtype.type(scale).tobytes() + np.packbits(tensor < 0).tobytes()

    def decode(self, encoded: bytes, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        scale = np.frombuffer(encoded, dtype, count=1)[0]
        packed = np.frombuffer(encoded, np.uint8, offset=dtype.itemsize)
        negative = np.unpackbits(packed, count=math.prod(shape)).reshape(shape)
        return np.where(negative, -scale, scale)
