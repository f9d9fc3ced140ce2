"""The public operators against plain loops and closed forms."""

import itertools
import math
import os
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mpigc import InputError
from mpigc.compression import ErrorFeedback, MaxPool, RandK, RandPool, TopK, codec_for
from mpigc.layout import Layout
from mpigc.randomness import subkeys

SHAPES = [(), (0,), (3, 0), (1,), (7,), (1, 1), (2, 3), (1, 90), (90, 1), (300, 3), (23, 37)]
SHAPES += [(6, 5, 3, 3), (5000,), (700, 18), (11, 8300)]
OPERATORS = [MaxPool(3), RandPool(3, seed=0), TopK(0.1), RandK(0.1, seed=0)]


def windows(shape, stride):
    """Yield each window's flat indices in row-major order."""
    size = math.prod(shape)
    if len(shape) < 2:
        for start in range(0, size, stride**2):
            yield list(range(start, min(start + stride**2, size)))
        return
    rows, columns = shape[0], math.prod(shape[1:])
    for top, left in itertools.product(range(0, rows, stride), range(0, columns, stride)):
        down, across = range(top, rows)[:stride], range(left, columns)[:stride]
        yield [row * columns + column for row in down for column in across]


def only(array, indices):
    kept = np.zeros_like(array)
    kept.flat[indices] = array.flat[indices]
    return kept


def plain_maxpool(array, stride):
    sizes = np.abs(array).ravel().tolist()
    return only(array, [max(w, key=sizes.__getitem__) for w in windows(array.shape, stride)])


def plain_topk(array, ratio):
    count = math.ceil(Fraction(str(ratio)) * array.size)
    return only(array, np.argsort(-np.abs(array), axis=None, kind="stable")[:count])


def draw(shape, dtype=np.float32, style="gaussian", seed=0):
    rng = np.random.default_rng(seed)
    array = rng.standard_normal(shape)
    ramp = np.arange(1, np.size(array) + 1).reshape(shape)
    styles = {
        "gaussian": array,
        "ties": np.round(array),
        "equal": np.sign(array),
        "zero": array * 0,
        "sparse": array * (rng.random(shape) < 0.005),
        "rising": ramp,
        "falling": 1 / ramp,
        "all-scales": array * 10.0 ** rng.integers(-44, 37, shape),
    }
    return np.array(styles[style], dtype)


STYLES = ["gaussian", "ties", "equal", "zero", "sparse", "rising", "falling", "all-scales"]
arrays = st.builds(
    draw,
    st.lists(st.integers(1, 40), max_size=3).map(tuple),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from(STYLES),
    st.integers(0, 999),
)


def assert_selects(operator, array, expected):
    """Without feedback, and with it, which takes other paths through the kernels."""
    feedback, original = ErrorFeedback(operator), array.copy()
    assert_array_equal(operator.compress(array).to_dense(), expected, strict=True)
    assert_array_equal(feedback.compress(array).to_dense(), expected, strict=True)
    assert_array_equal(feedback.residual, array - expected)
    assert_array_equal(array, original)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("stride", [1, 5, 16, 17, 256])
def test_maxpool_equals_a_plain_loop(shape, stride, dtype):
    array = draw(shape, dtype, "gaussian" if dtype == np.float64 else "ties")
    assert_selects(MaxPool(stride), array, plain_maxpool(array, stride))


@given(arrays, st.integers(1, 20))
def test_maxpool_on_any_array(array, stride):
    assert_selects(MaxPool(stride), array, plain_maxpool(array, stride))


def test_maxpool_reaches_the_last_position_of_the_largest_window():
    for shape in [(256, 512), (2 * 256**2,)]:
        array = draw(shape, style="rising")
        assert_selects(MaxPool(256), array, plain_maxpool(array, 256))


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("ratio", [0.00001, 0.01, 0.07, 0.6, 1])
def test_topk_equals_a_stable_sort(style, ratio, dtype):
    for shape in [(), (0, 4), (100,), (301, 199)]:
        array = draw(shape, dtype, style)
        assert_selects(TopK(ratio), array, plain_topk(array, ratio))


@given(arrays, st.integers(1, 1000))
def test_topk_on_any_array(array, thousandths):
    assert_selects(TopK(thousandths / 1000), array, plain_topk(array, thousandths / 1000))


def test_a_processor_without_wide_vectors_selects_alike():
    tests = [f"{__file__}::test_{kind}_on_any_array" for kind in ("maxpool", "topk")]
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    subprocess.run([sys.executable, "-m", "pytest", "-q", *tests], env=environment, check=True)


def test_topk_is_exact_when_its_sample_misleads():
    """The entries that the sample sees are made the only large ones."""
    size = 64000
    samples = int(size ** (2 / 3) / 3)
    spacing = size // samples
    jitter = (subkeys(0, np.arange(samples)) >> 32).astype(np.int64) * spacing >> 32
    array = draw((size,))
    array[np.arange(samples) * spacing + jitter] += 100
    assert_selects(TopK(0.05), array, plain_topk(array, 0.05))


def test_whole_model_selection_ignores_the_tensors_borders():
    layout = Layout({"large": (30, 10), "small": (100,)}, np.float32)
    vector = draw((400,)) * np.repeat(np.float32([100, 1]), [300, 100])
    apart = np.concatenate([plain_topk(vector[:300], 0.1), plain_topk(vector[300:], 0.1)])
    for scope, expected in [("tensor", apart), ("model", plain_topk(vector, 0.1))]:
        codec = codec_for(TopK(0.1, scope=scope), layout)
        indices, values = codec.unpack(codec.compress(vector, 0, None))
        assert_array_equal(indices, np.flatnonzero(expected))
        assert_array_equal(values, expected[indices])


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_random_operators_keep_their_share_unchanged(shape):
    array = draw(shape, style="rising")
    pooled, drawn = (kind.compress(array).to_dense() for kind in (RandPool(4), RandK(0.3)))
    assert all(np.count_nonzero(pooled.flat[window]) == 1 for window in windows(shape, 4))
    assert np.count_nonzero(drawn) == math.ceil(Fraction("0.3") * array.size)
    for sent in (pooled, drawn):
        assert_array_equal(sent, only(array, np.flatnonzero(sent)))


def test_random_operators_draw_uniformly_and_anew():
    ones, calls = np.ones((5, 7)), 3000
    pooled = np.empty_like(ones)
    for window in windows(ones.shape, 3):
        pooled.flat[window] = 1 / len(window)
    for operator, chance in [(RandPool(3, seed=1), pooled), (RandK(0.4, seed=1), 0.4)]:
        share = sum(operator.compress(ones).to_dense() for _ in range(calls)) / calls
        assert (abs(share - chance) <= 4.5 * np.sqrt(chance * (1 - chance) / calls)).all()


def test_a_seed_repeats_the_draws():
    first, second, other = (RandK(0.1, seed=s).compress(np.ones(500)).to_dense() for s in (1, 1, 2))
    assert (first == second).all() and (first != other).any()


@given(arrays)
def test_contraction_bounds(array):
    energy = np.sum(array.astype(float) ** 2)
    for operator, kept in [(MaxPool(4), 1 / 16), (TopK(0.03), 0.03)]:
        error = array.astype(float) - operator.compress(array).to_dense()
        assert np.sum(error**2) <= (1 - kept) * energy * (1 + 1e-12)


@pytest.mark.parametrize("operator", [RandPool(4, seed=0), RandK(1 / 16, seed=0)], ids=repr)
def test_random_operators_contract_on_average(operator):
    array = draw((32, 32))
    errors = [np.sum((array - operator.compress(array).to_dense()) ** 2) for _ in range(400)]
    assert_allclose(np.mean(errors) / np.sum(array**2), 1 - 1 / 16, atol=0.003)


@pytest.mark.parametrize("operator", [*OPERATORS, TopK(0.1, precision=16)], ids=repr)
def test_nothing_is_lost(operator, dtype):
    feedback, residual = ErrorFeedback(operator), 0
    for step in range(6):
        array = draw((31, 45), dtype, seed=step)
        sent = feedback.compress(array).to_dense()
        assert_array_equal(array + residual, sent + feedback.residual)
        residual = feedback.residual.copy()


@pytest.mark.parametrize("operator", OPERATORS, ids=repr)
def test_a_nonfinite_array_never_enters_the_residual(operator):
    feedback, array = ErrorFeedback(operator), draw((20, 20))
    assert feedback.compress(array).finite
    before = feedback.residual.copy()
    array[19, 19] = np.inf
    payload = feedback.compress(array)
    assert not payload.finite and np.isnan(payload.to_dense()).any()
    assert_array_equal(feedback.residual, before)


@pytest.mark.parametrize("operator", [*OPERATORS, MaxPool(3, precision=16)], ids=repr)
def test_finite_arrays_never_overflow(operator, dtype):
    feedback = ErrorFeedback(operator)
    for _ in range(3):
        sent = feedback.compress(np.full((9, 9), -np.finfo(dtype).max, dtype)).to_dense()
        assert np.isfinite(sent).all() and sent.min() < -3e38
        assert np.isfinite(feedback.residual).all()


def test_sixteen_bits_round_to_the_nearest_even_at_any_scale():
    array = np.float32([1 + 2**-8, 1 + 3 * 2**-8, -(1 + 2**-8 + 2**-20), 2.0**100, -(2.0**-100)])
    expected = [1, 1 + 2**-6, -(1 + 2**-7), 2.0**100, -(2.0**-100)]
    assert_array_equal(TopK(1, precision=16).compress(array).to_dense(), expected)


@pytest.mark.parametrize(
    ("operator", "nbytes"),
    [
        (MaxPool(10), 103**2 * 5),
        (MaxPool(10, precision=16), 103**2 * 3),
        (MaxPool(16), 64**2 * 5),
        (MaxPool(17), 61**2 * 6),
        (RandPool(10), 103**2 * 4 + 8),
        (RandK(0.01), 10486 * 4 + 8),
        (TopK(0.01), 10486 * 4 + (10486 * 7 + 2**20 // 64) // 8),
    ],
    ids=repr,
)
def test_bytes_on_a_million_entries(operator, nbytes):
    assert 0 <= operator.compress(np.ones((1024, 1024), np.float32)).nbytes - nbytes <= 24


def test_maxpool_10_is_70_times_smaller_than_dense():
    array = draw((1024, 1024))
    assert array.nbytes / MaxPool(10).compress(array).nbytes >= 70


def test_views_lists_and_other_dtypes_compress_as_their_values():
    array = draw((12, 18), style="ties")
    frozen = array.copy()
    frozen.flags.writeable = False
    forms = [np.asfortranarray(array), np.repeat(array, 2, axis=1)[:, ::2], array.tolist(), frozen]
    for form in forms + [array.astype(dtype) for dtype in (np.int8, np.float16, ">f4")]:
        assert_array_equal(MaxPool(3).compress(form).to_dense(), plain_maxpool(array, 3))
        assert_array_equal(
            ErrorFeedback(TopK(0.1)).compress(form).to_dense(), plain_topk(array, 0.1)
        )


def test_a_residual_can_be_saved_set_and_reset():
    feedback, saved = ErrorFeedback(MaxPool(2)), np.array([0.0, 5.0, 0.0, 1.0])
    feedback.residual = saved
    assert feedback.compress([3.0, 0, 0, 0]).to_dense().tolist() == [0, 5, 0, 0]
    assert feedback.residual.tolist() == [3, 0, 0, 1] and saved[1] == 5
    feedback.residual = None
    assert feedback.compress([[2.0]]).to_dense().tolist() == [[2]]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: MaxPool(0), "from 1 to 256"),
        (lambda: RandPool(2.5), "an integer"),
        (lambda: TopK(5), "up to 1"),
        (lambda: RandK(float("nan")), "above 0"),
        (lambda: TopK(0.1, scope="layer"), "'tensor' or 'model'"),
        (lambda: TopK(0.1, precision=8), "use 16"),
        (lambda: TopK(0.1).compress([1j]), "real numbers"),
        (lambda: list(map(ErrorFeedback(TopK(1)).compress, [[1], [1, 2]])), "for each tensor"),
    ],
)
def test_bad_input_names_the_mend(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
