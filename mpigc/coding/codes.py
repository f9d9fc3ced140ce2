"""From a job's `[code]` table to its assignment matrix."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array

from mpigc import plugins
from mpigc.coding.files import read_graph_code, read_matrix
from mpigc.coding.optimal import as_assignment
from mpigc.coding.protocol import Code
from mpigc.coding.schemes import SCHEMES, Scheme
from mpigc.errors import InputError
from mpigc.job.code import CodeTable
from mpigc.job.validation import validate
from mpigc.randomness import generator

_LARGEST_REPLICATION = 128  # of a built-in code
_SEARCH_RANGE = 20_000  # how far from `workers` to look for a count that works


def make_code(kind: str, workers: int, *, seed: int = 0, **keys: Any) -> Code:
    """Return the code that a job with these `[code]` keys would use."""
    return build_code(validate(CodeTable, {"kind": kind, **keys}, "make_code"), workers, seed)


def build_code(table: CodeTable, workers: int, seed: int) -> Code:
    rng = generator(seed, "code")
    if table.kind == "none":
        return Code(eye_array(workers, format="csr"))
    if plugins.is_reference(table.kind):
        matrix = plugins.call(table.kind, workers, table.replication, rng, **table.options)
        return _checked(matrix, workers, f"The matrix from {table.kind}")
    if table.kind == "matrix":
        return _checked(read_matrix(Path(str(table.path))), workers, f"The matrix in {table.path}")

    if table.path is not None:
        assignment = read_graph_code(Path(table.path), workers)
    else:
        name = "lps" if (table.kind, table.graph) == ("graph", "lps") else table.kind
        _require_existence(name, SCHEMES[name], workers, table.replication)
        assignment = SCHEMES[name].build(workers, table.replication, rng)
    return Code(_compact(assignment[rng.permutation(assignment.shape[0])]))


def _compact(matrix: csr_array) -> csr_array:
    """Give every code the same index type, so that each kernel is compiled once."""
    indices, starts = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return as_assignment(csr_array((matrix.data, indices, starts), matrix.shape))


def _checked(matrix: Any, workers: int, name: str) -> Code:
    """A user's rows keep their order, since `data.group` may give each one a meaning."""
    code = Code(_compact(as_assignment(matrix, name)))
    if code.workers != workers:
        mend = "Transpose it" if code.blocks == workers else f"Set workers = {code.workers}"
        raise InputError(
            f"{name} is {code.blocks} × {code.workers}, but it needs one column for each of the "
            f"{workers} workers. {mend}."
        )
    if not (holders := np.diff(code.assignment.indptr)).all():
        raise InputError(
            f"{name} has only zeros in row {holders.argmin() + 1}, so that block would never be "
            "trained on. Give it to a worker, or remove the row."
        )
    if not code.loads.all():
        raise InputError(
            f"{name} has only zeros in column {code.loads.argmin() + 1}, so that worker has "
            "nothing to do. Give it a block, or remove the column."
        )
    return code


def _require_existence(name: str, scheme: Scheme, workers: int, replication: int) -> None:
    def exists(count: int, copies: int) -> bool:
        return count > 0 and 0 < copies <= _LARGEST_REPLICATION and scheme.exists(count, copies)

    if exists(workers, replication):
        return
    counts = _nearest(workers, _SEARCH_RANGE, lambda count: exists(count, replication))
    copies = _nearest(
        min(replication, _LARGEST_REPLICATION + 1),
        _LARGEST_REPLICATION,
        lambda copies: exists(workers, copies),
    )
    mends = [f"workers = {_either(counts)}"] if counts else []
    mends += [f"code.replication = {_either(copies)}"] if copies else []
    if not mends:
        for other in sorted(range(2, _LARGEST_REPLICATION), key=lambda d: abs(d - replication)):
            if counts := _nearest(workers, _SEARCH_RANGE, partial(exists, copies=other)):
                mends = [f"code.replication = {other} and workers = {_either(counts)}"]
                break
    rule = scheme.rule
    if replication > _LARGEST_REPLICATION:
        rule = f"replication is at most {_LARGEST_REPLICATION}"
    raise InputError(
        f"There is no {name} code with workers = {workers} and code.replication = {replication}: "
        f"{rule}. Set {', or set '.join(mends) or 'another code.kind'}."
    )


def _nearest(centre: int, reach: int, works: Callable[[int], bool]) -> list[int]:
    """Return the closest value that works on each side of `centre`, where there is one."""
    sides = range(centre - 1, centre - reach - 1, -1), range(centre + 1, centre + reach + 1)
    return [value for side in sides if (value := next(filter(works, side), None)) is not None]


def _either(values: Iterable[int]) -> str:
    return " or ".join(map(str, values))
