"""Optimal decoding in linear time when blocks are a graph's vertices and workers its edges.

On the surviving edges, a component with an odd cycle decodes exactly. A bipartite one with sides
L and R has α = 1 ∓ δ on them, where δ = (|L| − |R|)/(|L| + |R|).
"""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from mpigc.coding.replies import as_mask
from mpigc.jit import kernel

# The forest makes α optimal wherever conjugate gradients stop. These bound only how far the
# weights may be from the least-norm ones.
_TOLERANCE = 1e-5
_MOST_ITERATIONS = 200


class GraphDecoder:
    def __init__(self, assignment: csr_array, ends: np.ndarray, least_norm: bool) -> None:
        self._ends = ends
        self._vertices = assignment.shape[0]
        self._starts = assignment.indptr.astype(np.uint32)
        self._edges = assignment.indices.astype(np.uint32)
        self._neighbours = _neighbours(self._starts, self._edges, ends)
        self._least_norm = least_norm

    @classmethod
    def recognize(cls, assignment: csr_array, least_norm: bool = False) -> Self | None:
        """Return a decoder if every column holds exactly two ones."""
        workers = assignment.shape[1]
        if assignment.nnz != 2 * workers:
            return None
        ends = np.empty((workers, 2), np.uint32)
        if not _find_ends(assignment.indptr, assignment.indices, assignment.data, ends):
            return None
        return cls(assignment, ends, least_norm)

    def weights(self, alive: ArrayLike) -> np.ndarray:
        mask = as_mask(alive, len(self._ends))
        graph = self._starts, self._edges, self._neighbours, self._ends, mask
        weights, demand = np.zeros(len(mask)), np.empty(self._vertices)
        demand.fill(1)
        _add_forest_solution(*graph, demand, weights)
        if self._least_norm:
            _shrink_weights(self._ends, mask, demand, weights)
            _add_forest_solution(*graph, demand, weights)
        return weights

    def exact_test(self) -> "GraphTest":
        return GraphTest(self._vertices, self._ends)


class GraphTest:
    """Union-find with parity. The decode is exact when no component is unevenly bipartite."""

    def __init__(self, vertices: int, ends: np.ndarray) -> None:
        self._ends = ends
        self._fresh = np.zeros((vertices + 1, 5), np.int32)
        self._fresh[:, _PARENT] = np.arange(vertices + 1)
        self._fresh[:, [_SIDE, _SIZE, _SURPLUS]] = 1
        self._fresh[-1, _SURPLUS] = vertices  # the spare row counts the uneven components
        self.reset()

    def reset(self) -> None:
        self._forest = self._fresh.copy()

    def add(self, workers: np.ndarray) -> int:
        return _join_edges(self._forest, self._ends, workers)


# A vertex's side is ±1 relative to its parent. A root's surplus is |L| − |R|, or 0 once odd.
_PARENT, _SIDE, _SIZE, _SURPLUS, _ODD = range(5)


@kernel()
def _join_edges(forest: np.ndarray, ends: np.ndarray, edges: np.ndarray) -> int:
    if forest[-1, _SURPLUS] == 0:
        return 0
    for position in range(len(edges)):
        big, small = np.int64(ends[edges[position], 0]), np.int64(ends[edges[position], 1])
        side = -1
        while forest[big, _PARENT] != big:
            side *= forest[big, _SIDE]
            big = forest[big, _PARENT]
        while forest[small, _PARENT] != small:
            side *= forest[small, _SIDE]
            small = forest[small, _PARENT]
        if forest[big, _SIZE] < forest[small, _SIZE]:
            big, small = small, big
        uneven_before = np.int64(forest[big, _SURPLUS] != 0)
        if big == small:
            forest[big, _ODD] |= side < 0
        else:
            uneven_before += forest[small, _SURPLUS] != 0
            forest[small, _PARENT] = big
            forest[small, _SIDE] = side
            forest[big, _SIZE] += forest[small, _SIZE]
            forest[big, _SURPLUS] += side * forest[small, _SURPLUS]
            forest[big, _ODD] |= forest[small, _ODD]
        if forest[big, _ODD]:
            forest[big, _SURPLUS] = 0
        forest[-1, _SURPLUS] += (forest[big, _SURPLUS] != 0) - uneven_before
        if forest[-1, _SURPLUS] == 0:
            return position + 1
    return -1


@kernel()
def _find_ends(starts: np.ndarray, edges: np.ndarray, values: np.ndarray, ends: np.ndarray) -> bool:
    found = np.zeros(len(ends), np.uint8)
    for vertex in range(len(starts) - 1):
        for entry in range(np.uint32(starts[vertex]), np.uint32(starts[vertex + 1])):
            edge = np.uint32(edges[entry])
            if values[entry] != 1 or found[edge] == 2:
                return False
            ends[edge, found[edge]] = vertex
            found[edge] += 1
    return True


@kernel()
def _neighbours(starts: np.ndarray, edges: np.ndarray, ends: np.ndarray) -> np.ndarray:
    neighbours = np.empty(len(edges), np.uint32)
    for vertex in range(len(starts) - 1):
        for entry in range(starts[vertex], starts[vertex + 1]):
            neighbours[entry] = ends[edges[entry], 0] ^ ends[edges[entry], 1] ^ vertex
    return neighbours


@kernel()
def _add_forest_solution(
    starts: np.ndarray,
    edges: np.ndarray,
    neighbours: np.ndarray,
    ends: np.ndarray,
    alive: np.ndarray,
    demand: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Add a w that minimises ‖Aw − demand‖, on a spanning forest and one odd edge per tree."""
    nowhere = np.uint32(len(demand))  # where a straggler's edge leads
    sides, unseen = np.zeros(nowhere + 1, np.int8), np.ones(nowhere + 1, np.uint8)
    queue, reached_by = np.empty(nowhere + 1, np.uint32), np.empty(nowhere + 1, np.uint32)
    unseen[nowhere] = 0
    for root in range(nowhere):
        if not unseen[root]:
            continue
        unseen[root], queue[0] = 0, root
        head, size, side, odd_edge, surplus = np.uint64(0), np.uint64(1), np.int8(1), -1, 0.0
        while head < size:
            level_end, side = size, np.int8(-side)
            for position in range(head, level_end):
                vertex = queue[position]
                sides[vertex] = side
                surplus += side * demand[vertex]
                # Which edges survive cannot be predicted, so this loop has no branch.
                for entry in range(starts[vertex], starts[vertex + 1]):
                    edge, neighbour = edges[entry], neighbours[entry]
                    reached = neighbour if alive[edge] else nowhere
                    queue[size], reached_by[size] = neighbour, edge
                    size += np.uint64(unseen[reached])
                    unseen[reached] = 0
                    odd_edge = edge if sides[reached] == side else odd_edge
            head = level_end

        if odd_edge >= 0:
            share = sides[ends[odd_edge, 0]] * surplus / 2
            weights[odd_edge] += share
            demand[ends[odd_edge, 0]] -= share
            demand[ends[odd_edge, 1]] -= share
            surplus = 0.0
        unmet = surplus / size
        for back in range(np.uint64(1), size):
            vertex, edge = queue[size - back], reached_by[size - back]
            share = demand[vertex] - sides[vertex] * unmet
            weights[edge] += share
            demand[ends[edge, 0] ^ ends[edge, 1] ^ vertex] -= share


@kernel()
def _shrink_weights(
    ends: np.ndarray, alive: np.ndarray, demand: np.ndarray, weights: np.ndarray
) -> None:
    """Replace w by Aᵀy, where AAᵀy ≈ Aw. Write what that leaves of 1 − Aw into `demand`."""
    vertices = len(demand)
    alpha, degrees = np.zeros(vertices), np.zeros(vertices)
    living, count = np.empty((len(ends), 2), np.uint32), 0
    for edge in range(len(ends)):
        for end in range(2):
            living[count, end] = ends[edge, end]
            alpha[ends[edge, end]] += weights[edge]
            degrees[ends[edge, end]] += alive[edge]
        count += alive[edge]

    potentials = _conjugate_gradients(living[:count], degrees, alpha)
    demand.fill(1)
    for edge in range(len(ends)):
        weights[edge] = alive[edge] * (potentials[ends[edge, 0]] + potentials[ends[edge, 1]])
        demand[ends[edge, 0]] -= weights[edge]
        demand[ends[edge, 1]] -= weights[edge]


@kernel()
def _conjugate_gradients(ends: np.ndarray, degrees: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """Solve AAᵀy = `residual`, preconditioned by the degrees. Overwrites both vectors."""
    vertices = len(residual)
    solution, direction, image = np.zeros(vertices), np.zeros(vertices), np.zeros(vertices)
    scales, energy = degrees, 0.0
    for vertex in range(vertices):
        scales[vertex] = 1 / max(degrees[vertex], 1.0)
        energy += scales[vertex] * residual[vertex] ** 2
    goal, memory = energy * _TOLERANCE**2, 0.0
    for _ in range(_MOST_ITERATIONS):
        if energy <= goal:
            break
        for vertex in range(vertices):
            direction[vertex] = scales[vertex] * residual[vertex] + memory * direction[vertex]
            image[vertex] = 0.0
        curvature = 0.0
        for edge in range(len(ends)):
            first, second = ends[edge, 0], ends[edge, 1]
            flow = direction[first] + direction[second]
            image[first] += flow
            image[second] += flow
            curvature += flow * flow
        step, previous, energy = energy / curvature, energy, 0.0
        for vertex in range(vertices):
            solution[vertex] += step * direction[vertex]
            residual[vertex] -= step * image[vertex]
            energy += scales[vertex] * residual[vertex] ** 2
        memory = energy / previous
    return solution
