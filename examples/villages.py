"""A topology of your own: villages in which everyone hears everyone, joined in a circle by roads.

Name it in a job as

    [network]
    topology = "../examples/villages.py:villages"
    options = { size = 5, shortcuts = 1 }
"""

import random

import networkx as nx


def villages(nodes: int, seed: int, size: int = 5, shortcuts: int = 0) -> nx.Graph:
    """Return a graph with one node for each worker. Take all randomness from `seed`."""
    graph = nx.ring_of_cliques(nodes // size, size)
    graph.add_edges_from(random.Random(seed).sample(sorted(nx.non_edges(graph)), shortcuts))
    return graph
