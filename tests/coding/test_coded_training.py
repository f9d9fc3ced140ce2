from pathlib import Path

import numpy as np
import pytest

import mpigc
from mpigc.data.generated import GaussianRegression
from mpigc.errors import InputError
from mpigc.job import load_job
from mpigc.job.sweep import points

EXAMPLES = Path(__file__).parents[2] / "examples"
JOB = {
    "workers": 12,
    "rounds": 20,
    "clock": "virtual",
    "data.source": "gaussian-regression",
    "data.options": {"rows": 203, "features": 5},
    "model.kind": "least-squares",
    "stragglers": {"kind": "exponential", "delay": 0.1},
}


@pytest.fixture
def train(tmp_path):
    def run(changes):
        return mpigc.run(JOB | changes, tmp_path / "run.h5", ranks=1, progress=False)

    return run


def gradient_descent(rounds):
    features, targets = GaussianRegression(rows=203, features=5).arrays()
    features, parameters = np.column_stack([features, np.ones(203)]), np.zeros(6)
    for _ in range(rounds):
        parameters -= 0.1 * 2 * features.T @ (features @ parameters - targets) / 203
    return parameters[:-1]


@pytest.mark.parametrize(
    "code",
    [
        {"kind": "graph"},
        {"kind": "fractional"},
        {"kind": "cyclic"},
        {"kind": "expander"},
        {"kind": "bibd", "replication": 4},
        {"kind": "graph", "decoder": "fixed"},
        {"kind": "graph", "normalize": True},
        {"kind": f"{EXAMPLES}/ring_code.py:windows", "replication": 2, "options": {"step": 3}},
    ],
    ids=lambda code: "-".join(Path(str(value)).name for value in code.values()),
)
def test_without_a_timeout_training_is_gradient_descent(train, code):
    run = train({"code": code})
    np.testing.assert_allclose(run.model["weight"][0], gradient_descent(20), rtol=0, atol=1e-9)


def test_a_user_s_decoder_gives_the_weights(train):
    code = {"kind": "graph", "decoder": f"{EXAMPLES}/ridge_decoder.py:ridge"}
    run = train({"code": code | {"decoder_options": {"penalty": 0.5}}, "server.quorum": 8})
    for alive, weights in zip(run.rounds["responded"], run.rounds["decoding_weights"], strict=True):
        stacked = np.vstack([run.assignment.toarray() * alive, np.sqrt(0.5) * np.eye(12)])
        expected = np.linalg.lstsq(stacked, np.arange(20) < 8)[0]
        assert alive.sum() == 8
        np.testing.assert_allclose(weights, expected, atol=1e-6)


def test_a_decoder_that_weighs_stragglers_is_refused(train, tmp_path):
    (tmp_path / "bad.py").write_text("def ones(assignment):\n    return lambda alive: [1] * 12\n")
    with pytest.raises(InputError, match="zero wherever"):
        train({"code.decoder": f"{tmp_path}/bad.py:ones", "server.quorum": 8})


def test_the_fixed_decoder_allows_for_the_quorum(train):
    run = train({"code": {"kind": "graph", "decoder": "fixed"}, "server.quorum": 9})
    np.testing.assert_allclose(run.rounds["decoding_weights"], run.rounds["responded"] / 2.25)


def test_an_automatic_timeout_cuts_off_stragglers(train):
    stragglers = {"kind": "bernoulli", "probability": 0.2, "delay": 0.2}
    run = train({"stragglers": stragglers, "server.timeout": "auto", "rounds": 200})
    assert run.rounds["seconds"][5:].max() < 0.01
    assert run.rounds["responded"].mean() == pytest.approx(0.8, abs=0.03)


def test_default_feedback_keeps_the_accuracy_of_a_compressed_code(tmp_path):
    features, targets = GaussianRegression(features=200).arrays()
    least = np.linalg.lstsq(np.column_stack([features, np.ones(2400)]), targets)[1][0] / 2400
    excess = {}
    for _, job in points(load_job(EXAMPLES.parent / "jobs/coding-compression.toml")):
        if job.seed == 0 and "memory" not in job.label:
            run = mpigc.run(job, tmp_path / "run.h5", ranks=1, overwrite=True, progress=False)
            excess[job.label] = run.evaluations["train_loss"][100:].mean() - least
    compressed = excess["graph, Top-K, default feedback"]
    assert 0 < compressed < min(3 * excess["graph"], excess["uncoded"] / 10)
