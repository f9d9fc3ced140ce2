import math

import numpy as np
import pytest
import scipy.stats

import mpigc
from mpigc.coding import make_code, optimal_alpha
from mpigc.errors import InputError
from mpigc.job import load_job
from mpigc.job.stragglers import StragglersTable
from mpigc.training.delays import build_delays
from mpigc.training.straggling import expected_straggling

JOB = {"workers": 12, "data.source": "gaussian-regression", "model.kind": "least-squares"}
RANDOM_KINDS = ["bernoulli", "exponential", "pareto", "persistent"]


def delays(workers=12, seed=0, **keys):
    return build_delays(StragglersTable(**keys), make_code("none", workers), seed)


def drawn(model, rounds=2000):
    return np.array([model.draw(round) for round in range(rounds)])


@pytest.mark.parametrize("kind", RANDOM_KINDS)
def test_a_draw_depends_only_on_the_seed_and_the_round(kind):
    forwards = drawn(delays(kind=kind), 200)
    model = delays(kind=kind)
    np.testing.assert_array_equal(
        [model.draw(round) for round in range(199, -1, -1)], forwards[::-1]
    )
    assert (drawn(delays(kind=kind, seed=1), 200) != forwards).any()


@pytest.mark.parametrize("kind", RANDOM_KINDS)
@pytest.mark.parametrize("delay", [0, 0.1, math.inf])
def test_the_share_beyond_a_time_is_what_is_drawn(kind, delay):
    model = delays(kind=kind, probability=0.4, delay=delay, duration=2)
    samples = drawn(model)
    for seconds in (0.01, 0.1, 0.3):
        assert model.share_beyond(seconds) == pytest.approx(np.mean(samples > seconds), abs=0.015)


def test_no_stragglers():
    assert not drawn(delays(), 3).any()


def test_bernoulli_delays_are_independent():
    samples = drawn(delays(kind="bernoulli", probability=0.2, delay=0.5))
    assert set(samples.ravel()) == {0, 0.5}
    correlations = np.corrcoef(np.hstack([samples[1:], samples[:-1]]).T)
    assert np.abs(correlations - np.eye(24)).max() < 0.1


@pytest.mark.parametrize(
    ("kind", "law"),
    [("exponential", scipy.stats.expon(scale=0.2)), ("pareto", scipy.stats.lomax(3, scale=0.4))],
)
def test_continuous_delays_follow_their_law_and_have_the_mean_asked_for(kind, law):
    assert law.mean() == pytest.approx(0.2)
    samples = drawn(delays(kind=kind, delay=0.2, shape=3)).ravel()
    assert scipy.stats.kstest(samples, law.cdf).pvalue > 0.001


def test_persistent_stragglers_stay_slow_for_whole_spells():
    slow = drawn(delays(kind="persistent", probability=0.3, duration=25)) > 0
    phases = [set(np.flatnonzero(np.diff(worker)) % 25) for worker in slow.T]
    assert all(len(phase) == 1 for phase in phases) and len(set.union(*phases)) > 1


def test_the_adversary_silences_a_block_in_every_round():
    code = make_code("graph", 12)
    model = build_delays(StragglersTable(kind="adversarial", probability=0.25), code, 0)
    assert np.count_nonzero(model.draw(0)) == 3 and (model.draw(0) == model.draw(9)).all()
    assert optimal_alpha(code.assignment, model.draw(0) == 0).min() == 0


def test_a_csv_trace_repeats(tmp_path):
    (path := tmp_path / "trace.csv").write_text("first;second\n0,5;0\ninf;0,25\n")
    samples = drawn(delays(2, kind="trace", path=str(path)), 3)
    np.testing.assert_array_equal(samples, [[0.5, 0], [math.inf, 0.25], [0.5, 0]])


@pytest.mark.parametrize(
    ("text", "message"), [("0,0,0\n", "a column per worker"), ("0,0\n0,-1\n", "row 2, column 2")]
)
def test_a_wrong_trace_is_explained(tmp_path, text, message):
    (path := tmp_path / "trace.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        delays(2, kind="trace", path=str(path))


def test_a_run_is_a_trace(tmp_path):
    changes = {"clock": "virtual", "stragglers.kind": "exponential", "server.timeout": 0.15}
    run = mpigc.run(JOB | changes | {"rounds": 10}, tmp_path / "run.h5", ranks=1, progress=False)
    samples = drawn(delays(kind="trace", path=str(run.path), delay=1), 10)
    assert not run.rounds["responded"].all()
    np.testing.assert_allclose(samples, np.nan_to_num(run.rounds["latency"], nan=1.15), rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, 0),
        ({"server.timeout": 0.05}, 0.2),
        ({"server.timeout": 0.5}, 0),
        ({"server.timeout": "auto"}, 0.2),
        ({"server.quorum": 0.5}, 0.5),
        ({"server.quorum": 0.5, "clock": "virtual"}, 0.2),
        ({"server.quorum": 11, "stragglers.delay": math.inf}, 0.206),
    ],
)
def test_the_closing_rule_decides_who_straggles(changes, expected):
    job = load_job(JOB | {"stragglers.kind": "bernoulli", "stragglers.probability": 0.2} | changes)
    model = build_delays(job.stragglers, make_code("none", 12), 0)
    assert expected_straggling(job, model) == pytest.approx(expected, abs=0.015)
