"""From a job's `[code]` table to its decoder."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from mpigc import plugins
from mpigc.coding.expectation import random_error
from mpigc.coding.optimal import common_row_sum, decoding_error, optimal_decoder
from mpigc.coding.protocol import EXACT, Code, Decoder, ExactTest
from mpigc.errors import InputError
from mpigc.job.code import CodeTable


def build_decoder(
    table: CodeTable, code: Code, *, lossy: bool, straggle_probability: float
) -> Decoder:
    """`lossy` messages, compressed or float32, get the least-norm weights."""
    if table.straggle_probability is not None:
        straggle_probability = table.straggle_probability
    decoder: Decoder
    if table.decoder == "optimal":
        decoder = optimal_decoder(code.assignment, least_norm=lossy)
    elif table.decoder == "fixed":
        decoder = FixedDecoder(code.assignment, straggle_probability)
    else:
        function = plugins.call(table.decoder, code.assignment.copy(), **table.decoder_options)
        decoder = _UserDecoder(table.decoder, function)
    return _Normalized(decoder, code, straggle_probability) if table.normalize else decoder


class FixedDecoder:
    """Gives each reply a weight chosen in advance, 1/(d(1 − p)) in a regular code: E α = 1."""

    def __init__(self, assignment: csr_array, probability: float) -> None:
        _require_replies(probability)
        self._constants = _weights_for_everyone(assignment) / (1 - probability)

    def weights(self, alive: np.ndarray) -> np.ndarray:
        return self._constants * alive

    def exact_test(self) -> None:
        return None


def _weights_for_everyone(assignment: csr_array) -> np.ndarray:
    blocks, workers = assignment.shape
    if common_row_sum(assignment) is None:
        # Equal weights would favour some blocks. Others replace them if they do not cancel.
        weights = optimal_decoder(assignment, least_norm=True).weights(np.ones(workers, bool))
        exact = decoding_error(assignment, weights) <= EXACT**2
        if assignment.data.min() < 0 or (exact and weights.min() > -EXACT):
            return weights
    return np.full(workers, blocks / assignment.sum())


class _Normalized:
    """Divides another decoder's weights by c, the mean of its α under random stragglers."""

    def __init__(self, decoder: Decoder, code: Code, probability: float) -> None:
        _require_replies(probability)
        self._decoder = decoder
        self._scale = random_error(code.assignment, probability, decoder=decoder).c

    def weights(self, alive: np.ndarray) -> np.ndarray:
        return self._decoder.weights(alive) / self._scale

    def exact_test(self) -> ExactTest | None:
        return self._decoder.exact_test()


def _require_replies(probability: float) -> None:
    if probability >= 1:
        raise InputError(
            "Every worker is expected to straggle, so no weights are unbiased. Lower "
            "stragglers.probability, raise server.timeout or set code.straggle_probability."
        )


class _UserDecoder:
    def __init__(self, reference: str, function: Callable[[np.ndarray], np.ndarray]) -> None:
        if not callable(function):
            raise InputError(f"{reference} must return a function from `alive` to the weights.")
        self._reference = reference
        self._function = function

    def weights(self, alive: np.ndarray) -> np.ndarray:
        if not alive.any():
            return np.zeros(len(alive))
        weights = np.array(self._function(alive.copy()), np.float64)
        if weights.shape != alive.shape or not np.isfinite(weights).all() or weights[~alive].any():
            raise InputError(
                f"The decoder from {self._reference} must return {len(alive)} finite weights, "
                f"zero wherever `alive` is false. For {alive} it returned {weights}."
            )
        return weights

    def exact_test(self) -> None:
        return None
