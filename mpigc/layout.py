"""Where a model's tensors lie in its one flat vector."""

import math
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


class Layout:
    """Named tensors of one dtype, end to end in C order."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], dtype: DTypeLike) -> None:
        self.shapes = dict(shapes)
        self.dtype = np.dtype(dtype)
        self.sizes = [math.prod(shape) for shape in self.shapes.values()]
        self.offsets = [0, *accumulate(self.sizes)]
        self.size = self.offsets[-1]
        self.nbytes = self.size * self.dtype.itemsize

    def split(self, vector: Any) -> dict[str, Any]:
        """View the last axis of a NumPy array or torch tensor as the named tensors."""
        spans = zip(self.shapes.items(), self.offsets, self.offsets[1:], strict=False)
        return {
            name: vector[..., start:stop].reshape(vector.shape[:-1] + shape)
            for (name, shape), start, stop in spans
        }
