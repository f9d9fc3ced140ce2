"""The built-in topologies. Like a user's own, each is `generate(nodes, seed, **options)`."""

import math
from collections.abc import Callable

import networkx as nx

from mpigc.errors import InputError

MOST_NODES = 100_000
MOST_EDGES = 2_000_000


def check_size(nodes: int, edges: float) -> None:
    if nodes > MOST_NODES or edges > MOST_EDGES:
        raise InputError(
            f"network.topology would have {nodes:,} nodes and {round(edges):,} edges. The limits "
            f"are {MOST_NODES:,} and {MOST_EDGES:,}: use fewer workers or a sparser graph."
        )


def ring(nodes: int, seed: int, degree: float = 2) -> nx.Graph:
    reach = _half(degree, "ring")
    check_size(nodes, nodes * min(reach, nodes // 2))
    return nx.circulant_graph(nodes, range(1, min(reach, nodes // 2) + 1))


def complete(nodes: int, seed: int) -> nx.Graph:
    check_size(nodes, math.comb(nodes, 2))
    return nx.complete_graph(nodes)


def star(nodes: int, seed: int) -> nx.Graph:
    return nx.star_graph(nodes - 1)


def grid(nodes: int, seed: int, columns: int | None = None) -> nx.Graph:
    return nx.grid_2d_graph(*_sides(nodes, columns))


def torus(nodes: int, seed: int, columns: int | None = None) -> nx.Graph:
    return nx.grid_2d_graph(*_sides(nodes, columns), periodic=True)


def erdos_renyi(
    nodes: int, seed: int, degree: float | None = None, edge_probability: float | None = None
) -> nx.Graph:
    degree = degree or max(4, 1.3 * math.log(nodes))  # ln N is the threshold of connectivity
    edge_probability = edge_probability or min(1, degree / max(1, nodes - 1))
    check_size(nodes, edge_probability * math.comb(nodes, 2))
    return nx.fast_gnp_random_graph(nodes, edge_probability, seed)


def geometric(
    nodes: int, seed: int, degree: float | None = None, radius: float | None = None
) -> nx.Graph:
    degree = degree or max(6, 2 * math.log(nodes))
    radius = min(radius or math.sqrt(degree / (math.pi * max(1, nodes - 1))), 2)
    check_size(nodes, min(1, math.pi * radius**2) * math.comb(nodes, 2))
    return nx.random_geometric_graph(nodes, radius, seed=seed)


def random_regular(nodes: int, seed: int, degree: float = 4) -> nx.Graph:
    if degree % 1 or degree >= nodes or nodes * degree % 2:
        raise InputError(
            f"No regular graph has {nodes} nodes of degree {degree:g}. network.degree must be a "
            "whole number below workers, and even if workers is odd."
        )
    check_size(nodes, nodes * degree / 2)
    if 2 * degree > nodes:  # pairing stubs at random almost never completes a dense graph
        return nx.complement(nx.random_regular_graph(nodes - 1 - int(degree), nodes, seed))
    return nx.random_regular_graph(int(degree), nodes, seed)


def barabasi_albert(nodes: int, seed: int, degree: float = 4) -> nx.Graph:
    attachments = _half(degree, "barabasi-albert")
    if attachments >= nodes:
        raise InputError(
            f"A barabasi-albert graph of degree {degree:g} needs over {attachments} workers: "
            "lower network.degree."
        )
    check_size(nodes, nodes * attachments)
    return nx.barabasi_albert_graph(nodes, attachments, seed)


def _half(degree: float, topology: str) -> int:
    if degree % 2:
        raise InputError(f"network.degree must be even for {topology!r}, not {degree:g}.")
    return int(degree) // 2


def _sides(nodes: int, columns: int | None) -> tuple[int, int]:
    """Return rows and columns: as near a square as possible, unless the columns are given."""
    divisors = [side for side in range(1, nodes + 1) if nodes % side == 0]
    columns = columns or divisors[len(divisors) // 2]
    if nodes % columns:
        raise InputError(
            f"network.columns = {columns} does not divide {nodes} workers. "
            f"Choose from: {', '.join(map(str, divisors))}."
        )
    return nodes // columns, columns


GENERATORS: dict[str, Callable[..., nx.Graph]] = {
    generate.__name__.replace("_", "-"): generate
    for generate in (
        ring, complete, star, grid, torus, erdos_renyi, geometric, random_regular, barabasi_albert
    )
}  # fmt: skip
