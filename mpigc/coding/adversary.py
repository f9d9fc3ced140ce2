"""The decoding error when an adversary chooses the stragglers."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mpigc.coding.expectation import affordable_decodes, require_probability
from mpigc.coding.graph_decoder import GraphDecoder
from mpigc.coding.optimal import as_assignment, common_row_sum, decoding_error, optimal_decoder
from mpigc.coding.protocol import EXACT
from mpigc.randomness import generator

_ENUMERATION_ALLOWANCE = 3  # certainty is worth this many times the cost of a search
_GREEDY_BUDGET = 100_000  # matrix entries, over all greedy starts
_MOST_STARTS = 20
_DENSE_SPECTRUM = 600  # blocks


@dataclass(frozen=True)
class AdversarialError:
    error: float  # ‖α* − 1‖² per block, without `stragglers`
    stragglers: np.ndarray
    exact: bool  # if not, `error` is the worst that a search found: a lower bound


def adversarial_error(assignment: Any, fraction: float, *, seed: int = 0) -> AdversarialError:
    """Find the ⌊fraction × workers⌋ stragglers that leave the optimal decoder's largest error."""
    assignment = as_assignment(assignment)
    workers = assignment.shape[1]
    count = _straggler_count(fraction, workers)
    decoder = optimal_decoder(assignment)
    budget = affordable_decodes(assignment, decoder)

    def harm(stragglers: np.ndarray) -> float:
        alive = np.ones(workers, bool)
        alive[stragglers] = False
        return decoding_error(assignment, decoder.weights(alive))

    few = min(count, workers - count)
    exact = few < 32 and math.comb(workers, few) <= _ENUMERATION_ALLOWANCE * budget
    if exact:
        choices = itertools.combinations(range(workers), count)
        worst = _most_harmful((np.array(choice, int) for choice in choices), harm)
    else:
        worst = _search(assignment, count, harm, budget // 4, generator(seed, "adversary"))
    return AdversarialError(harm(worst), np.sort(worst), exact)


def _straggler_count(fraction: float, workers: int) -> int:
    return math.floor(require_probability(fraction) * workers + 1e-9)


def _most_harmful(choices: Iterable[np.ndarray], harm: Callable[[np.ndarray], float]) -> np.ndarray:
    """The first wins among near ties, so that rounding cannot make ranks disagree."""
    greatest = -1.0
    for choice in choices:
        if (error := harm(choice)) > greatest + EXACT:
            worst, greatest = choice, error
    return worst


def _search(
    assignment: csr_array,
    count: int,
    harm: Callable[[np.ndarray], float],
    swaps: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Start from the best of several greedy attacks, then swap stragglers while that does harm."""
    workers = assignment.shape[1]
    starts = min(max(_GREEDY_BUDGET // assignment.nnz, 1), _MOST_STARTS)
    chosen = _most_harmful((_silence_blocks(assignment, count, rng) for _ in range(starts)), harm)
    others = np.setdiff1d(np.arange(workers), chosen)
    error = harm(chosen)
    for leaving, joining in rng.integers([count, workers - count], size=(swaps, 2)):
        trial = chosen.copy()
        trial[leaving] = others[joining]
        if (trial_error := harm(trial)) > error - EXACT:  # level moves cross plateaus
            others[joining] = chosen[leaving]
            chosen, error = trial, max(error, trial_error)
    return chosen


def _silence_blocks(assignment: csr_array, count: int, rng: np.random.Generator) -> np.ndarray:
    """Take away holders one by one, always from the block that has the fewest left."""
    holders = _row_lists(assignment)
    held = _row_lists(assignment.T.tocsr())
    ties = rng.permutation(len(holders)).tolist()
    queue = [(len(workers), ties[block], block) for block, workers in enumerate(holders) if workers]
    heapq.heapify(queue)
    silenced: list[int] = []
    while queue and len(silenced) < count:
        left, _, cheapest = heapq.heappop(queue)
        if left == len(holders[cheapest]):
            silenced.append(worker := holders[cheapest][-1])
            for block in held[worker]:
                holders[block].remove(worker)
                if holders[block]:
                    heapq.heappush(queue, (len(holders[block]), ties[block], block))
    idle = [worker for worker, blocks in enumerate(held) if not blocks]
    return np.array((silenced + idle)[:count])


def _row_lists(matrix: csr_array) -> list[list[int]]:
    indices = matrix.indices.tolist()
    return [indices[start:stop] for start, stop in itertools.pairwise(matrix.indptr.tolist())]


def adversarial_bound(assignment: Any, fraction: float) -> float | None:
    """Return a spectral upper bound on the adversarial error, or None if row sums are unequal.

    Equal weights on the replies leave at most σ²m/(r²n) · p/(1 − p), where r is the row sum and σ
    the norm of A on weights that sum to zero. For a graph code it is (2d − λ)/(2d) · p/(1 − p).
    """
    assignment = as_assignment(assignment)
    blocks, workers = assignment.shape
    count = _straggler_count(fraction, workers)
    if (row_sum := common_row_sum(assignment)) is None:
        return None
    if count == workers:
        return 1.0
    factor = _centred_norm_squared(assignment) * workers / (row_sum**2 * blocks)
    return min(factor * count / (workers - count), 1.0)


def spectral_gap(assignment: Any) -> float | None:
    """Return λ = d − λ₂ for the code of a d-regular graph, and None for any other matrix."""
    assignment = as_assignment(assignment)
    degree = common_row_sum(assignment)
    if degree is None or GraphDecoder.recognize(assignment) is None:
        return None
    return 2 * degree - _centred_norm_squared(assignment)


def _centred_norm_squared(assignment: csr_array) -> float:
    """Return the largest eigenvalue of A(I − 11ᵀ/m)Aᵀ."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    blocks = assignment.shape[0]
    transposed = assignment.T.tocsr()

    def apply(vectors: np.ndarray) -> np.ndarray:
        weights = transposed @ vectors
        return assignment @ (weights - weights.mean(axis=0))

    if blocks <= _DENSE_SPECTRUM:
        return max(float(np.linalg.eigvalsh(apply(np.eye(blocks)))[-1]), 0.0)
    operator = LinearOperator((blocks, blocks), lambda vector: vector + apply(vector), dtype=float)
    start = generator(0, "spectrum").random(blocks)
    return float(eigsh(operator, 1, which="LA", v0=start, tol=1e-6)[0][0]) - 1
