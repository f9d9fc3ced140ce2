import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from mpigc.coding import decoding_error, make_code, optimal_alpha, optimal_decoder, optimal_weights
from mpigc.coding.graph_decoder import GraphDecoder
from mpigc.coding.group_decoder import GroupDecoder
from mpigc.coding.schemes import incidence
from mpigc.errors import InputError

seeds = st.integers(0, 2**32)


def pseudoinverse_weights(matrix, alive):
    return np.linalg.pinv(matrix * alive, rtol=1e-12) @ np.ones(len(matrix))


def check_against_pseudoinverse(matrix, rng):
    alive = rng.random(matrix.shape[1]) < rng.random() ** 0.5
    expected = pseudoinverse_weights(matrix, alive)
    for least_norm in (False, True):
        weights = optimal_weights(matrix, alive, least_norm=least_norm)
        assert not weights[~alive].any()
        np.testing.assert_allclose(matrix @ weights, matrix @ expected, rtol=0, atol=1e-8)
    assert np.linalg.norm(weights - expected) <= 1e-3 * np.linalg.norm(expected) + 1e-8


def check_exact_test(matrix, rng):
    """Replies come in uneven batches, after a round that must leave no trace."""
    test = optimal_decoder(matrix).exact_test()
    workers = matrix.shape[1]
    test.add(rng.permutation(workers))
    test.reset()
    order, found, taken = rng.permutation(workers), None, 0
    for batch in np.split(order, np.sort(rng.integers(workers, size=3))):
        if (needed := test.add(batch)) >= 0:
            found = taken + needed
            break
        taken += len(batch)

    def is_exact(count):
        alive = np.isin(np.arange(workers), order[:count])
        return np.abs(matrix @ pseudoinverse_weights(matrix, alive) - 1).max() <= 1e-9

    if found is None:
        assert not is_exact(workers)
    else:
        assert is_exact(found) and not is_exact(found - 1)


def arbitrary_matrix(rng):
    blocks, workers, rank = rng.integers(1, 12, 3)
    match rng.integers(5):
        case 0:
            return rng.standard_normal((blocks, rank)) @ rng.standard_normal((rank, workers))
        case 1:
            return rng.integers(-2, 3, (blocks, workers)) * (rng.random((blocks, workers)) < 0.4)
        case 2:
            return (rng.random((blocks, workers)) < rng.random()).astype(float)
        case 3:
            return np.eye(rank)[rng.integers(rank, size=blocks)][
                :, rng.integers(rank, size=workers)
            ]
    edges = [rng.choice(blocks + 1, 2, replace=False) for _ in range(2 * workers)]
    return incidence(np.array(edges)).toarray()  # with repeated edges and isolated vertices


@given(seeds)
def test_every_code_decodes_as_the_pseudoinverse(code, seed):
    check_against_pseudoinverse(code.assignment.toarray(), np.random.default_rng(seed))


@given(seeds)
def test_every_code_closes_on_the_first_exact_reply(code, seed):
    check_exact_test(code.assignment.toarray(), np.random.default_rng(seed))


@given(seeds)
def test_arbitrary_matrices(seed):
    rng = np.random.default_rng(seed)
    for _ in range(10):
        matrix = arbitrary_matrix(rng)
        check_against_pseudoinverse(matrix, rng)
        check_exact_test(matrix, rng)


@pytest.mark.parametrize("kind", ["cyclic", "expander", "bernoulli"])
@pytest.mark.parametrize("stragglers", [0, 2, 3, 60])
def test_large_sparse_codes(kind, stragglers):
    matrix = make_code(kind, 300).assignment
    alive = np.random.default_rng(0).permutation(300) >= stragglers
    expected = matrix @ pseudoinverse_weights(matrix.toarray(), alive)
    np.testing.assert_allclose(optimal_alpha(matrix, alive), expected, rtol=0, atol=1e-8)


def test_large_sparse_matrix_with_repeated_and_empty_columns():
    matrix = make_code("bernoulli", 280).assignment.toarray()
    matrix = np.hstack([matrix, matrix[:, :40], np.zeros((280, 2))])
    alive = np.random.default_rng(0).random(322) > 0.1
    expected = matrix @ pseudoinverse_weights(matrix, alive)
    np.testing.assert_allclose(optimal_alpha(matrix, alive), expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("workers", [24, 120, 400])
def test_cyclic_codes_close_with_two_stragglers(workers):
    matrix = make_code("cyclic", workers).assignment
    decoder, order = optimal_decoder(matrix), np.random.default_rng(0).permutation(workers)
    test = decoder.exact_test()
    assert test.add(order[:10]) == -1
    assert test.add(order[10:]) == workers - 12
    weights = decoder.weights(np.isin(np.arange(workers), order[:-2]))
    assert np.abs(matrix @ weights - 1).max() <= 1e-9


def test_structure_is_recognised_in_any_matrix():
    assert isinstance(optimal_decoder(make_code("graph", 12).assignment.toarray()), GraphDecoder)
    assert isinstance(optimal_decoder(np.kron(np.eye(2), np.ones((3, 3)))), GroupDecoder)


def test_least_norm_weights_stay_small_at_scale(lps):
    alive = np.random.default_rng(0).random(lps.workers) > 0.2
    forest = optimal_weights(lps.assignment, alive)
    small = optimal_weights(lps.assignment, alive, least_norm=True)
    np.testing.assert_allclose(lps.assignment @ small, lps.assignment @ forest, rtol=0, atol=1e-10)
    assert np.abs(small).max() < 1.01 < np.abs(forest).max()


def test_a_long_cycle_is_exact_although_conjugate_gradients_stop_early():
    matrix = make_code("graph", 3000, replication=2).assignment
    weights = optimal_weights(matrix, np.arange(3000) > 0, least_norm=True)
    assert np.abs(matrix @ weights - 1).max() <= 1e-9


def test_cached_weights_cannot_be_spoilt():
    decoder, alive = optimal_decoder(make_code("cyclic", 6).assignment), np.ones(6, bool)
    decoder.weights(alive).fill(0)
    assert decoder.weights(alive).any()


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        lambda matrix: matrix.astype(bool),
        lambda matrix: np.asfortranarray(matrix, np.float32),
        scipy.sparse.csc_matrix,
        scipy.sparse.coo_array,
        scipy.sparse.lil_array,
    ],
)
def test_any_form_of_matrix(form):
    triangle = np.array([[1, 0, 1], [1, 1, 0], [0, 1, 1]])
    weights = optimal_weights(form(triangle), [True] * 3)
    np.testing.assert_allclose(weights, 0.5)
    assert decoding_error(form(triangle), weights / 2) == pytest.approx(0.25)


def test_repeated_and_stored_zero_entries_count_as_their_sum():
    matrix = scipy.sparse.csr_array(([1.0, 1.0, 0.0], [0, 0, 1], [0, 3]), shape=(1, 2))
    np.testing.assert_allclose(optimal_weights(matrix, [True, True]), [0.5, 0])
    assert matrix.nnz == 3


@pytest.mark.parametrize("alive", [[False, True, False, True], [3, 1], {1, 3}, range(1, 4, 2)])
def test_alive_is_a_mask_or_indices(alive):
    np.testing.assert_array_equal(optimal_weights(np.eye(4), alive), [0, 1, 0, 1])


def test_nobody_alive():
    assert not optimal_weights([[1, 2], [3, 4]], []).any()


@pytest.mark.parametrize("alive", [[0, 1, 0, 1], [True, False], [4], [-1], [0.0, 1.0], [[0]]])
def test_doubtful_alive_is_refused(alive):
    with pytest.raises(InputError, match="astype"):
        optimal_weights(np.eye(4), alive)


def test_zero_and_one_of_two_workers_could_be_either():
    with pytest.raises(InputError, match="taken for a mask"):
        optimal_weights(np.eye(2), [0, 1])


@pytest.mark.parametrize("matrix", [[1, 1], [[np.nan, 1]], [[1j, 1]], [["a", "b"]], [[]]])
def test_what_is_no_matrix_is_refused(matrix):
    with pytest.raises(InputError, match="assignment matrix"):
        optimal_weights(matrix, [True, True])
