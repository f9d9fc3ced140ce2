"""Regular graphs that expand well, as arrays of edges."""

import itertools
import math

import numpy as np

from mpigc.jit import kernel
from mpigc.randomness import random_bits

_SEARCH_BUDGET = 20_000  # edges over all candidates; large random graphs differ little
_MOST_CANDIDATES = 200
_SWAPS_PER_EDGE = 5
_POWER_STEPS = 150


def random_expander(vertices: int, degree: int, rng: np.random.Generator) -> np.ndarray:
    """Return the edges of the random regular graph with the widest spectral gap among several.

    A connected graph with an odd cycle is preferred, since any such graph decodes exactly. No
    step uses BLAS, so that ranks on different processors make the same choice.
    """
    edges = _circulant(vertices, degree)
    if degree == 2:  # the cycle is the only connected one
        return edges
    by_vertex = np.argsort(edges.ravel(), kind="stable")
    neighbours = edges[:, ::-1].ravel()[by_vertex].reshape(vertices, degree)
    start = rng.random(vertices)
    wanted = min(max(_SEARCH_BUDGET // len(edges), 1), _MOST_CANDIDATES)
    best, best_score, tried = edges, math.inf, 0
    while tried < wanted or best_score == math.inf:
        _swap_edges(edges, neighbours, rng.integers(2**64, dtype=np.uint64))
        tried += 1
        reached, bipartite = _explore(neighbours)
        if reached == vertices:
            second = _second_eigenvalue(neighbours, start.copy()) if wanted > 1 else 0.0
            if (score := second + 2 * degree * bipartite) < best_score:
                best, best_score = edges.copy(), score
    return best


def _circulant(vertices: int, degree: int) -> np.ndarray:
    first = np.tile(np.arange(vertices), (degree + 1) // 2)
    steps = [*range(1, degree // 2 + 1), *[vertices // 2] * (degree % 2)]
    second = (first + np.repeat(steps, vertices)) % vertices
    return np.column_stack([first, second])[: vertices * degree // 2]


@kernel()
def _swap_edges(edges: np.ndarray, neighbours: np.ndarray, key: np.uint64) -> None:
    """Turn random pairs of edges ab, cd into ad, cb, wherever the graph stays simple."""
    count, degree = len(edges), neighbours.shape[1]
    for attempt in range(_SWAPS_PER_EDGE * count):
        draw = np.int64(random_bits(key, np.uint64(attempt)) % np.uint64(2 * count))
        one, other, end = attempt % count, draw // 2, draw % 2
        a, b, c, d = edges[one, 0], edges[one, 1], edges[other, end], edges[other, 1 - end]
        clash = a == d or c == b
        for slot in range(degree):
            clash |= neighbours[a, slot] == d or neighbours[c, slot] == b
        if not clash:
            edges[one, 1], edges[other, 1 - end] = d, b
            for vertex, old, new in ((a, b, d), (b, a, c), (c, d, b), (d, c, a)):
                for slot in range(degree):
                    if neighbours[vertex, slot] == old:
                        neighbours[vertex, slot] = new


@kernel()
def _explore(neighbours: np.ndarray) -> tuple[int, bool]:
    """Return the size of vertex 0's component, and whether it is bipartite."""
    sides, queue = np.zeros(len(neighbours), np.int64), np.zeros(len(neighbours), np.int64)
    sides[0], head, size, bipartite = 1, 0, 1, True
    while head < size:
        for neighbour in neighbours[queue[head]]:
            if sides[neighbour] == 0:
                sides[neighbour], queue[size] = -sides[queue[head]], neighbour
                size += 1
            bipartite &= sides[neighbour] != sides[queue[head]]
        head += 1
    return size, bipartite


@kernel()
def _second_eigenvalue(neighbours: np.ndarray, vector: np.ndarray) -> float:
    """Estimate λ₂ by power iteration on adjacency + degree · I, away from the all-ones vector."""
    vertices, degree = neighbours.shape
    image, growth = np.zeros(vertices), 0.0
    for _ in range(_POWER_STEPS):
        total = square = 0.0
        for vertex in range(vertices):
            image[vertex] = degree * vector[vertex]
            for slot in range(degree):
                image[vertex] += vector[neighbours[vertex, slot]]
            total += image[vertex]
        for vertex in range(vertices):
            image[vertex] -= total / vertices
            square += image[vertex] ** 2
        growth = np.sqrt(square)
        for vertex in range(vertices):
            vector[vertex] = image[vertex] / growth
    return growth - degree


def is_prime(number: int) -> bool:
    return number > 1 and all(number % factor for factor in range(2, math.isqrt(number) + 1))


def lps_vertices(p: int, q: int) -> int | None:
    """Return the number of vertices of LPS(p, q), or None if there is no such simple graph."""
    if p == q or p % 4 != 1 or q % 4 != 1 or q * q <= 4 * p or not (is_prime(p) and is_prime(q)):
        return None
    p_is_square = pow(p, (q - 1) // 2, q) == 1
    return q * (q * q - 1) // (2 if p_is_square else 1)


def lps_graph(p: int, q: int) -> np.ndarray:
    """Return the edges of the Lubotzky–Phillips–Sarnak graph, a Ramanujan graph of degree p + 1.

    It is the Cayley graph, in PGL(2, q), of the p + 1 ways to write p as a sum of four squares
    whose first root is odd and positive.
    """
    i = next(root for root in range(q) if (root * root + 1) % q == 0)
    roots = range(-math.isqrt(p), math.isqrt(p) + 1)
    generators = np.array(
        [
            [[a + i * b, c + i * d], [-c + i * d, a - i * b]]
            for a, b, c, d in itertools.product(roots, repeat=4)
            if a > 0 and a % 2 and a * a + b * b + c * c + d * d == p
        ]
    )
    inverses = np.array([0, *(pow(number, -1, q) for number in range(1, q))])
    places = q ** np.arange(4).reshape(2, 2)

    def neighbours(labels: np.ndarray) -> np.ndarray:
        """A vertex's label is its matrix in base q, scaled so that its top row starts with 1."""
        products = (labels[:, None, None, None] // places % q) @ generators % q
        leading = np.where(products[..., 0, 0], products[..., 0, 0], products[..., 0, 1])
        return (products * inverses[leading][..., None, None] % q * places).sum(axis=(2, 3))

    labels = frontier = np.array([places.trace()])
    while frontier.size:
        frontier = np.setdiff1d(neighbours(frontier), labels)
        labels = np.union1d(labels, frontier)
    second = np.searchsorted(labels, neighbours(labels)).ravel()
    first = np.repeat(np.arange(len(labels)), p + 1)
    return np.column_stack([first, second])[first < second]
