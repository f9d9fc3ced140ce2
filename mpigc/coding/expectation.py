"""The decoding error when each worker straggles independently with probability p."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mpigc.coding.graph_decoder import GraphDecoder
from mpigc.coding.group_decoder import GroupDecoder
from mpigc.coding.optimal import as_assignment, optimal_decoder
from mpigc.coding.protocol import EXACT, Decoder
from mpigc.errors import InputError
from mpigc.randomness import generator

MOST_ENUMERATED_WORKERS = 14
_CHUNK = 1 << 20  # numbers held at once
_FALSE_ALARMS = 0.001  # the chance that sampling calls an unbiased scheme biased


@dataclass(frozen=True)
class RandomError:
    """Errors are per block."""

    probability: float
    error: float  # E ‖α − 1‖²
    interval: tuple[float, float]  # holds the error with 95% confidence
    trials: int | None  # None if every straggler set was counted
    c: float  # E α, averaged over the blocks
    bias: float  # the largest |E αᵢ − c|
    unbiased: bool  # after sampling: no block's bias stands out from the noise
    exact_decodes: float  # the chance that α = 1

    @property
    def exact(self) -> bool:
        return self.trials is None

    @property
    def normalized_error(self) -> float:
        """E ‖α/c − 1‖²."""
        return max(self.error - (1 - self.c) ** 2, 0) / self.c**2 if self.c else math.inf


def unbiased_bound(probability: float, replication: float) -> float:
    """No unbiased decoding of any code with this replication has a smaller normalised error."""
    lost = probability**replication
    return lost / (1 - lost) if lost < 1 else math.inf


def fixed_bound(probability: float, replication: float) -> float:
    """The same, for weights that do not depend on who else replied."""
    return probability / (replication * (1 - probability)) if probability < 1 else math.inf


def random_error(assignment: Any, probability: float, **options: Any) -> RandomError:
    """Return `random_errors` at one probability."""
    return random_errors(assignment, [probability], **options)[0]


def random_errors(
    assignment: Any,
    probabilities: Iterable[float],
    *,
    decoder: Decoder | None = None,
    trials: int | None = None,
    seed: int = 0,
) -> list[RandomError]:
    """Return the error of `decoder`, by default the optimal one, at each probability.

    It is exact for up to 14 workers, unless `trials` asks for sampling.
    """
    assignment = as_assignment(assignment)
    probabilities = [require_probability(probability) for probability in probabilities]
    if trials is not None and trials < 2:
        raise InputError(f"trials must be at least 2, not {trials}.")
    decoder = decoder or optimal_decoder(assignment)
    workers = assignment.shape[1]
    if trials is None and workers <= MOST_ENUMERATED_WORKERS:
        masks = (np.arange(2**workers)[:, None] >> np.arange(workers) & 1).astype(bool)
        misses = 1 - _alphas(assignment, decoder, masks)
        return [_weigh_all(misses, masks, probability) for probability in probabilities]
    trials = trials or affordable_decodes(assignment, decoder)
    return [_sample(assignment, decoder, p, trials, seed) for p in probabilities]


def require_probability(probability: float) -> float:
    if not 0 <= probability <= 1:
        raise InputError(f"A straggler probability lies from 0 to 1, and {probability} does not.")
    return float(probability)


def affordable_decodes(assignment: csr_array, decoder: Decoder) -> int:
    """Return how many decodes take about a tenth of a second. No clock decides it."""
    if isinstance(decoder, GraphDecoder | GroupDecoder):
        return int(np.clip(1e7 / assignment.nnz, 30, 20_000))
    return int(np.clip(3e5 / max(assignment.shape) ** 1.5, 30, 3000))


def _alphas(assignment: csr_array, decoder: Decoder, masks: np.ndarray) -> np.ndarray:
    return (assignment @ np.array([decoder.weights(alive) for alive in masks]).T).T


def _weigh_all(misses: np.ndarray, masks: np.ndarray, probability: float) -> RandomError:
    chances = np.where(masks, 1 - probability, probability).prod(axis=1)
    error = float(chances @ (misses**2).mean(axis=1))
    deficits = chances @ misses
    bias = float(np.abs(deficits - deficits.mean()).max())
    c = float(1 - deficits.mean())
    exact = float(chances @ _is_exact(misses))
    return RandomError(probability, error, (error, error), None, c, bias, bias <= EXACT, exact)


def _is_exact(misses: np.ndarray) -> np.ndarray:
    return np.abs(misses).max(axis=1) <= EXACT


def _sample(
    assignment: csr_array, decoder: Decoder, probability: float, trials: int, seed: int
) -> RandomError:
    """Blocks that lose every holder are rare but make most of a good code's error.

    Their part is known in closed form, so only the other blocks' part is sampled.
    """
    blocks, workers = assignment.shape
    holders = assignment.astype(bool)
    lost = probability ** np.diff(assignment.indptr)
    rng = generator(seed, "random error")
    errors, exact, sums, squares = [], 0.0, np.zeros(blocks), np.zeros(blocks)
    chunk = max(_CHUNK // max(blocks, workers), 1)
    for start in range(0, trials, chunk):
        masks = rng.random((min(chunk, trials - start), workers)) >= probability
        misses = 1 - _alphas(assignment, decoder, masks)
        exact += float(_is_exact(misses).sum()) / trials
        misses *= (holders @ masks.T).T
        errors.append((misses**2).mean(axis=1))
        sums += misses.sum(axis=0)
        squares += (misses**2).sum(axis=0)

    floor = float(lost.mean())
    low, error, high = _estimate(np.concatenate(errors), blocks)
    deficits = lost + sums / trials
    offsets = np.abs(deficits - deficits.mean())
    variances = np.maximum(squares / trials - (sums / trials) ** 2, 0) / (trials - 1)
    return RandomError(
        probability=probability,
        error=floor + error,
        interval=(floor + low, floor + high),
        trials=trials,
        c=float(1 - deficits.mean()),
        bias=float(offsets.max()),
        unbiased=_within_noise(offsets, variances),
        exact_decodes=min(exact, 1.0),
    )


def _estimate(errors: np.ndarray, blocks: int) -> tuple[float, float, float]:
    """Return the mean between its 95% limits, allowing for a block's loss too rare to be seen."""
    mean = float(errors.mean())
    margin = 1.96 * float(errors.std(ddof=1)) / math.sqrt(len(errors))
    unseen = 3 / (len(errors) * blocks)  # the rule of three
    return max(mean - margin, 0), mean, mean + math.hypot(margin, unseen)


def _within_noise(offsets: np.ndarray, variances: np.ndarray) -> bool:
    """A block whose rare events never came has no variance of its own, so it borrows the mean."""
    deviations = -NormalDist().inv_cdf(_FALSE_ALARMS / (2 * len(offsets)))
    return bool((offsets <= EXACT + deviations * np.sqrt(variances + variances.mean())).all())
