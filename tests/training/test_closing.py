"""When rounds close, and what they cost."""

import numpy as np
import pytest

from mpigc.training.closing import ClosedBy

SPREAD = {"stragglers.kind": "exponential", "stragglers.delay": 0.1}


def decodes_exactly(assignment, alive):
    weights = np.linalg.lstsq(assignment[:, alive], np.ones(len(assignment)))[0]
    return np.abs(assignment[:, alive] @ weights - 1).max() < 1e-9


@pytest.mark.parametrize("code", ["none", "graph", "fractional"])
@pytest.mark.parametrize(
    "server", [{}, {"quorum": 7}, {"quorum": 0.5}, {"timeout": 0.08}, {"timeout": 0.1, "quorum": 8}]
)
def test_a_round_closes_at_the_first_condition_that_is_met(train, code, server):
    # A fixed decoder with no limit waits for everyone, and so shows every arrival time.
    arrivals = train(SPREAD, {"code": {"kind": code, "decoder": "fixed"}}).rounds["latency"]
    run = train(SPREAD, {"code.kind": code, "server": server})
    quorum = {None: 12, 0.5: 6}.get(server.get("quorum"), server.get("quorum"))
    assignment = run.assignment.toarray()
    for arrival, responded, seconds in zip(
        arrivals, run.rounds["responded"], run.rounds["seconds"], strict=True
    ):
        close = min(
            moment
            for moment in [*arrival, server.get("timeout", np.inf)]
            if moment == server.get("timeout")
            or (arrival <= moment).sum() >= quorum
            or decodes_exactly(assignment, arrival <= moment)
        )
        assert seconds == close
        np.testing.assert_array_equal(responded, arrival <= close)
    assert not run.rounds["decoding_weights"][~run.rounds["responded"]].any()
    assert np.isnan(run.rounds["latency"][~run.rounds["responded"]]).all()


def test_replies_tied_with_the_close_count(train):
    assert train({"server.quorum": 3}).rounds["responded"].all()


@pytest.mark.parametrize("clock", ["virtual", "real"])
def test_a_round_with_no_replies_changes_nothing(train, clock):
    everyone_late = {"stragglers": {"kind": "bernoulli", "probability": 1, "delay": 60}}
    adam = {"optimizer": {"kind": "adamw", "weight_decay": 0.5}, "model.kind": "mlp"}
    run = train(everyone_late, adam, {"clock": clock, "server.timeout": 0.002, "model.loss": "mse"})
    assert not run.rounds["responded"].any()
    assert (run.rounds["closed_by"] == ClosedBy.TIMEOUT).all()
    assert (run.rounds["decoding_error"] == 1).all()
    assert len(set(run.evaluations["train_loss"])) == 1
    assert [event.kind for event in run.events] == ["no-replies"]


def test_one_workers_delay_holds_back_no_other_on_its_rank(train):
    late = {"stragglers": {"kind": "bernoulli", "probability": 0.3, "delay": 60}, "rounds": 4}
    expected = train(late, {"server.timeout": 0.2}).rounds["responded"]
    run = train(late, {"server.timeout": 0.2, "clock": "real"})
    np.testing.assert_array_equal(run.rounds["responded"], expected)


def test_virtual_time_is_transfers_plus_samples(train):
    run = train({"code.kind": "graph", "virtual": {"seconds_per_sample": 1e-3, "bandwidth": 1e4}})
    rounds, sizes = run.rounds, np.array([23, 23, 23, 23, 22, 22, 22, 22])
    transfer = (rounds["bytes_down"][0] / 12 + 24 + 31 * 8) / 1e4
    latency = rounds["latency"][0][rounds["responded"][0]]
    samples = (latency - transfer) / 1e-3
    assert set(samples.round(6)) <= set(np.add.outer(sizes, sizes).ravel())
    assert rounds["bytes_mpi"].sum() == 0


@pytest.mark.parametrize("mode", ["server", "collective"])
def test_real_round_times_include_the_delays(train, mode):
    late = {"stragglers": {"kind": "bernoulli", "probability": 1, "delay": 0.03}}
    rounds = train(late, {"mode": mode, "clock": "real", "rounds": 3}).rounds
    assert (rounds["seconds"] >= 0.03).all()
    phases = sum(rounds[f"{phase}_seconds"] for phase in ("compute", "compress", "wait", "decode"))
    np.testing.assert_allclose(phases, rounds["seconds"], rtol=1e-5)
