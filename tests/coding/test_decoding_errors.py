import itertools
import math

import numpy as np
import pytest

from mpigc import coding
from mpigc.coding import adversary, make_code
from mpigc.errors import InputError
from mpigc.job.code import CodeTable


def squared_error(matrix, stragglers):
    kept = np.delete(matrix, stragglers, axis=1)
    return np.sum((kept @ np.linalg.pinv(kept).sum(axis=1) - 1) ** 2)


def decoder_for(code, probability, **keys):
    table = CodeTable(**keys)
    return coding.build_decoder(table, code, lossy=False, straggle_probability=probability)


@pytest.mark.parametrize(("count", "error"), [(1, 1 / 4), (2, 4 / 7), (3, 1)])
def test_fano_plane(count, error):
    matrix = make_code("bibd", 7).assignment
    for alive in itertools.combinations(range(7), 7 - count):
        assert np.sum((coding.optimal_alpha(matrix, alive) - 1) ** 2) == pytest.approx(error)
    worst = coding.adversarial_error(matrix, count / 7)
    assert worst.exact and worst.error == pytest.approx(error / 7)


@pytest.mark.parametrize(("p", "error", "margin"), [(0.2, 6.6e-5, 0.7e-5), (0.3, 7.34e-4, 0.25e-4)])
def test_lps_random_error(lps, p, error, margin):
    result = coding.random_error(lps.assignment, p)
    assert result.error == pytest.approx(error, abs=margin) and result.unbiased
    decoder = coding.optimal_decoder(lps.assignment)
    masks = np.random.default_rng(0).random((3000, lps.workers)) >= p
    plain = [coding.decoding_error(lps.assignment, decoder.weights(alive)) for alive in masks]
    assert result.error == pytest.approx(np.mean(plain), abs=4 * np.std(plain) / math.sqrt(3000))


@pytest.mark.parametrize("kind", ["graph", "cyclic", "bernoulli"])
def test_exact_random_error_is_the_plain_sum(kind):
    matrix = make_code(kind, 6).assignment.toarray()
    expected = sum(
        0.3**count * 0.7 ** (6 - count) * squared_error(matrix, list(stragglers))
        for count in range(7)
        for stragglers in itertools.combinations(range(6), count)
    )
    result = coding.random_error(matrix, 0.3)
    assert result.exact and result.error == pytest.approx(expected / len(matrix))


@pytest.mark.parametrize("workers", [9, 90])
def test_fractional_repetition_meets_the_bound(workers):
    result = coding.random_error(make_code("fractional", workers).assignment, 0.3)
    assert (result.error, result.c) == pytest.approx((0.027, 0.973)) and result.unbiased
    assert result.normalized_error == pytest.approx(coding.unbiased_bound(0.3, 3))
    assert result.exact_decodes == pytest.approx(0.973 ** (workers / 3), abs=0.02)


def test_intervals_hold_the_exact_error_nineteen_times_in_twenty():
    matrix = make_code("graph", 12).assignment
    truth = coding.random_error(matrix, 0.3).error
    results = [coding.random_error(matrix, 0.3, trials=400, seed=seed) for seed in range(100)]
    assert sum(result.interval[0] <= truth <= result.interval[1] for result in results) >= 90
    assert all(result.unbiased for result in results)


@pytest.mark.parametrize("trials", [None, 2000])
def test_bias_is_noticed(trials):
    result = coding.random_error([[1, 1, 0], [0, 0, 1]], 0.5, trials=trials)
    assert not result.unbiased
    assert (result.c, result.bias) == pytest.approx((0.625, 0.125))


@pytest.mark.parametrize("kind", ["none", "graph", "fractional", "expander", "cyclic"])
def test_the_fixed_decoder_is_unbiased(kind):
    code = make_code(kind, 6)
    decoder = decoder_for(code, 0.2, decoder="fixed")
    result = coding.random_error(code.assignment, 0.2, decoder=decoder)
    assert result.unbiased and result.c == pytest.approx(1) and decoder.exact_test() is None
    if kind != "cyclic":
        assert result.error == pytest.approx(coding.fixed_bound(0.2, code.replication))


def test_the_job_can_set_the_fixed_decoder_s_probability():
    decoder = decoder_for(make_code("graph", 6), 0.1, decoder="fixed", straggle_probability=0.5)
    np.testing.assert_allclose(decoder.weights(np.arange(6) > 0), [0] + [2 / 3] * 5)


def test_normalising_divides_by_c():
    code = make_code("graph", 9)
    plain = coding.random_error(code.assignment, 0.4)
    decoder = decoder_for(code, 0.4, normalize=True)
    result = coding.random_error(code.assignment, 0.4, decoder=decoder)
    assert plain.c < 0.95
    assert (result.c, result.error) == pytest.approx((1, plain.normalized_error))


@pytest.mark.parametrize("keys", [{"decoder": "fixed"}, {"normalize": True}])
def test_nothing_is_unbiased_without_replies(keys):
    with pytest.raises(InputError, match="Every worker"):
        decoder_for(make_code("none", 3), 1.0, **keys)


@pytest.mark.parametrize("kind", ["graph", "fractional", "expander", "cyclic"])
def test_the_adversary_finds_the_worst_set(kind, monkeypatch):
    matrix = make_code(kind, 12).assignment.toarray()
    sets = itertools.combinations(range(12), 4)
    expected = max(squared_error(matrix, list(chosen)) for chosen in sets) / len(matrix)
    counted = coding.adversarial_error(matrix, 0.4)
    monkeypatch.setattr(adversary, "_ENUMERATION_ALLOWANCE", 0)
    searched = coding.adversarial_error(matrix, 0.4)
    assert counted.exact and not searched.exact
    assert counted.error == pytest.approx(expected) and searched.error >= 0.9 * expected
    for found in (counted, searched):
        assert len(set(found.stragglers)) == 4
        assert found.error == pytest.approx(squared_error(matrix, found.stragglers) / len(matrix))


@pytest.mark.parametrize("fraction", [0, 0.2, 0.5, 1])
def test_the_spectral_bound_holds(code, fraction):
    bound = coding.adversarial_bound(code.assignment, fraction)
    if bound is None:
        assert np.ptp(code.assignment.sum(axis=1)) > 0
    else:
        assert coding.adversarial_error(code.assignment, fraction).error <= bound + 1e-12


def test_lps_adversarial_error_lies_between_the_known_bounds(lps):
    bound = coding.adversarial_bound(lps.assignment, 0.25)
    assert bound == pytest.approx((6 + 4.2497) / 12 / 3, rel=1e-4)
    assert 0.25 / 2 < coding.adversarial_error(lps.assignment, 0.25).error < bound


@pytest.mark.parametrize("analysis", [coding.random_error, coding.adversarial_error])
def test_a_percentage_is_refused(analysis):
    with pytest.raises(InputError, match="from 0 to 1"):
        analysis(np.eye(2), 20)
