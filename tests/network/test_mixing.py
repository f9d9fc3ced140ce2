import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from mpigc import InputError, network
from mpigc.job.network import NetworkTable
from mpigc.network import Ideal, Links, RandomAccess, spectrum
from mpigc.network.spectrum import long_run_weights, spectral_gap

graphs = st.builds(nx.barabasi_albert_graph, st.integers(4, 25), st.integers(1, 3), st.integers(0))
CLIQUE_WITH_TAIL = nx.lollipop_graph(30, 60)


def rates_of(graph, rows=None, **keys):
    table, links = NetworkTable(**keys), Links.of(graph)
    mixing = network.build_mixing(table, rows)
    channel = network.build_channel(table, links, mixing)
    assert np.all((mixing(channel) >= 0) & (mixing(channel) <= 1))
    return links, channel.success * mixing(channel)


def expected_matrix(links, rates):
    matrix = np.zeros((links.nodes, links.nodes))
    matrix[links.receivers, links.senders] = rates
    return matrix + np.diag(1 - matrix.sum(axis=1))


def dense_radius(links, rates):
    return np.abs(np.linalg.eigvals(expected_matrix(links, rates) - 1 / links.nodes)).max()


@pytest.mark.parametrize("access", ["per-node", "throughput", "scheduled", "ideal", 0.15, "list"])
@given(graph=graphs)
def test_balanced_mixing_weights_every_node_alike(access, graph):
    nodes = len(graph)
    access = np.linspace(0.05, 0.4, nodes) if access == "list" else access
    links, rates = rates_of(graph, access=access)
    matrix = expected_matrix(links, rates)
    assert matrix.min() >= 0
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-15)
    np.testing.assert_allclose(long_run_weights(links, rates), 1 / nodes)
    assert 1 - spectral_gap(links, rates) == pytest.approx(dense_radius(links, rates), abs=1e-12)


@pytest.mark.parametrize("access", ["per-node", "scheduled", "ideal"])
def test_weighting_by_rows_gives_each_node_its_share_of_the_rows(access):
    rows = np.arange(1, 13) ** 2
    links, rates = rates_of(nx.lollipop_graph(6, 6), rows, access=access, weighting="rows")
    np.testing.assert_allclose(rows @ expected_matrix(links, rates), rows)
    np.testing.assert_allclose(long_run_weights(links, rates), rows / rows.sum())


@given(graphs)
def test_the_papers_rule_favours_hubs(graph):
    links, rates = rates_of(graph, access=0.25, mixing="laplacian")
    expected = 0.75 ** -links.degrees.astype(float)
    np.testing.assert_allclose(long_run_weights(links, rates), expected / expected.sum())
    assert 1 - spectral_gap(links, rates) == pytest.approx(dense_radius(links, rates), abs=1e-12)


def test_a_node_that_never_transmits_has_no_influence():
    links, rates = rates_of(nx.complete_graph(4), access=[0, 0.2, 0.3, 0.4], mixing="laplacian")
    limit = np.linalg.matrix_power(expected_matrix(links, rates), 10_000)[0]
    np.testing.assert_allclose(long_run_weights(links, rates), limit, atol=1e-10)
    assert 1 - spectral_gap(links, rates) == pytest.approx(dense_radius(links, rates))


@pytest.mark.parametrize("access", [0, 1])
def test_nodes_that_hear_nothing_never_agree(access):
    links, rates = rates_of(nx.cycle_graph(5), access=access)
    assert long_run_weights(links, rates) is None
    assert spectral_gap(links, rates) == 0


@pytest.mark.parametrize("band", [0, np.inf], ids=["iteration", "inversion"])
@pytest.mark.parametrize("keys", [{}, {"mixing": "laplacian", "access": 0.2}, {"access": "ideal"}])
@pytest.mark.parametrize(
    "graph", [nx.barabasi_albert_graph(150, 2, 0), nx.complete_bipartite_graph(30, 30)]
)
def test_sparse_eigenvalues_match_dense_ones(monkeypatch, graph, keys, band):
    monkeypatch.setattr(spectrum, "_LARGEST_DENSE", 0)
    monkeypatch.setattr(spectrum, "_LARGEST_BAND", band)
    links, rates = rates_of(graph, **keys)
    assert spectral_gap(links, rates) == pytest.approx(1 - dense_radius(links, rates), rel=1e-4)


@pytest.mark.parametrize(
    "optimum", [network.throughput_optimal_probability, network.spectral_optimal_probability]
)
def test_optima_of_the_ring_and_the_complete_graph(optimum):
    assert optimum(nx.cycle_graph(20)) == pytest.approx(1 / 3)
    assert optimum(nx.complete_graph(20)) == pytest.approx(1 / 20)


def test_the_throughput_optimum_is_the_higher_of_two_peaks():
    best = network.throughput_optimal_probability(CLIQUE_WITH_TAIL)
    assert best == pytest.approx(0.334, abs=5e-4)
    assert network.expected_throughput(CLIQUE_WITH_TAIL, best) == pytest.approx(17.71, abs=0.01)
    assert network.expected_throughput(CLIQUE_WITH_TAIL, 0.048) == pytest.approx(15.20, abs=0.01)


@pytest.mark.parametrize("mixing", ["laplacian", "balanced"])
@pytest.mark.parametrize("graph", [nx.lollipop_graph(8, 12), nx.barabasi_albert_graph(20, 2, 3)])
def test_no_probability_beats_the_spectral_optimum(graph, mixing):
    def radius(access):
        return dense_radius(*rates_of(graph, access=access, mixing=mixing))

    assert radius("spectral") <= min(map(radius, np.linspace(0, 1, 201))) + 1e-12


def test_per_node_access_maximises_the_sum_of_log_success():
    links = Links.of(nx.lollipop_graph(5, 4))
    found = minimize(
        lambda chances: -np.log(RandomAccess(links, chances).success).sum(),
        np.full(9, 0.5),
        bounds=[(0.01, 0.99)] * 9,
    )
    np.testing.assert_allclose(network.per_node_probabilities(links), found.x, atol=1e-3)


def test_an_epsilon_that_would_diverge_is_refused():
    with pytest.raises(InputError, match="below 1/5"):
        network.laplacian_weights(Ideal(Links.of(nx.star_graph(5))), epsilon=0.5)


def test_a_list_of_probabilities_must_cover_every_node():
    with pytest.raises(InputError, match="2 probabilities for 5 nodes"):
        rates_of(nx.cycle_graph(5), access=[0.1, 0.2])
