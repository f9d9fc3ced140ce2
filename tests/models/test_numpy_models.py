import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy.special import log_softmax

from mpigc.data import ArraySamples, Description
from mpigc.errors import InputError
from mpigc.job.model import ModelTable
from mpigc.models import Batches, build_model, predict, requirements
from mpigc.models.protocol import chunks

OUTPUTS = {"least-squares": 2, "logistic": 2, "softmax": 4, "mlp": 3, "mlp-mse": 2}
every_kind = pytest.mark.parametrize("kind", OUTPUTS)
either_storage = pytest.mark.parametrize("sparse", [False, True], ids=["dense", "csr"])


def make(kind, rows=40, width=6, sparse=False, **keys):
    rng = np.random.default_rng(0)
    named = {"kind": "mlp", "loss": "mse"} if kind == "mlp-mse" else {"kind": kind}
    if named["kind"] == "mlp":
        named["hidden"] = [7, 5]
    table = ModelTable(**named, dtype="float64", **keys)
    model = build_model(table, Description((width,), OUTPUTS[kind]), seed=0)
    features = rng.normal(size=(rows, width)) * (rng.random((rows, width)) < 0.6)
    targets = rng.integers(OUTPUTS[kind], size=rows)
    if not table.classifies:
        targets = rng.normal(size=(rows, OUTPUTS[kind]))
    samples = ArraySamples(scipy.sparse.csr_array(features) if sparse else features, targets)
    return table, model, samples, rng.normal(size=model.size) / np.sqrt(width)


def gradients(model, states, samples, *batches):
    offsets = np.cumsum([0, *map(len, batches)])
    out = np.full((len(batches), model.size), np.nan, model.dtype)
    keys = np.zeros(len(batches), np.uint64)
    model.gradients(states, samples, Batches(np.concatenate(batches), offsets, keys), out)
    return out


def plain_scores(kind, arrays, features):
    *hidden, weight, bias = arrays.values()
    for inner_weight, inner_bias in zip(hidden[::2], hidden[1::2], strict=True):
        features = np.maximum(features @ inner_weight.T + inner_bias, 0)
    scores = features @ weight.T + bias
    return np.c_[np.zeros(len(scores)), scores] if kind == "logistic" else scores


def plain_loss(kind, arrays, features, targets, l2=0.0):
    scores = plain_scores(kind, arrays, features)
    penalty = l2 / 2 * sum((array**2).sum() for name, array in arrays.items() if "weight" in name)
    if targets.ndim == 2:
        return np.mean((scores - targets) ** 2) + penalty
    return penalty - log_softmax(scores, axis=1)[np.arange(len(targets)), targets].mean()


@every_kind
@either_storage
@pytest.mark.parametrize("rows, width", [(9, 6), (3000, 60)], ids=["kernel", "blas"])
def test_gradient_matches_finite_differences(kind, sparse, rows, width):
    _, model, samples, state = make(kind, rows, width, sparse, l2=0.3, chunk_size=700)
    batch = np.random.default_rng(1).integers(rows, size=rows)
    (gradient,) = gradients(model, state, samples, batch)
    for direction in np.random.default_rng(2).normal(size=(4, model.size)) * 1e-7:
        above, below = (
            plain_loss(kind, model.export(point), *samples.batch(batch), l2=0.3)
            for point in (state + direction, state - direction)
        )
        assert gradient @ direction == pytest.approx((above - below) / 2, rel=1e-5)


@every_kind
@either_storage
def test_a_row_does_not_depend_on_the_other_batches(kind, sparse):
    _, model, samples, state = make(kind, 900, 50, sparse)
    batches = [np.array([5]), np.arange(3, 900), np.array([7, 2, 2]), np.arange(10, 20)]
    states = state * np.arange(1.0, 5.0)[:, None]
    untouched = states.copy()
    own = gradients(model, states, samples, *batches)
    shared = gradients(model, states[0], samples, *batches)
    for index, batch in enumerate(batches):
        assert np.array_equal(own[index], gradients(model, states[index], samples, batch)[0])
        assert np.array_equal(shared[index], gradients(model, states[0], samples, batch)[0])
    assert np.array_equal(states, untouched)


@every_kind
@either_storage
def test_evaluation_and_prediction_match_the_plain_formulas(kind, sparse):
    table, model, samples, state = make(kind, sparse=sparse, l2=0.5, chunk_size=16)
    states = np.stack([state, -state, 300 * state])  # the last would overflow a naive softmax
    results = model.evaluate(states, samples)
    for one, (loss, correct, count), penalty in zip(
        states, results, model.penalty(states), strict=True
    ):
        arrays = model.export(one)
        scores = plain_scores(kind, arrays, samples.features)
        expected = plain_loss(kind, arrays, samples.features, samples.targets, l2=0.5)
        assert (loss / 40 + penalty, count) == pytest.approx((expected, 40))
        assert model.evaluate(one, samples)[0] == pytest.approx(loss)
        assert predict(table, arrays, samples.features) == pytest.approx(scores)
        if table.classifies:
            assert correct == (scores.argmax(axis=1) == samples.targets).sum()
        else:
            assert np.isnan(correct)


def test_defaults_of_linear_models_and_the_mlp():
    images = Description((1, 28, 28), 10)
    linear = build_model(ModelTable(kind="softmax"), images, seed=0)
    assert linear.parameters.shapes == {"weight": (10, 784), "bias": (10,)}
    assert linear.dtype == np.float64 and not linear.initial_state().any()
    first, again, other = (build_model(ModelTable(kind="mlp"), images, seed) for seed in (1, 1, 2))
    assert (first.size, first.dtype) == (785 * 128 + 129 * 10, np.float32)
    assert np.array_equal(first.initial_state(), again.initial_state())
    assert not np.array_equal(first.initial_state(), other.initial_state())


@given(st.lists(st.integers(0, 6), max_size=12), st.integers(1, 5))
def test_chunks_cover_the_rows_in_order(rows, longest):
    pieces = [np.arange(7)[piece] for piece in chunks(np.array(rows, int), longest)]
    assert [row for piece in pieces for row in piece] == rows
    assert all(0 < len(piece) <= longest for piece in pieces)


def test_consecutive_rows_are_sliced():
    assert list(chunks(np.arange(4, 10), 3)) == [slice(4, 7), slice(7, 10)]


SENTENCES = Description((9,), 3, vocabulary=["", "?", "a"])


@pytest.mark.parametrize(
    "keys, description, message",
    [
        ({"kind": "logistic"}, Description((4,), 3), "needs 2 classes, and the data has 3"),
        ({"kind": "softmax"}, SENTENCES, "cannot read sentences"),
        ({"kind": "mlp", "hidden": [10**6] * 2}, Description((4,), 3), "the limit is"),
    ],
)
def test_a_model_that_does_not_fit_the_data_is_refused(keys, description, message):
    with pytest.raises(InputError, match=message):
        build_model(ModelTable(**keys), description, seed=0)


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"kind": "softmax", "hidden": [3]}, "only to kind"),
        ({"kind": "softmax", "loss": "mse"}, "always cross-entropy"),
        ({"kind": "mlp", "device": "cuda"}, "NumPy model"),
        ({"kind": "cnn", "task": "regression"}, "loss of your own"),
        ({"kind": "resnet"}, "Did you mean 'resnet20'"),
    ],
)
def test_keys_that_would_have_no_effect_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        ModelTable(**keys)


def test_without_pytorch_the_message_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr("mpigc.models.build.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install 'mpigc\[torch\]'"):
        requirements(ModelTable(kind="cnn"))
