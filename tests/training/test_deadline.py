import math

import numpy as np
import pytest

from mpigc.job import load_job
from mpigc.training.deadline import build_deadline

JOB = {"workers": 12, "data.source": "digits", "model.kind": "softmax"}


def deadline(timeout="auto", clock="real"):
    return build_deadline(load_job(JOB, {"server.timeout": timeout, "clock": clock}))


def play(deadline, latencies, quorum=12):
    """Close each round as the server would. Return the deadlines, and who was in time."""
    seconds, responded = [], []
    for latency in latencies:
        closed_at = min(deadline.seconds, np.sort(latency)[quorum - 1])
        seconds.append(deadline.seconds)
        responded.append(latency <= closed_at)
        deadline.observe(np.where(responded[-1], latency, math.nan), closed_at)
    return np.array(seconds), np.array(responded)


def usual(seconds, rounds=500):
    return seconds * np.random.default_rng(0).lognormal(0, 0.2, (rounds, 12))


@pytest.mark.parametrize(("timeout", "expected"), [(None, math.inf), (0.5, 0.5)])
def test_a_fixed_deadline_stays(timeout, expected):
    assert set(play(deadline(timeout), usual(1, 5))[0]) == {expected}


@pytest.mark.parametrize("compute", [0.001, 0.02, 0.1])
def test_stragglers_are_cut_off_and_nobody_else(compute):
    late = np.random.default_rng(1).random((500, 12)) < 0.2
    _, responded = play(deadline(), usual(compute) + 0.2 * late)
    assert responded[late].mean() < 0.1 and responded[~late].mean() > 0.995


@pytest.mark.parametrize("quorum", [2, 6, 9, 12])
def test_censoring_does_not_ratchet_it_down(quorum):
    seconds, responded = play(
        deadline(), np.random.default_rng(0).exponential(1, (3000, 12)), quorum
    )
    assert np.median(seconds[-500:]) == pytest.approx(np.median(seconds[20:520]), rel=0.15)
    assert responded.sum(axis=1).mean() > 0.8 * quorum


@pytest.mark.parametrize(("clock", "before"), [("real", 0.01), ("virtual", 0.01), ("virtual", 0)])
def test_it_recovers_when_everyone_slows_down_and_follows_them_back(clock, before):
    automatic = deadline(clock=clock)
    play(automatic, usual(before, 50))
    _, responded = play(automatic, usual(1, 50))
    assert responded[8 if before else 21 :].all()
    seconds, _ = play(automatic, usual(before, 50))
    assert seconds[10:].max() < 0.05


def test_a_restored_deadline_goes_on_alike():
    first, second, fresh = deadline(), deadline(), deadline()
    fresh.restore(second.state())
    assert fresh.seconds == second.seconds
    play(first, usual(0.1, 30))
    second.restore(first.state())
    np.testing.assert_array_equal(play(first, usual(0.01, 30))[0], play(second, usual(0.01, 30))[0])
