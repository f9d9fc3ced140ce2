"""PyTorch models in whole jobs."""

from pathlib import Path

import numpy as np
import pytest

import mpigc
from mpigc import plugins
from mpigc.compression import build_codec
from mpigc.job import load_job
from mpigc.job.sweep import points
from mpigc.layout import Layout

torch = pytest.importorskip("torch")

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/own_model.toml"


def run(folder, name, changes):
    return mpigc.run(load_job(EXAMPLE, changes), folder / f"{name}.h5", ranks=1, progress=False)


def test_the_example_learns_and_its_weights_load_back(tmp_path):
    finished = run(tmp_path, "example", {})
    assert finished.evaluations["test_accuracy"][-1] > 0.9
    network = plugins.call(f"{ROOT}/examples/own_model.py:network", (2,), 3, width=64)
    network.load_state_dict(finished.state_dict())
    data = plugins.call(f"{ROOT}/examples/own_model.py:spirals", jitter=0)
    features, labels = torch.utils.data.default_collate([data[row] for row in range(0, 1500, 7)])
    assert (network.eval()(features).argmax(dim=1) == labels).float().mean() > 0.9


def test_stragglers_change_nothing_under_an_exact_code_with_dropout_and_batchnorm(tmp_path):
    exact = {"rounds": 6, "compression.kind": "none", "model.dtype": "float64"}
    exact |= {"code.kind": "cyclic", "optimizer.local_steps": 2}
    late = {"stragglers": {"kind": "bernoulli", "probability": 0.3, "delay": 1.0}}
    calm, straggling = run(tmp_path, "calm", exact), run(tmp_path, "late", exact | late)
    assert not np.array_equal(calm.rounds["responded"], straggling.rounds["responded"])
    for name, array in calm.model.items():
        assert straggling.model[name] == pytest.approx(array, abs=1e-9)


@pytest.mark.parametrize(
    "changes, mend",
    [
        ({"optimizer.batch_size": 1}, "optimizer.batch_size to 2"),
        ({"data.options": {"points": 9}}, "fewer workers"),
    ],
)
def test_batchnorm_on_one_row_is_refused_before_training(tmp_path, changes, mend):
    with pytest.raises(mpigc.InputError, match=mend):
        run(tmp_path, "refused", changes | {"code": {"kind": "none"}})


@pytest.mark.parametrize("mode", ["server", "collective", "gossip"])
def test_the_device_path_trains_as_the_host_does(tmp_path, monkeypatch, mode):
    monkeypatch.setattr("mpigc.models.torch_build.local_gpu", lambda rank: torch.device("cpu"))
    changes = {"rounds": 4, "mode": mode, "code": {"kind": "none"}, "model.dtype": "float64"}
    changes |= {"compression.kind": "randpool", "optimizer.local_steps": 2}
    host = run(tmp_path, "host", changes)
    device = run(tmp_path, "device", changes | {"model.device": "cuda"})
    assert host.evaluations["train_loss"][-1] < host.evaluations["train_loss"][0]
    for name, array in host.model.items():
        assert device.model[name] == pytest.approx(array, abs=1e-9)


@pytest.mark.parametrize(
    "data, network, arguments",
    [
        ("mnist", "CNN", [(1, 28, 28), 10]),
        ("cifar10", "ResNet20", [(3, 32, 32), 10]),
        ("udpos", "BiLSTM", [(159,), 17, 8867]),
    ],
)
def test_the_papers_sweeps_compare_at_equal_entry_counts(data, network, arguments):
    module = plugins.call(f"mpigc.models.networks:{network}", *arguments)
    layout = Layout({name: tuple(p.shape) for name, p in module.named_parameters()}, np.float32)
    jobs = dict(points(load_job(ROOT / f"jobs/pooling-{data}.toml")))
    for stride in (5, 10):
        pooled, matched = (
            build_codec(jobs[f"{name}-{stride}-memory"].compression, layout).entries
            for name in ("maxpool", "topk-like")
        )
        assert matched == pytest.approx(pooled, rel=1e-3)
