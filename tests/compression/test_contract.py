"""What training relies on, for every kind of codec, built-in or a user's."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mpigc import InputError, jit
from mpigc.compression import Combiner, DenseCodec, Encoder, SparseCodec

STREAMS = np.arange(3)
KEYS = np.array([5, 2**64 - 1, 7], np.uint64)
FEEDBACKS = ["none", "memory", "ef21"]


def dirty_rows(codec, rows=3, fill=0xA5):
    return np.full((rows, codec.nbytes + 16), fill, np.uint8)[:, 8:-8]


def expand(codec, payloads):
    dense = np.zeros((len(payloads), codec.layout.size), codec.layout.dtype)
    for row, target in enumerate(dense):
        codec.add(target, payloads, np.array([row]), np.ones(1))
    return dense


def pack(codec, vectors, keys=KEYS):
    out = dirty_rows(codec, len(vectors))
    Encoder(codec, "none", 3).encode(STREAMS[: len(vectors)], vectors, keys, out)
    return out


def encode(encoder, vectors, streams=STREAMS, codec=None):
    out = dirty_rows(codec or encoder.codec, len(streams))
    encoder.encode(streams, vectors, KEYS[streams], out, codec)
    return out


def assert_same_state(left, right):
    assert left.keys() == right.keys()
    for name in left:
        assert_array_equal(left[name], right[name])


def test_a_payload_depends_on_its_own_vector_and_key_alone(codec, gradients):
    vectors = gradients(3)
    vectors.flags.writeable = False
    together = pack(codec, vectors)
    assert codec.nbytes % 8 == 0
    assert (together.base[:, :8] == 0xA5).all() and (together.base[:, -8:] == 0xA5).all()
    alone = dirty_rows(codec, 1, fill=0)
    Encoder(codec, "none", 1).encode(STREAMS[:1], vectors[1:2].copy(), KEYS[1:2], alone)
    assert_array_equal(alone[0], together[1])


def test_compression_shrinks_the_error(codec, gradients):
    vectors = gradients(3)
    errors = np.linalg.norm(vectors - expand(codec, pack(codec, vectors)), axis=1)
    assert (errors < np.linalg.norm(vectors, axis=1)).all()


def test_add_sums_the_listed_rows_in_order(codec, gradients):
    payloads, target = pack(codec, gradients(3)), gradients(1)[0]
    dense, expected = expand(codec, payloads), target.copy()
    for row, weight in [(2, 0.3), (0, -1.7)]:
        expected += weight * dense[row]
    codec.add(target, payloads, np.array([2, 1, 0]), np.array([0.3, 0.0, -1.7]))
    assert_array_equal(target, expected)


def test_unpack_lists_what_add_adds(codec, gradients):
    if not isinstance(codec, SparseCodec):
        pytest.skip("only sparsifiers have indices")
    payloads = pack(codec, gradients(3))
    for payload, dense in zip(payloads, expand(codec, payloads), strict=True):
        indices, values = codec.unpack(payload)
        assert_array_equal(np.sort(indices), np.flatnonzero(dense))
        assert_array_equal(values, dense[indices])
    assert_array_equal(codec.unpack(payloads)[0][-1], indices)


@pytest.mark.parametrize("feedback", FEEDBACKS)
@pytest.mark.parametrize(("momentum", "hold"), [(0.0, False), (0.5, True)])
def test_feedback_follows_its_equations(codec, gradients, feedback, momentum, hold):
    encoder = Encoder(codec, feedback, 3, momentum=momentum, masking=True, hold=hold)
    combiner = Combiner(codec, feedback, 3)
    velocity, residual, estimate = np.zeros((3, 3, codec.layout.size), codec.layout.dtype)
    weights = np.array([0.5, 0.0, 2.0])
    for used in [DenseCodec(codec.layout), codec, codec, DenseCodec(codec.layout), codec]:
        vectors = gradients(3)
        velocity = vectors + momentum * velocity
        work = {"none": velocity, "memory": velocity + residual, "ef21": velocity - estimate}
        payloads = encode(encoder, vectors, codec=used)
        encoder.commit(STREAMS)
        assert_array_equal(payloads, pack(used, work[feedback]))
        sent = expand(used, payloads)
        residual, estimate = work["memory"] - sent, estimate + sent
        if feedback == "memory" and isinstance(used, SparseCodec):
            velocity[sent != 0] *= used.entries / used.layout.size
        expected = {"velocity": velocity, "residual": residual, "estimate": estimate}
        assert_same_state(encoder.state(), {name: expected[name] for name in encoder.state_names})
        total = np.zeros_like(sent[0])
        combiner.add(total, payloads, STREAMS, weights, used)
        assert_allclose(total, weights @ (estimate if feedback == "ef21" else sent), atol=1e-5)
    assert_same_state(combiner.state(), {"estimate": estimate} if feedback == "ef21" else {})


@pytest.mark.parametrize("feedback", ["memory", "ef21"])
def test_a_reply_that_is_not_committed_leaves_no_trace(codec, gradients, feedback):
    held = Encoder(codec, feedback, 3, momentum=0.9, hold=True)
    prompt = Encoder(codec, feedback, 3, momentum=0.9)
    for used in map(np.array, ([0, 1, 2], [2], [0, 2], [1])):
        vectors = gradients(3)
        assert_array_equal(encode(held, vectors)[used], encode(prompt, vectors[used], used))
        held.commit(used)
        held.commit(used)
        assert_same_state(held.state(), prompt.state())


@pytest.mark.parametrize("feedback", FEEDBACKS)
@pytest.mark.parametrize(
    ("poison", "index", "options"),
    [
        (np.nan, -1, {"momentum": 0.5, "hold": True}),
        (-np.inf, 1050, {"momentum": 0.5}),
        (np.nan, 1050, {"hold": True}),
        (np.inf, 0, {"hold": True}),
    ],
)
def test_a_nonfinite_vector_enters_no_state(codec, gradients, feedback, poison, index, options):
    encoder = Encoder(codec, feedback, 3, **options)
    combiner = Combiner(codec, feedback, 3)
    encode(encoder, gradients(3))
    encoder.commit(STREAMS)
    before, vectors, out = encoder.state(), gradients(3), dirty_rows(codec)
    vectors[1, index] = poison
    assert not encoder.encode(STREAMS, vectors, KEYS, out)
    encoder.commit(STREAMS)
    for name, after in encoder.state().items():
        assert_array_equal(after[1], before[name][1])
        assert (after[2] != before[name][2]).any() or codec.dense
    assert codec.finite(out).tolist() == [True, False, True]
    for weight, finite in [(0.0, True), (1.0, False)]:
        total = np.zeros_like(vectors[0])
        combiner.add(total, out, STREAMS, np.array([1.0, weight, 1.0]))
        assert np.isfinite(total).all() == finite
    assert all(np.isfinite(estimate).all() for estimate in combiner.state().values())


@pytest.mark.parametrize("feedback", FEEDBACKS)
@pytest.mark.parametrize("extreme", [np.nan, np.inf, -np.inf, 3.4e38])
def test_an_expendable_state_changes_no_payload(codec, gradients, feedback, extreme):
    guarded, expendable = (Encoder(codec, feedback, 3, expendable=flag) for flag in (False, True))
    vectors, expected, out = gradients(3), dirty_rows(codec), dirty_rows(codec)
    vectors[1, 1050] = extreme
    assert guarded.encode(STREAMS, vectors, KEYS, expected) == np.isfinite(extreme)
    assert expendable.encode(STREAMS, vectors, KEYS, out) == np.isfinite(extreme)
    assert_array_equal(out, expected)


def test_a_change_is_packed_as_the_difference_would_be(codec, gradients):
    new, old = vectors = gradients(2)
    before = vectors.copy()
    assert_array_equal(
        codec.pack_change(new, old, KEYS[0]), pack(codec, (new - old)[None], KEYS[:1])
    )
    assert_array_equal(vectors, before)


def test_separate_tensors_encode_as_the_flat_vector(codec, gradients):
    torch = pytest.importorskip("torch")
    flat, separate = Encoder(codec, "memory", 3), Encoder(codec, "memory", 3)
    for unused in ("kernel", "long"):
        vector, out = gradients(1), dirty_rows(codec, 1)
        views = codec.layout.split(vector[0])
        views[unused][...] = 0
        tensors = [None if name == unused else torch.tensor(view) for name, view in views.items()]
        assert separate.encode_tensors(1, tensors, int(KEYS[1]), out[0])
        assert_array_equal(out, encode(flat, vector, STREAMS[1:2]))
    assert_same_state(separate.state(), flat.state())
    too_long = [torch.zeros(size + 1) for size in codec.layout.sizes]
    with pytest.raises(ValueError, match="expected"):
        separate.encode_tensors(0, too_long, 0, out[0])


def test_a_copied_encoder_has_its_own_state(codec, gradients):
    original = Encoder(codec, "memory", 3)
    encode(copy.deepcopy(original), gradients(3))
    assert not original.state()["residual"].any()


def test_restored_state_continues_alike(codec, gradients):
    first, second = (Encoder(codec, "memory", 3, momentum=0.9, hold=True) for _ in range(2))
    encode(first, gradients(3))
    first.commit(STREAMS[:2])
    second.restore(first.state())
    vectors = gradients(3)
    assert_array_equal(encode(first, vectors), encode(second, vectors))
    with pytest.raises(InputError, match="model, feedback and momentum"):
        Encoder(codec, "ef21", 3).restore(first.state())


@pytest.mark.parametrize("feedback", FEEDBACKS)
def test_no_rows_are_no_work(codec, gradients, feedback):
    nobody, target = STREAMS[:0], gradients(1)[0]
    before = target.copy()
    assert len(encode(Encoder(codec, feedback, 0, hold=True), gradients(0), nobody)) == 0
    Combiner(codec, feedback, 3).add(target, dirty_rows(codec), nobody, np.ones(0))
    assert_array_equal(target, before)


@pytest.mark.parametrize("streams", [STREAMS[:1], STREAMS])
@pytest.mark.parametrize("feedback", ["memory", "ef21"])
def test_threads_change_nothing(codec, gradients, monkeypatch, feedback, streams):
    vectors, results = gradients(len(streams)).round(1), []
    monkeypatch.setattr(jit, "ENTRIES_PER_THREAD", 1)
    for threads in (1, 3):
        monkeypatch.setattr(jit, "_threads", threads)
        encoder = Encoder(codec, feedback, 3, momentum=0.5)
        payloads = [encode(encoder, vectors, streams) for _ in range(2)]
        results.append(encoder.state() | {"payloads": payloads})
    assert_same_state(*results)


def test_arrays_of_the_wrong_size_are_refused(codec, gradients):
    vectors, out, encoder = gradients(3), dirty_rows(codec), Encoder(codec, "none", 3)
    with pytest.raises(ValueError, match="expected"):
        encoder.encode(STREAMS, vectors[:, 1:], KEYS, out)
    with pytest.raises(ValueError, match="expected"):
        encoder.encode(STREAMS, vectors, KEYS, out[:2])
    with pytest.raises(ValueError, match="adjacent"):
        encoder.encode(STREAMS, np.asfortranarray(vectors), KEYS, out)
    with pytest.raises(IndexError):
        Encoder(codec, "memory", 2).encode(STREAMS, vectors, KEYS, out)
    with pytest.raises(IndexError):
        codec.add(vectors[0], out, np.array([3]), np.ones(1))
