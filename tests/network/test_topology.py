from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from pydantic import ValidationError

from mpigc import InputError
from mpigc.job.network import NetworkTable
from mpigc.network.generators import GENERATORS
from mpigc.network.topology import build_topology

VILLAGES = f"{Path(__file__).parents[2]}/examples/villages.py:villages"


def edges_of(nodes, job_seed=0, **keys):
    return build_topology(NetworkTable(**keys), nodes, job_seed).edges.tolist()


@pytest.mark.parametrize("topology", GENERATORS)
@pytest.mark.parametrize("nodes", [1, 2, 3, 7, 20, 200])
def test_every_topology_is_connected_and_repeatable(topology, nodes):
    if topology in ("random-regular", "barabasi-albert") and nodes < 5:
        nodes = 5
    graph = nx.empty_graph(nodes)
    graph.add_edges_from(edges := edges_of(nodes, topology=topology))
    assert len(graph) == nodes and nx.is_connected(graph)
    assert edges == edges_of(nodes, topology=topology)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, nx.cycle_graph(12)),
        ({"degree": 4}, nx.circulant_graph(12, [1, 2])),
        ({"topology": "Complete"}, nx.complete_graph(12)),
        ({"topology": "grid"}, nx.grid_2d_graph(3, 4)),
        ({"topology": "grid", "columns": 6}, nx.grid_2d_graph(2, 6)),
        ({"topology": "torus"}, nx.grid_2d_graph(3, 4, periodic=True)),
        ({"topology": "random-regular", "degree": 11}, nx.complete_graph(12)),
        ({"topology": VILLAGES, "options": {"size": 4}}, nx.ring_of_cliques(3, 4)),
        ({"topology": nx.grid_2d_graph(2, 6)}, nx.grid_2d_graph(2, 6)),
    ],
)
def test_topologies_have_their_shape(keys, expected):
    assert nx.is_isomorphic(nx.Graph(edges_of(12, **keys)), expected)


@pytest.mark.parametrize(
    "keys",
    [
        {"topology": "erdos-renyi", "degree": 2.5},
        {"topology": VILLAGES, "options": {"shortcuts": 2}},
    ],
)
def test_the_networks_own_seed_holds_the_graph_still(keys):
    assert edges_of(20, 1, **keys) != edges_of(20, 2, **keys)
    assert edges_of(20, 1, seed=7, **keys) == edges_of(20, 2, seed=7, **keys)


@pytest.mark.parametrize(
    "text",
    [
        "1 2\n2 10\n",
        "\ufeffsource,target\r\n1,2\r\n\r\n10,2\r\n2,1\r\n",
        "# a path\nb;c\na;b\na;a\n",
    ],
)
def test_edge_lists_number_their_nodes_in_sorted_order(tmp_path, text):
    (path := tmp_path / "links.csv").write_text(text, encoding="utf-8")
    assert edges_of(3, topology=str(path)) == [[0, 1], [1, 2]]


def test_files_that_networkx_writes_give_the_same_graph(tmp_path):
    graph = nx.barabasi_albert_graph(15, 2, seed=0)
    nx.write_graphml(graph, tmp_path / "mesh.graphml")
    nx.write_edgelist(graph, tmp_path / "mesh.txt")
    expected = sorted(map(sorted, graph.edges))
    assert edges_of(15, topology=str(tmp_path / "mesh.graphml")) == expected
    assert edges_of(15, topology=str(tmp_path / "mesh.txt")) == expected
    assert edges_of(15, topology=graph) == expected


def test_a_reference_may_name_a_graph(tmp_path):
    (tmp_path / "mesh.py").write_text("import networkx\npath = networkx.path_graph(3)\nsize = 3\n")
    assert edges_of(3, topology=f"{tmp_path}/mesh.py:path") == [[0, 1], [1, 2]]
    with pytest.raises(InputError, match="must give a NetworkX graph, not int"):
        edges_of(3, topology=f"{tmp_path}/mesh.py:size")


def test_a_broken_graphml_file_is_named(tmp_path):
    (path := tmp_path / "mesh.graphml").write_text("<graphml><graph>")
    with pytest.raises(InputError, match=r"mesh.graphml is not valid GraphML.*line 1"):
        edges_of(3, topology=str(path))


def test_a_disconnected_graph_is_refused_with_its_components():
    graph = nx.Graph([("ash", "birch"), ("birch", "cedar"), ("elm", "fir")])
    graph.add_node("yew")
    with pytest.raises(InputError, match=r"\{yew\}, \{elm, fir\}, \{ash, birch, cedar\}"):
        edges_of(6, topology=graph)


@pytest.mark.parametrize(
    ("nodes", "keys", "message"),
    [
        (5, {"topology": "rign"}, "Did you mean 'ring'"),
        (5, {"edges": [[0, 1]]}, "2 nodes .* workers = 5"),
        (5, {"edges": []}, "0 nodes"),
        (300, {"topology": "erdos-renyi", "degree": 0.01}, "raise network.degree"),
        (5, {"topology": "random-regular", "degree": 3}, "even if workers is odd"),
        (10, {"topology": "grid", "columns": 3}, "1, 2, 5, 10"),
        (10, {"degree": 3}, "must be even"),
        (50_000, {"topology": "complete"}, "limits"),
        (10**9, {}, "limits"),
        (20, {"topology": VILLAGES, "options": {"sise": 4}}, "sise"),
    ],
)
def test_impossible_graphs_are_refused(nodes, keys, message):
    with pytest.raises(InputError, match=message):
        edges_of(nodes, **keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"access": 1.5}, "from 0 to 1"),
        ({"access": [0.1, np.nan]}, "from 0 to 1"),
        ({"access": "througput"}, "Did you mean 'throughput'"),
        ({"radius": 0.3}, "choose from geometric"),
        ({"topology": "geometric", "radius": 0.3, "degree": 4}, "keep one"),
        ({"epsilon": 0.1}, "laplacian"),
        ({"mixing": "laplacian", "tracking": True}, "needs mixing = 'balanced'"),
        ({"topology": nx.DiGraph([(0, 1)])}, "one-way"),
    ],
)
def test_keys_that_cannot_work_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        NetworkTable(**keys)
