"""The built-in assignment matrices, each with the sizes at which it exists."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mpigc.coding import designs, graphs


class Scheme(NamedTuple):
    build: Callable[[int, int, np.random.Generator], csr_array]  # workers, replication, rng
    exists: Callable[[int, int], bool]
    rule: str  # `exists` in words


def incidence(edges: np.ndarray) -> csr_array:
    """Return the graph code of `edges`: a block for each vertex, a worker for each edge."""
    return _ones_at(edges.ravel(), np.arange(len(edges)).repeat(2))


def _ones_at(blocks: np.ndarray, workers: np.ndarray) -> csr_array:
    return csr_array((np.ones(len(blocks)), (blocks, workers)))


def _from_holders(holders: np.ndarray) -> csr_array:
    return _ones_at(np.arange(len(holders)).repeat(holders.shape[1]), holders.ravel())


def _graph(workers: int, replication: int, rng: np.random.Generator) -> csr_array:
    return incidence(graphs.random_expander(2 * workers // replication, replication, rng))


def _lps_modulus(workers: int, replication: int) -> int | None:
    vertices = 2 * workers / replication
    near = (round(vertices ** (1 / 3)), round((2 * vertices) ** (1 / 3)))
    return next((q for q in near if graphs.lps_vertices(replication - 1, q) == vertices), None)


def _lps(workers: int, replication: int, _: np.random.Generator) -> csr_array:
    modulus = _lps_modulus(workers, replication)
    assert modulus is not None
    return incidence(graphs.lps_graph(replication - 1, modulus))


def _fractional(workers: int, replication: int, _: np.random.Generator) -> csr_array:
    """One block for each group. A group's members are far apart, so seldom on the same rank."""
    return _from_holders(np.arange(workers).reshape(replication, -1).T)


def _cyclic(workers: int, replication: int, rng: np.random.Generator) -> csr_array:
    """Each worker's coefficients start with 1 and lie in the null space of H, as all-ones does."""
    checks = rng.standard_normal((replication - 1, workers))
    checks -= checks.mean(axis=1, keepdims=True)
    held = (np.arange(workers)[:, None] + np.arange(replication)) % workers
    windows = checks[:, held].transpose(1, 0, 2)
    rest = _solve_each(windows[:, :, 1:], -windows[:, :, 0])
    values = np.column_stack([np.ones(workers), rest])
    return csr_array((values.ravel(), (held.ravel(), np.arange(workers).repeat(replication))))


def _solve_each(matrices: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Gauss–Jordan elimination. LAPACK's last bits would differ between ranks' processors."""
    systems = np.concatenate([matrices, targets[:, :, None]], axis=2)
    each = np.arange(len(systems))
    for column in range(targets.shape[1]):
        largest = column + np.abs(systems[:, column:, column]).argmax(axis=1)
        pivots = systems[each, largest] / systems[each, largest, column, None]
        systems[each, largest] = systems[:, column]
        systems -= systems[:, :, column, None] * pivots[:, None]
        systems[:, column] = pivots
    return systems[:, :, -1]


def _bernoulli(workers: int, replication: int, rng: np.random.Generator) -> csr_array:
    """Each entry is 1 with probability d/m. A load above 2d is cut to d, and one of 0 raised to 1.

    A block that nobody drew goes to a random worker, or its samples would never be trained on.
    """
    loads = rng.binomial(workers, replication / workers, workers)
    loads = np.where(loads > 2 * replication, replication, np.maximum(loads, 1))
    blocks = np.concatenate([rng.choice(workers, load, replace=False) for load in loads])
    orphans = np.setdiff1d(np.arange(workers), blocks)
    holders = [np.arange(workers).repeat(loads), rng.integers(workers, size=len(orphans))]
    return _ones_at(np.concatenate([blocks, orphans]), np.concatenate(holders))


def _expander(workers: int, replication: int, rng: np.random.Generator) -> csr_array:
    edges = graphs.random_expander(workers, replication, rng)
    return _ones_at(edges.ravel(), edges[:, ::-1].ravel()) / replication


def _bibd(workers: int, replication: int, _: np.random.Generator) -> csr_array:
    plane = designs.projective_plane if workers % replication else designs.affine_plane
    return _from_holders(plane(replication - 1))


SCHEMES = {
    "graph": Scheme(
        _graph,
        lambda m, d: d >= 2 and 2 * m % d == 0 and 2 * m // d > d,
        "2 × workers / replication must be a whole number above replication, which is at least 2",
    ),
    "lps": Scheme(
        _lps,
        lambda m, d: d % 4 == 2 and _lps_modulus(m, d) is not None,
        "LPS(p, q) has replication p + 1, for primes p and q that are 1 modulo 4",
    ),
    "fractional": Scheme(_fractional, lambda m, d: m % d == 0, "replication must divide workers"),
    "cyclic": Scheme(_cyclic, lambda m, d: d <= m, "replication cannot exceed workers"),
    "bernoulli": Scheme(_bernoulli, lambda m, d: d <= m, "replication cannot exceed workers"),
    "expander": Scheme(
        _expander,
        lambda m, d: 2 <= d < m and m * d % 2 == 0,
        "workers × replication must be even, with replication from 2 to workers − 1",
    ),
    "bibd": Scheme(
        _bibd,
        lambda m, d: m - d * (d - 1) in (0, 1) and designs.is_plane_order(d - 1),
        "it needs replication q + 1 and q² + q or q² + q + 1 workers, "
        f"for a prime power q up to {designs.LARGEST_ORDER}",
    ),
}
