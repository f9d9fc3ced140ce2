"""Whole runs against plain loops."""

import numpy as np
import pytest

import mpigc
from mpigc.compression import MaxPool, TopK
from mpigc.training.batches import Sampler
from mpigc.training.problem import open_problem

LATE = {"stragglers.kind": "bernoulli", "stragglers.probability": 0.25, "stragglers.delay": 1.0}
GRAPH = {"code.kind": "graph", "data.group": "owner"}
RATE = 0.05


def gradient(x, y, theta):
    with_ones = np.c_[x, np.ones(len(x))]
    return 2 * with_ones.T @ (with_ones @ theta - y) / len(y)


def final(run):
    return np.append(run.model["weight"], run.model["bias"])


def block_gradients(problem, x, y, theta):
    """Each block's part of the mean gradient."""
    return np.array(
        [len(rows) / len(y) * gradient(x[rows], y[rows], theta) for rows in problem.block_rows]
    )


def per_tensor(compressor, vector):
    parts = vector[None, :-1], vector[-1:]
    return np.concatenate([compressor.compress(part).to_dense().ravel() for part in parts])


@pytest.mark.parametrize("clock", ["virtual", "real"])
@pytest.mark.parametrize(
    "code",
    [
        GRAPH,
        {"code.kind": "fractional", "workers": 24, "data.group": "owner"},
        {"code.kind": "cyclic", "workers": 8, "data.group": "owner"},
    ],
    ids=lambda code: code["code.kind"],
)
def test_an_exact_decode_is_gradient_descent(train, regression, code, clock):
    run = train(code, LATE, {"clock": clock, "stragglers.delay": 0.02})
    theta = np.zeros(31)
    for _ in range(20):
        theta -= RATE * gradient(*regression, theta)
    np.testing.assert_allclose(final(run), theta, rtol=0, atol=1e-9)
    assert not run.rounds["responded"].all()
    assert run.rounds["decoding_error"].max() < 1e-18


def test_an_exact_decode_of_mini_batches_is_sgd(train, make_job, regression):
    changes = GRAPH | LATE | {"optimizer.batch_size": 4}
    run, (problem, _) = train(changes), open_problem(make_job(changes))
    sampler = Sampler(problem.job, problem.block_sizes, np.arange(8))
    (x, y), row_of, theta = regression, np.concatenate(problem.block_rows), np.zeros(31)
    for round in range(20):
        batches, step = sampler.draw(round, np.arange(8)), 0
        for block, rows in enumerate(np.split(row_of[batches.rows], batches.offsets[1:-1])):
            step += problem.block_shares[block] * gradient(x[rows], y[rows], theta)
        theta -= RATE * step
    np.testing.assert_allclose(final(run), theta, rtol=0, atol=1e-9)
    assert not run.rounds["responded"].all()


@pytest.mark.parametrize("feedback", ["none", "memory", "ef21"])
@pytest.mark.parametrize(
    ("settings", "compressor"),
    [({"kind": "topk", "ratio": 0.2}, TopK(0.2)), ({"kind": "maxpool", "stride": 3}, MaxPool(3))],
    ids=["topk", "maxpool"],
)
def test_feedback_changes_only_for_replies_that_were_used(
    train, make_job, regression, feedback, settings, compressor
):
    changes = GRAPH | LATE | {"compression": settings | {"feedback": feedback}}
    changes |= {"server.timeout": 0.004, "clock": "real"}
    run, (problem, _) = train(changes), open_problem(make_job(changes))
    assignment, theta, held = run.assignment.toarray(), np.zeros(31), np.zeros((12, 31))
    for used, weights in zip(run.rounds["responded"], run.rounds["decoding_weights"], strict=True):
        messages = assignment.T @ block_gradients(problem, *regression, theta)
        for worker in np.flatnonzero(used):
            if feedback == "ef21":
                held[worker] += per_tensor(compressor, messages[worker] - held[worker])
                received = held[worker]
            else:
                received = per_tensor(compressor, messages[worker] + held[worker])
                held[worker] += (messages[worker] - received) * (feedback == "memory")
            theta = theta - RATE * weights[worker] * received
    np.testing.assert_allclose(final(run), theta, rtol=0, atol=1e-9)


@pytest.mark.parametrize("mode", ["server", "collective"])
def test_local_steps_average_the_blocks_changes(train, make_job, regression, mode):
    changes = {"mode": mode, "workers": 8, "data.group": "owner", "optimizer.learning_rate": 0.01}
    changes |= {"optimizer.local_steps": 3, "optimizer.server_learning_rate": 0.8}
    run, (problem, _) = train(changes), open_problem(make_job(changes))
    (x, y), theta = regression, np.zeros(31)
    for _ in range(20):
        change = 0
        for rows in problem.block_rows:
            local = theta.copy()
            for _ in range(3):
                local -= 0.01 * gradient(x[rows], y[rows], local)
            change += len(rows) / len(y) * (local - theta)
        theta += 0.8 * change
    np.testing.assert_allclose(final(run), theta, rtol=0, atol=1e-9)


@pytest.mark.parametrize("mode", ["server", "collective"])
@pytest.mark.parametrize(
    "optimizer",
    [
        {"momentum": 0.8, "weight_decay": 0.1},
        {"weight_decay": 0.1, "schedule": "cosine"},
        {"kind": "adamw", "weight_decay": 0.1, "schedule": "step", "decay_rounds": 7},
    ],
    ids=["momentum", "cosine", "adamw"],
)
def test_optimizers_and_schedules_follow_pytorch(train, regression, mode, optimizer):
    torch = pytest.importorskip("torch")
    theta = torch.zeros(31, dtype=torch.float64)
    if optimizer.get("kind") == "adamw":
        peer = torch.optim.AdamW([theta], RATE, weight_decay=0.1)
    else:
        peer = torch.optim.SGD([theta], RATE, optimizer.get("momentum", 0), weight_decay=0.1)
    if optimizer.get("schedule") == "cosine":
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(peer, 20)
    else:
        schedule = torch.optim.lr_scheduler.StepLR(peer, optimizer.get("decay_rounds", 20))
    for _ in range(20):
        theta.grad = torch.from_numpy(gradient(*regression, theta.numpy()))
        peer.step()
        schedule.step()
    run = train({"mode": mode, "optimizer": optimizer})
    np.testing.assert_allclose(final(run), theta.numpy(), rtol=0, atol=1e-9)


def test_momentum_on_the_workers_is_momentum_when_all_is_sent(train, assert_same_model):
    momentum = {"optimizer.momentum": 0.7}
    everything = {"compression.kind": "topk", "compression.ratio": 1.0}
    assert_same_model(train(momentum, everything), train(momentum), 1e-9)


@pytest.mark.parametrize(
    "compression",
    [
        {"kind": "maxpool", "stride": 2},
        {"kind": "randk", "ratio": 0.3, "warmup_rounds": 3},
        {"kind": "topk", "ratio": 0.2, "feedback": "ef21", "warmup_rounds": 3},
    ],
    ids=lambda table: table["kind"],
)
def test_collective_mode_equals_a_server_that_waits(train, assert_same_model, compression):
    changes = {"compression": compression, "optimizer.momentum": 0.3}
    assert_same_model(train(changes, {"mode": "collective"}), train(changes), 1e-9)


def test_the_compressed_downlink_is_small_and_reaches_the_optimum(train, regression):
    changes = {"rounds": 1500, "eval_every": 500, "compression.kind": "topk"}
    changes |= {"compression.ratio": 0.1, "compression.feedback": "ef21"}
    changes |= {"optimizer.learning_rate": 0.01, "workers": 4}
    run = train(changes, {"compression.downlink": "compressed"})
    x, y = regression
    optimum = np.linalg.lstsq(np.c_[x, np.ones(len(x))], y)[0]
    np.testing.assert_allclose(final(run), optimum, atol=1e-4)
    assert run.rounds["bytes_down"].max() <= 1.5 * run.rounds["bytes_up"].max()
    assert run.rounds["bytes_down"].sum() < train(changes).rounds["bytes_down"].sum()


def test_the_recorded_loss_is_the_final_models(train, regression):
    run, (x, y) = train(GRAPH, {"model.l2": 0.3, "rounds": 25}), regression
    weight = run.model["weight"][0]
    loss = np.mean((x @ weight + run.model["bias"] - y) ** 2) + 0.15 * weight @ weight
    assert run.evaluations["round"].tolist() == [0, 10, 20, 25]
    assert run.evaluations["train_loss"][-1] == pytest.approx(loss)
    assert run.evaluations["elapsed"][-1] == pytest.approx(run.rounds["seconds"].sum())


@pytest.mark.parametrize("mode", ["server", "collective", "gossip"])
@pytest.mark.parametrize("eval_every", [10, 1000])
def test_divergence_stops_the_run_and_keeps_its_record(train, tmp_path, mode, eval_every):
    changes = {"mode": mode, "rounds": 1000, "eval_every": eval_every}
    with pytest.raises(mpigc.TrainingError, match=r"diverged in round \d+.*learning_rate"):
        train(changes, {"optimizer.learning_rate": 50}, output="wild.h5")
    run = mpigc.Run(tmp_path / "wild.h5")
    assert run.status == "failed"
    assert run.rounds.rows > 0
