import itertools
import re

import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from mpigc.coding import make_code, optimal_alpha, spectral_gap
from mpigc.coding.graphs import lps_graph
from mpigc.errors import InputError

TRIANGLE = np.array([[1, 0, 0.5], [1, 1, 0], [0, 1, 0.5]])


def graph_of(code):
    return nx.Graph(code.assignment.tocsc().indices.reshape(-1, 2).tolist())


def test_every_block_is_held_and_every_worker_works(code):
    assert code.loads.all() and np.diff(code.assignment.indptr).all()


@pytest.mark.parametrize("kind", ["graph", "fractional", "cyclic", "bernoulli", "expander", "bibd"])
def test_the_seed_decides_the_code(kind):
    one, same, other = (make_code(kind, 30, replication=6, seed=s).assignment for s in (1, 1, 2))
    assert (one != same).nnz == 0 < (one != other).nnz


def test_uncoded_workers_hold_their_own_block():
    np.testing.assert_array_equal(make_code("none", 5, seed=3).assignment.toarray(), np.eye(5))


@pytest.mark.parametrize(
    ("workers", "degree"), [(6, 3), (9, 3), (12, 3), (24, 3), (28, 7), (75, 5), (30_000, 3)]
)
def test_graph_codes_are_simple_regular_connected_and_not_bipartite(workers, degree):
    graph = graph_of(make_code("graph", workers, replication=degree))
    assert graph.number_of_edges() == workers and nx.number_of_selfloops(graph) == 0
    assert {count for _, count in graph.degree} == {degree}
    assert nx.is_connected(graph) and not nx.is_bipartite(graph)


def test_the_chosen_graph_expands_better_than_most():
    rivals = [nx.random_regular_graph(3, 16, seed) for seed in range(100)]
    gaps = [3 - np.linalg.eigvalsh(nx.to_numpy_array(graph))[-2] for graph in rivals]
    for seed in range(3):
        assert spectral_gap(make_code("graph", 24, seed=seed).assignment) >= np.quantile(gaps, 0.95)


def test_lps_5_13(lps):
    assert lps.assignment.shape == (2184, 6552) and nx.is_bipartite(graph_of(lps))
    assert 6 - spectral_gap(lps.assignment) == pytest.approx(4.2497, abs=1e-4)


def test_lps_is_half_the_size_where_p_is_a_square():
    graph = nx.Graph(lps_graph(13, 17).tolist())
    assert (len(graph), graph.number_of_edges()) == (2448, 2448 * 7)
    assert not nx.is_bipartite(graph)
    assert make_code("graph", 2448 * 7, replication=14, graph="lps").blocks == 2448


@pytest.mark.parametrize("kind", ["fractional", "cyclic"])
@pytest.mark.parametrize("replication", [1, 2, 4])
def test_exact_codes_survive_any_few_stragglers(kind, replication):
    code = make_code(kind, 8, replication=replication)
    assert code.replication == replication
    for alive in itertools.combinations(range(8), 9 - replication):
        np.testing.assert_allclose(optimal_alpha(code.assignment, alive), 1, rtol=0, atol=1e-9)


def test_expander_codes_are_doubly_stochastic():
    matrix = make_code("expander", 10, replication=4).assignment
    assert set(matrix.data) == {0.25}
    np.testing.assert_array_equal([matrix.sum(axis=0), matrix.sum(axis=1)], 1)


def test_bernoulli_codes_have_about_the_replication_asked_for():
    code = make_code("bernoulli", 2000, replication=5)
    assert code.replication == pytest.approx(5, rel=0.05) and code.loads.max() <= 11


@pytest.mark.parametrize("order", [2, 3, 4, 5, 8, 9])
@pytest.mark.parametrize("extra", [0, 1])
def test_any_two_blocks_of_a_design_share_one_worker(order, extra):
    code = make_code("bibd", order**2 + order + extra, replication=order + 1)
    overlaps = (code.assignment @ code.assignment.T).toarray()
    np.testing.assert_array_equal(overlaps, 1 + order * np.eye(code.blocks))
    assert set(code.loads) == {order + extra}


@pytest.mark.parametrize(
    ("kind", "workers", "keys", "mend"),
    [
        ("graph", 13, {}, "workers = 12 or 15, or set code.replication = 2"),
        ("graph", 4, {}, "workers = 6, or set code.replication = 2"),
        ("graph", 12, {"replication": 1}, "code.replication = 2"),
        ("fractional", 10, {}, "workers = 9 or 12, or set code.replication = 2 or 5"),
        ("cyclic", 2, {}, "workers = 3, or set code.replication = 2"),
        ("cyclic", 4, {"replication": 10**9}, "code.replication = 4"),
        ("expander", 7, {}, "workers = 6 or 8, or set code.replication = 2 or 4"),
        ("bibd", 24, {}, "workers = 7"),
        ("bibd", 43, {"replication": 7}, "code.replication = 6 and workers = 31"),
        ("graph", 6000, {"replication": 6, "graph": "lps"}, "workers = 6552"),
        ("graph", 24, {"graph": "lps"}, "code.replication = 6 and workers = 6552"),
    ],
)
def test_impossible_sizes_get_the_nearest_that_work(kind, workers, keys, mend):
    with pytest.raises(InputError, match=re.escape(f"Set {mend}.")):
        make_code(kind, workers, **keys)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.npy", lambda path: np.save(path, TRIANGLE)),
        ("a.npz", lambda path: scipy.sparse.save_npz(path, scipy.sparse.csr_array(TRIANGLE))),
        ("dense.mtx", lambda path: scipy.io.mmwrite(path, TRIANGLE)),
        ("sparse.mtx", lambda path: scipy.io.mmwrite(path, scipy.sparse.coo_array(TRIANGLE))),
        ("a.txt", lambda path: np.savetxt(path, TRIANGLE)),
        ("a.csv", lambda path: path.write_bytes(b"a;b;c\r\n1;0;0,5\r\n1;1;0\r\n0;1;0,5\r\n")),
    ],
)
def test_a_matrix_is_read_as_it_stands(tmp_path, name, write):
    write(tmp_path / name)
    code = make_code("matrix", 3, path=str(tmp_path / name), seed=5)
    np.testing.assert_array_equal(code.assignment.toarray(), TRIANGLE)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "1,0\n0,1\n1,1\n", "Transpose it"),
        ("a.csv", "1,1,1,1\n", "Set workers = 4"),
        ("a.csv", "1,1,1\n0,0,0\n", "zeros in row 2"),
        ("a.csv", "1,0,1\n1,0,0\n", "zeros in column 2"),
        ("a.csv", "1,inf,1\n", "infinite"),
        ("a.npy", "not an array", "cannot read"),
        ("a.npz", "not an archive", "cannot read"),
        ("a.mtx", "1 2 3", "cannot read"),
        ("a.mtx", "%%MatrixMarket matrix coordinate real general\n99999999999 3 0\n", "the limit"),
    ],
)
def test_a_wrong_matrix_is_explained(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        make_code("matrix", 3, path=str(tmp_path / name))


def test_a_pickled_matrix_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", TRIANGLE.astype(object))
    with pytest.raises(InputError, match="cannot read"):
        make_code("matrix", 3, path=str(tmp_path / "a.npy"))


def test_an_edge_list_is_a_graph_code(tmp_path):
    nx.write_edgelist(nx.petersen_graph(), path := tmp_path / "petersen.txt")
    assert nx.is_isomorphic(graph_of(make_code("graph", 15, path=str(path))), nx.petersen_graph())
    with pytest.raises(InputError, match="Set workers = 15"):
        make_code("graph", 10, path=str(path))
    path.write_text("a b\nb b\n")
    with pytest.raises(InputError, match="'b' to itself"):
        make_code("graph", 2, path=str(path))


@pytest.mark.parametrize(
    ("kind", "keys", "message"),
    [
        ("grahp", {}, "Did you mean 'graph'"),
        ("matrix", {}, "needs code.path"),
        ("cyclic", {"path": "a.csv"}, "read only by"),
        ("graph", {"path": "a.csv", "graph": "lps"}, "remove one"),
        ("graph", {"options": {"degree": 4}}, "your own kind"),
        ("graph", {"decoder_options": {"penalty": 1}}, "your own decoder"),
    ],
)
def test_keys_that_would_do_nothing_are_refused(kind, keys, message):
    with pytest.raises(InputError, match=message):
        make_code(kind, 12, **keys)
