"""From a job's `network.topology` to a connected graph with one node for each worker."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx
import numpy as np

from mpigc import plugins
from mpigc.errors import InputError, suggest
from mpigc.job.network import NetworkTable
from mpigc.network.generators import GENERATORS, check_size
from mpigc.network.links import Links
from mpigc.randomness import derive_key
from mpigc.textfiles import read_edges

LARGEST_FILE = 200 * 2**20
_MOST_DRAWS = 1000
_DRAWING_BUDGET = 2_000_000  # nodes and links over all draws, so that a hopeless case ends soon
_NAMED = 8  # components, and nodes of each, in a message


def build_topology(table: NetworkTable, nodes: int, seed: int) -> Links:
    check_size(nodes, 0)
    source = f"network.topology {table.topology!r}"
    seed = seed if table.seed is None else table.seed
    if table.topology in GENERATORS:
        links = _draw(partial(GENERATORS[table.topology], nodes, **table.shape), seed, source)
    elif plugins.is_reference(table.topology):
        links = _from_plugin(table, nodes, seed, source)
    elif table.edges is not None:
        links, source = Links.from_pairs(table.edges), "network.edges"
    else:
        links, source = read_topology(Path(table.topology)), table.topology
    check_size(links.nodes, len(links) // 2)
    if links.nodes and links.components().any():
        raise InputError(f"{source} is not connected: {_name_components(links)}. Link them.")
    if links.nodes != nodes:
        raise InputError(
            f"{source} has {links.nodes} nodes ({_name(links, np.arange(links.nodes))}), but "
            f"workers = {nodes}. Each worker is one node: change workers or the graph."
        )
    return links


def read_topology(path: Path) -> Links:
    """Read a GraphML file or an edge list."""
    if not path.is_file():
        raise InputError(
            f"network.topology: {path} is neither a file nor a built-in topology. "
            f"{suggest(path.name, GENERATORS)}"
        )
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path} is over the limit of {LARGEST_FILE >> 20} MiB for a graph.")
    if path.suffix.casefold() not in (".graphml", ".xml"):
        return Links.from_pairs(read_edges(path))
    try:
        graph = nx.read_graphml(path)
    except (ParseError, nx.NetworkXError, ValueError, LookupError) as fault:
        raise InputError(f"{path} is not valid GraphML: {fault}.") from None
    return _convert(graph, str(path))


def _from_plugin(table: NetworkTable, nodes: int, seed: int, source: str) -> Links:
    named = plugins.load(table.topology)
    if not callable(named):
        return _convert(named, source)
    return _draw(partial(plugins.call, table.topology, nodes, **table.options), seed, source)


def _draw(generate: Callable[[int], Any], seed: int, source: str) -> Links:
    """Redraw until the graph is connected, or proves not to be random."""
    earlier, spent = None, 0
    for draw in range(_MOST_DRAWS):
        links = _convert(generate(derive_key(seed, "topology", draw) >> 32), source)
        if not links.nodes or not links.components().any():
            return links
        repeated = earlier is not None and np.array_equal(links.edges, earlier)
        earlier, spent = links.edges, spent + links.nodes + len(links)
        if spent > _DRAWING_BUDGET or (repeated and spent > _MOST_DRAWS):
            break
    raise InputError(
        f"{source} was not connected in {draw + 1} draws. In the last, {_name_components(links)}. "
        "Make it denser: for a built-in topology, raise network.degree."
    )


def _convert(graph: Any, source: str) -> Links:
    if not isinstance(graph, nx.Graph):
        raise InputError(f"{source} must give a NetworkX graph, not {type(graph).__name__}.")
    try:
        return Links.of(graph)
    except ValueError as fault:
        raise InputError(f"{source}: {fault}.") from None


def _name_components(links: Links) -> str:
    """Name the smallest components first: they are the likely slips."""
    components = links.components()
    sizes = np.bincount(components)
    smallest = np.argsort(sizes, kind="stable")[:_NAMED]
    names = [f"{{{_name(links, np.flatnonzero(components == each))}}}" for each in smallest]
    return f"its {len(sizes)} components are {', '.join(names)}" + ", …" * (len(sizes) > _NAMED)


def _name(links: Links, nodes: np.ndarray) -> str:
    names = ", ".join(str(links.labels[node]) for node in nodes[:_NAMED])
    return names if len(nodes) <= _NAMED else f"{names} and {len(nodes) - _NAMED} more"
