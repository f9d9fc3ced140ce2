"""Users' own compressors, and the `[compression]` table."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpigc
from mpigc import InputError, plugins
from mpigc.compression import Compressor, ErrorFeedback, MaxPool, RandK, RandPool, TopK
from mpigc.job import load_job

JOB = {
    "workers": 4,
    "rounds": 80,
    "clock": "virtual",
    "data": {"source": "digits"},
    "model": {"kind": "softmax"},
    "optimizer": {"learning_rate": 0.5},
}


class Delegate:
    """A user's compressor that is made of a built-in one."""

    def __init__(self, inner):
        self.nbytes, self.encode, self.decode = inner.nbytes, inner.encode, inner.decode


def test_the_example_sends_scaled_signs(sign_reference):
    feedback = ErrorFeedback(plugins.call(sign_reference, damping=0.5))
    array = np.array([[1.0, -2.0], [-3.0, 6.0]])
    assert_array_equal(feedback.compress(array).to_dense(), [[1.5, -1.5], [-1.5, 1.5]])
    assert_array_equal(feedback.residual, [[-0.5, -0.5], [-1.5, 4.5]])


def test_the_example_trains_as_well_as_dense_with_far_fewer_bytes(sign_reference, tmp_path):
    dense, signs = (
        mpigc.run(JOB | {"compression": {"kind": kind}}, tmp_path / name, ranks=1, progress=False)
        for kind, name in [("none", "dense.h5"), (sign_reference, "signs.h5")]
    )
    losses = signs.evaluations["train_loss"][-1], dense.evaluations["train_loss"][-1]
    assert_allclose(*losses, rtol=0.25)
    assert signs.rounds["bytes_up"].sum() * 20 < dense.rounds["bytes_up"].sum()


@pytest.mark.parametrize("operator", [MaxPool(3), RandPool(3), TopK(0.1), RandK(0.1)], ids=repr)
def test_built_in_kinds_follow_the_same_protocol(operator):
    assert isinstance(operator, Compressor)
    array = np.random.default_rng(0).standard_normal((12, 15))
    feedback = ErrorFeedback(Delegate(operator))
    sent = feedback.compress(array).to_dense()
    assert np.count_nonzero(sent) == np.count_nonzero(operator.compress(array).to_dense())
    assert_array_equal(sent + feedback.residual, array)


@pytest.mark.parametrize(
    ("method", "broken", "message"),
    [
        ("encode", lambda tensor, key: b"short", "gave 5 bytes"),
        ("decode", lambda encoded, shape, dtype: np.zeros(3), r"gave the shape \(3,\)"),
        ("decode", lambda encoded, shape, dtype: np.full(shape, np.nan), "4 not finite"),
        ("decode", None, "needs the methods"),
    ],
)
def test_a_broken_compressor_is_named(method, broken, message):
    compressor = Delegate(TopK(0.5))
    setattr(compressor, method, broken)
    with pytest.raises(InputError, match=f"Delegate.*{message}"):
        ErrorFeedback(compressor).compress(np.ones((2, 2)))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"kind": "maxpol"}, "maxpool"),
        ({"stride": 5}, "kind is set too"),
        ({"kind": "topk", "stride": 5}, "set its ratio"),
        ({"kind": "maxpool", "ratio": 0.1}, "set its stride"),
        ({"kind": "maxpool", "stride": 257}, "256"),
        ({"kind": "maxpool", "scope": "model"}, "no meaning"),
        ({"kind": "topk", "options": {"k": 3}}, "takes none"),
        ({"kind": "own.py:Own", "precision": 16}, "built-in kinds"),
    ],
)
def test_keys_that_would_be_ignored_are_refused(table, message):
    with pytest.raises(InputError, match=message):
        load_job(JOB | {"compression": table})
