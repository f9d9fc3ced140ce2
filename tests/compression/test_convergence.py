"""Where full-batch descent on least squares comes to rest, against the closed form."""

import numpy as np
import pytest

from mpigc.compression import Combiner, Encoder, MaxPool, TopK, codec_for
from mpigc.layout import Layout

WORKERS, ROWS, FEATURES = 4, 60, 24


def final_error(compressor, feedback, rate, rounds, **options):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(WORKERS, ROWS, FEATURES))
    targets = inputs @ rng.normal(size=FEATURES) + rng.normal(size=(WORKERS, ROWS))
    codec = codec_for(compressor, Layout({"weight": (FEATURES,)}, np.float64))
    encoder = Encoder(codec, feedback, WORKERS, **options)
    combiner = Combiner(codec, feedback, WORKERS)
    workers, weight = np.arange(WORKERS), np.zeros(FEATURES)
    payloads = np.empty((WORKERS, codec.nbytes), np.uint8)
    for _ in range(rounds):
        gradients = np.einsum("wrf,wr->wf", inputs, inputs @ weight - targets) / ROWS
        encoder.encode(workers, gradients, workers.astype(np.uint64), payloads)
        combiner.add(weight, payloads, workers, np.full(WORKERS, -rate / WORKERS))
    solution = np.linalg.lstsq(inputs.reshape(-1, FEATURES), targets.ravel())[0]
    return np.sum((weight - solution) ** 2)


@pytest.mark.parametrize("compressor", [MaxPool(2), TopK(0.25, precision=16)], ids=repr)
def test_ef21_reaches_the_solution_and_no_feedback_does_not(compressor):
    assert final_error(compressor, "ef21", 0.1, 800) < 1e-20
    assert final_error(compressor, "none", 0.1, 800) > 1e-3


def test_momentum_with_memory_is_unbiased_unless_it_is_masked():
    plain, masked = (
        final_error(TopK(0.25), "memory", 0.001, 6000, momentum=0.9, masking=masking)
        for masking in (False, True)
    )
    assert plain < 1e-5 < 1e-4 < masked
