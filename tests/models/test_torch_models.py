import copy
import random
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from mpigc import plugins
from mpigc.data import ArraySamples, Description
from mpigc.errors import InputError
from mpigc.job.model import ModelTable
from mpigc.models import Batches, build_model

torch = pytest.importorskip("torch")
cross_entropy = torch.nn.functional.cross_entropy

USER = f"{Path(__file__).with_name('awkward_modules.py')}:"
ROWS = Description((4,), 3)
SENTENCES = Description((7,), 3, vocabulary=list("_?abcdefgh"))


def build(kind, description=ROWS, **keys):
    return build_model(ModelTable(kind=kind, dtype="float64", **keys), description, seed=0)


def random_samples(description=ROWS, count=12):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(count, *description.input_shape))
    return ArraySamples(features, rng.integers(description.outputs, size=count))


def sentences():
    rng = np.random.default_rng(0)
    real = np.arange(7) < np.array([5, 1, 3, 2, 5])[:, None]
    tokens, tags = rng.integers(1, 10, real.shape), rng.integers(3, size=real.shape)
    return ArraySamples(tokens * real, np.where(real, tags, -100))


def gradients(model, states, samples, *batches, keys=None, out=None):
    out = np.full((len(batches), model.size), np.nan) if out is None else out
    offsets = np.cumsum([0, *map(len, batches)])
    keys = np.array(keys or [0] * len(batches), np.uint64)
    model.gradients(states, samples, Batches(np.concatenate(batches), offsets, keys), out)
    return out


def load(module, arrays):
    module.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    return module


def test_an_awkward_module_gets_the_gradients_and_statistics_of_plain_pytorch():
    model, samples = build(USER + "Awkward", l2=0.1), random_samples()
    state, features = model.initial_state() * 1.5, samples.features.copy()
    plain = load(plugins.load(USER + "Awkward")((4,), 3).double(), model.export(state))
    trainable = {name: p for name, p in plain.named_parameters() if p.requires_grad}
    penalty = 0.05 * sum(p.square().sum() for p in trainable.values() if p.ndim > 1)
    loss = cross_entropy(plain(torch.tensor(features[4:])), torch.tensor(samples.targets[4:]))
    expected = torch.autograd.grad(loss + penalty, trainable, materialize_grads=True)

    model.evaluate(state, samples)  # it must leave every part in its own mode
    _, row = gradients(model, state, samples, np.arange(4), np.arange(4, 12))

    assert list(model.parameters.shapes) == list(trainable)
    assert not {"frozen.weight", "second.weight"} & trainable.keys()
    for name, gradient in model.parameters.split(row).items():
        assert gradient == pytest.approx(expected[name].numpy())
    statistics = model.statistics.split(row[model.parameters.size :])
    assert statistics.keys() == {"typical", "norm.running_mean", "norm.running_var"}
    for name, values in statistics.items():
        assert values == pytest.approx(plain.get_buffer(name).numpy())
    assert model.penalty(state) == pytest.approx(penalty.item())
    assert np.array_equal(state, model.initial_state() * 1.5)
    assert np.array_equal(samples.features, features)


def test_parameters_are_the_numpy_arrays_own_memory():
    model = build(USER + "Awkward")
    state = model.initial_state()
    gradients(model, state, random_samples(), np.arange(6))
    weight = model.module.first.weight
    assert np.shares_memory(weight.detach().numpy(), state)


@pytest.mark.parametrize("kind, options", [("Awkward", {"dropout": 0.5}), ("Noisy", {})])
def test_random_draws_follow_the_key_and_leave_the_global_generators_alone(kind, options):
    def peek():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()

    before = peek()
    model, batch = build(USER + kind, options=options), np.arange(8)
    keys = [2**64 - 1, 7, 2**64 - 1]
    out = gradients(model, model.initial_state(), random_samples(), *[batch] * 3, keys=keys)
    assert np.array_equal(out[0], out[2]) and not np.allclose(out[0], out[1])
    assert peek() == before


@pytest.mark.parametrize(
    "kind, shape",
    [("cnn", (8, 8)), ("cnn", (1, 28, 28)), ("cnn", (9, 5, 3)), ("resnet20", (3, 7, 7))],
)
def test_image_networks_descend_along_their_gradient(kind, shape):
    description = Description(shape, 3)
    model = build(kind, description, options={"channels": 2})
    samples, state = random_samples(description, 6), model.initial_state()
    (row,) = gradients(model, state, samples, np.arange(6))
    row[model.parameters.size :] = 0

    def loss(point):
        module = load(copy.deepcopy(model.module), model.export(point))
        return cross_entropy(module(torch.tensor(samples.features)), torch.tensor(samples.targets))

    slope = (loss(state + 1e-8 * row) - loss(state - 1e-8 * row)).item() / 2e-8
    assert slope == pytest.approx(row @ row, rel=1e-4)


def test_resnet20_has_the_published_size():
    model = build("resnet20", Description((3, 32, 32), 10))
    assert (model.parameters.size, model.statistics.size) == (269_722, 2 * 688)
    assert model.valid_statistics(model.initial_state()[269_722:])
    assert not model.valid_statistics(-model.initial_state()[269_722:])


def test_the_bilstm_equals_pytorchs_on_unpadded_sentences():
    model, samples = build("bilstm", SENTENCES, options={"embedding": 4, "hidden": 3}), sentences()
    state = model.initial_state()
    arrays = model.export(state)
    reference = torch.nn.LSTM(4, 3, bidirectional=True).double()
    sides = {
        name: "leftward" if "reverse" in name else "rightward" for name in reference.state_dict()
    }
    load(
        reference, {n: arrays[f"{side}.{n.removesuffix('_reverse')}"] for n, side in sides.items()}
    )
    loss = correct = 0
    for tokens, tags in zip(samples.features, samples.targets, strict=True):
        hidden, _ = reference(torch.tensor(arrays["embedding.weight"][tokens[tokens > 0]]))
        scores = model.module.output(hidden)
        loss += cross_entropy(scores, torch.tensor(tags[tags >= 0]), reduction="sum").item()
        correct += (scores.argmax(dim=1).numpy() == tags[tags >= 0]).sum()
    assert model.evaluate(state, samples) == pytest.approx([loss, correct, 16])


def test_a_label_for_each_sentence_needs_a_model_that_scores_sentences():
    samples = ArraySamples(sentences().features, np.array([0, 1, 2, 0, 1]))
    model = build(USER + "bag_of_words", SENTENCES)
    (row,) = gradients(model, np.zeros(model.size), samples, np.array([1]))
    expected = np.zeros((10, 3))
    expected[samples.features[1, 0]] = [1 / 3, -2 / 3, 1 / 3]
    assert row == pytest.approx(expected.ravel())
    tagger = build("bilstm", SENTENCES)
    with pytest.raises(InputError, match="a label for each sample"):
        tagger.evaluate(tagger.initial_state(), samples)


def test_sentences_without_a_label_add_nothing():
    model, samples = build("bilstm", SENTENCES, chunk_size=2), sentences()
    samples.targets[:3] = -100
    state = model.initial_state()
    assert not gradients(model, state, samples, np.arange(2), np.arange(3)).any()
    labelled = model.evaluate(state, samples.subset(np.array([3, 4])))
    assert model.evaluate(state, samples) == pytest.approx(labelled)


def test_chunks_of_unequal_token_counts_add_up_to_the_whole_batch():
    whole, chunked = (build("bilstm", SENTENCES, chunk_size=size) for size in (5, 2))
    state = whole.initial_state()
    expected = gradients(whole, state, sentences(), np.arange(5))
    assert gradients(chunked, state, sentences(), np.arange(5)) == pytest.approx(expected)


@pytest.mark.parametrize(
    "keys, power",
    [
        ({"loss": "mse"}, 2),
        ({"loss": USER + "power_loss", "task": "regression", "options": {"power": 3}}, 3),
        ({"loss": "torch.nn:L1Loss", "task": "regression"}, 1),
    ],
)
@pytest.mark.parametrize("kind", ["linear", "flat_output"])
def test_regression_losses_on_sparse_rows(kind, keys, power):
    model = build(USER + kind, Description((4,), 1), **keys)
    features, targets = random_samples().features, np.linspace(0, 1, 12)[:, None]
    state = model.initial_state()
    errors = features @ state[:4] + state[4] - targets[:, 0]
    samples = ArraySamples(scipy.sparse.csr_array(features), targets)
    expected = [(np.abs(errors) ** power).sum(), np.nan, 12]
    assert model.evaluate(state, samples) == pytest.approx(expected, nan_ok=True)


def test_the_device_path_takes_tensors_or_host_arrays(monkeypatch):
    samples, batches = random_samples(), (np.arange(5), np.arange(5, 12))
    host = build(USER + "Awkward")
    state = host.initial_state()
    expected = gradients(host, state, samples, *batches)
    monkeypatch.setattr("mpigc.models.torch_build.local_gpu", lambda rank: torch.device("cpu"))
    model = build(USER + "Awkward", device="cuda")
    assert host.device is None and model.device is not None
    assert np.array_equal(gradients(model, state, samples, *batches), expected)
    out = torch.empty(2, model.size, dtype=torch.float64)
    assert np.array_equal(
        gradients(model, torch.tensor(state), samples, *batches, out=out), expected
    )


def test_ranks_are_dealt_over_the_gpus(monkeypatch):
    from mpigc.models.torch_build import local_gpu

    chosen = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="finds no GPU"):
        local_gpu(0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    assert [local_gpu(rank) for rank in range(3)] == chosen
    assert [device.index for device in chosen] == [0, 1, 0]


@pytest.mark.parametrize(
    "kind, description, keys, message",
    [
        ("cnn", ROWS, {}, "needs images"),
        ("bilstm", ROWS, {}, "tags sentences"),
        ("cnn", Description((8, 8), 2), {"options": {"chanels": 4}}, "Did you mean 'channels'"),
        ("cnn", Description((8, 8), 2), {"options": {"channels": 0}}, "positive integer"),
        ("bilstm", SENTENCES, {"options": {"dropout": 1}}, "rate from 0"),
        (USER + "Awkward", ROWS, {"options": {"depth": 2}}, "depth"),
        (USER + "Awkward", ROWS, {"chunk_size": 2}, "Use 3 or more"),
        (USER + "flat_output", ROWS, {"loss": "mse"}, "the outputs are"),
        (USER + "not_a_module", ROWS, {}, "returned str"),
        (USER + "ready_made", ROWS, {}, "built already"),
        (USER + "without_arguments", ROWS, {}, "input_shape, outputs"),
        (USER + "renormalised", SENTENCES, {}, "changes its parameter weight"),
        (USER + "too_few_outputs", ROWS, {}, "Size the module"),
        (USER + "linear", ROWS, {"loss": USER + "unreduced_loss", "task": "regression"}, "mean"),
        (USER + "linear", ROWS, {"loss": USER + "power_loss"}, "model.task"),
    ],
)
def test_what_cannot_train_is_refused_with_the_reason(kind, description, keys, message):
    with pytest.raises(InputError, match=message):
        build(kind, description, **keys)


@pytest.mark.parametrize("chunk_rows", [5, 12])
def test_gradients_that_share_memory_stay_apart(chunk_rows):
    model, samples = build(USER + "SumOfWeights", l2=0.1), random_samples()
    model._chunk_rows, state = chunk_rows, model.initial_state()
    weights = torch.tensor(state.reshape(2, 3, 4), requires_grad=True)
    scores = torch.tensor(samples.features) @ weights.sum(0).T
    loss = cross_entropy(scores, torch.tensor(samples.targets)) + 0.05 * weights.square().sum()
    expected = torch.autograd.grad(loss, weights)[0].flatten().numpy()
    assert gradients(model, state, samples, np.arange(12))[0] == pytest.approx(expected)
