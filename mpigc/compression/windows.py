"""The pooling windows of a model's tensors, and the tiles in which kernels visit them.

A tensor is the matrix (first axis) × (the rest), with windows of stride × stride. A vector has
windows of stride² neighbours. Partial windows at the edges count. Windows are numbered in row-major
order, tensor after tensor, and so are the positions within a window.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mpigc.compression.flow import RUN
from mpigc.layout import Layout

# Wider tiles would leave the cache, and narrower ones cut a matrix's rows into many short reads.
_WIDEST_TILE = 8192

# A tile is a rectangle of whole windows. Its rows lie `pitch` apart. `entry` is its first window.
_TILE = np.dtype(
    [
        (name, np.int64)
        for name in ("tensor", "start", "rows", "columns", "pitch", "height", "width", "entry")
    ]
)


class Grid(NamedTuple):
    """A tensor as a matrix, and the size of its windows."""

    rows: int
    columns: int
    height: int
    width: int

    @classmethod
    def of(cls, shape: tuple[int, ...], stride: int) -> "Grid":
        size, columns = math.prod(shape), math.prod(shape[1:])
        if len(shape) < 2:
            return cls(1, size, 1, stride * stride)
        if 0 < columns <= stride:  # each window is one stretch of memory, as in a vector
            return cls(1, size, 1, stride * columns)
        return cls(shape[0], columns, stride, stride)


def _tiles_of(grid: Grid) -> Iterator[tuple[int, int, int]]:
    """Yield (start, rows, columns) of each tile, so that the windows come in row-major order."""
    if grid.rows * grid.columns == 0:
        return
    widest = RUN if grid.rows == 1 else _WIDEST_TILE
    columns = min(grid.columns, grid.width * max(1, widest // grid.width))
    bands = max(1, RUN // (grid.height * columns)) if columns == grid.columns else 1
    for top in range(0, grid.rows, bands * grid.height):
        rows = min(bands * grid.height, grid.rows - top)
        for left in range(0, grid.columns, columns):
            yield top * grid.columns + left, rows, min(columns, grid.columns - left)


def cut_into_tiles(layout: Layout, stride: int) -> tuple[np.ndarray, int]:
    """Return the tiles of all tensors, and the number of windows."""
    tiles, entry = [], 0
    for tensor, shape in enumerate(layout.shapes.values()):
        grid = Grid.of(shape, stride)
        for start, rows, columns in _tiles_of(grid):
            tiles.append((tensor, layout.offsets[tensor] + start, rows, columns, *grid[1:], entry))
            entry += math.ceil(rows / grid.height) * math.ceil(columns / grid.width)
    return np.array(tiles, _TILE), entry
