"""PyTorch models through whole runs."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

NETWORK = """
from torch import nn

def build(input_shape, outputs):
    return nn.Sequential(
        nn.Linear(input_shape[0], 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.3),
        nn.Linear(8, outputs),
    )
"""
LATE = {"stragglers": {"kind": "bernoulli", "probability": 0.4, "delay": 1.0}}


@pytest.fixture
def network(tmp_path):
    (tmp_path / "network.py").write_text(NETWORK)
    model = {"kind": f"{tmp_path}/network.py:build", "loss": "mse", "dtype": "float64"}
    return {"model": model, "data.group": "owner", "workers": 8, "rounds": 6}


@pytest.mark.parametrize(
    "other",
    [{"code.kind": "graph", "workers": 12} | LATE, {"mode": "collective"}],
    ids=["coded", "collective"],
)
@pytest.mark.parametrize("local_steps", [1, 2])
def test_dropout_and_batch_norm_decode_exactly(
    train, network, assert_same_model, other, local_steps
):
    steps = {"optimizer.local_steps": local_steps}
    run = train(network, steps, other)
    assert_same_model(run, train(network, steps), 1e-9)
    assert np.abs(run.model["1.running_mean"]).max() > 0.01


def test_statistics_stay_a_mean_when_blocks_are_lost(train, network):
    frozen = {"optimizer.learning_rate": 0, "rounds": 60}
    whole = train(network, frozen).model["1.running_var"]
    partial = train(network, frozen, LATE, {"server.timeout": 0.5}).model["1.running_var"]
    np.testing.assert_allclose(partial, whole, rtol=0.15)


@pytest.mark.parametrize(
    "changes",
    [
        {"code.kind": "graph", "workers": 12, "compression.kind": "maxpool"} | LATE,
        {"compression.kind": "topk", "optimizer": {"local_steps": 2, "kind": "adamw"}},
        {"mode": "collective"},
        {"mode": "collective", "compression.kind": "randpool", "optimizer.momentum": 0.5},
        {"mode": "gossip"},
    ],
    ids=["coded", "local-adamw", "all-reduce", "all-gather", "gossip"],
)
def test_the_device_path_equals_the_host_path(
    train, network, assert_same_model, monkeypatch, changes
):
    on_host = train(network, changes)
    monkeypatch.setattr("mpigc.models.torch_build.local_gpu", lambda rank: torch.device("cpu"))
    assert_same_model(train(network, changes, {"model.device": "cuda"}), on_host, 1e-9)


@pytest.mark.parametrize("kind", ["maxpool", "topk"])
def test_separate_tensors_train_as_the_flat_vector(train, network, assert_same_model, kind):
    """Collective mode compresses autograd's tensors, and a server's workers a copy of them."""
    changes = {"compression": {"kind": kind, "warmup_rounds": 2}, "model.l2": 0.1}
    collective = train(network, changes, {"mode": "collective"})
    assert_same_model(collective, train(network, changes), 1e-9)
