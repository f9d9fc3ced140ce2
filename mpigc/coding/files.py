"""Users' own codes, read from files."""

from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from scipy.sparse import csr_array, load_npz

from mpigc import textfiles
from mpigc.coding.schemes import incidence
from mpigc.errors import InputError

_LONGEST_SIDE = 10_000_000  # a sparse file can declare any shape in a few bytes


def read_matrix(path: Path) -> Any:
    """Read a `.npy`, SciPy sparse `.npz`, Matrix Market or delimited text file."""
    name = path.name.casefold()
    try:
        if name.endswith(".npy"):
            matrix = np.load(path, mmap_mode="r", allow_pickle=False)
        elif name.endswith(".npz"):
            matrix = load_npz(path)
            if matrix.format in ("csr", "csc", "bsr"):
                matrix.check_format(full_check=True)
        elif name.endswith((".mtx", ".mtx.gz", ".mm")):
            from scipy.io import mmread

            matrix = mmread(path)
        else:
            matrix = textfiles.read_numbers(path)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile, MemoryError) as problem:
        raise InputError(f"code.path: cannot read a matrix from {path}: {problem}") from None
    if max(matrix.shape, default=0) > _LONGEST_SIDE:
        raise InputError(f"{path} has more than {_LONGEST_SIDE:,} rows or columns, the limit.")
    return matrix


def read_graph_code(path: Path, workers: int) -> csr_array:
    """Read an edge list. Worker j is the edge on its j-th line, and holds both ends."""
    edges = textfiles.read_edges(path)
    if len(edges) != workers:
        raise InputError(
            f"{path} has {len(edges)} edges, and each is one worker, but the job has {workers}. "
            f"Set workers = {len(edges)}, and list each edge in one direction only."
        )
    if loop := next((first for first, second in edges if first == second), None):
        raise InputError(f"{path} joins {loop!r} to itself. A worker needs two different blocks.")
    return incidence(np.unique(edges, return_inverse=True)[1].reshape(-1, 2))
