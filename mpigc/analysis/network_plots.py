"""The panels of a network's analysis."""

from typing import TYPE_CHECKING

import numpy as np

from mpigc.network import Links, MixingRule, Slot, expected_gap, expected_throughput
from mpigc.network.channel import NOBODY

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DRAWN_NODES = 60


def draw_optima(axes: "Axes", links: Links, mixing: MixingRule, optima: dict[str, float]) -> None:
    """The paper's Figure 5: throughput and spectral radius against the access probability."""
    widest = min(1, 5 * max(optima.values())) or 1
    chances = np.union1d(np.linspace(0, widest, 41), list(optima.values()))
    throughputs = [expected_throughput(links, chance) for chance in chances]
    radii = [1 - expected_gap(links, chance, mixing) for chance in chances]
    twin = axes.twinx()
    for on, name, label, values, color, style in [
        (axes, "throughput", "deliveries a slot", throughputs, "C0", "--"),
        (twin, "spectral", "spectral radius", radii, "C1", ":"),
    ]:
        on.plot(chances, values, color=color)
        on.axvline(optima[name], color=color, linestyle=style, linewidth=1)
        on.set_ylabel(label, color=color)
    twin.grid(False)
    twin.spines["right"].set_visible(True)
    twin.ticklabel_format(axis="y", useOffset=False)
    axes.set_xlabel("access probability")
    axes.set_title("Best p: throughput {throughput:.3f}, spectral {spectral:.3f}".format(**optima))


def draw_slot(axes: "Axes", links: Links, slot: Slot) -> None:
    """Show who transmitted, decoded or met a collision. Of a large graph, show one region."""
    import networkx as nx
    from scipy.sparse.csgraph import breadth_first_order

    adjacency = links.matrix(np.ones(len(links)))
    shown = np.sort(breadth_first_order(adjacency, 0, return_predecessors=False)[:_DRAWN_NODES])
    inside = np.isin(links.senders, shown) & np.isin(links.receivers, shown)
    pairs = np.column_stack([links.senders, links.receivers])
    graph = nx.empty_graph(shown.tolist())
    graph.add_edges_from(pairs[inside].tolist())
    places = nx.kamada_kawai_layout(graph)
    nx.draw_networkx_edges(graph, places, ax=axes, edge_color="#cccccc")
    carried = nx.DiGraph(pairs[slot.delivered[inside[slot.delivered]]].tolist())
    nx.draw_networkx_edges(carried, places, ax=axes, edge_color="C2", width=1.4, node_size=50)

    decoded = ~slot.broadcast & (slot.heard_from != NOBODY)
    quiet = ~slot.broadcast & (adjacency @ slot.broadcast == 0)
    points = np.array([places[node] for node in shown])
    for label, chosen, color, marker in [
        ("sends", slot.broadcast, "C0", "s"),
        ("decodes", decoded, "C2", "o"),
        ("collision", ~(slot.broadcast | decoded | quiet), "C1", "X"),
        ("quiet", quiet, "#999999", "."),
    ]:
        x, y = points[chosen[shown]].T
        axes.scatter(x, y, s=45, c=color, marker=marker, label=label, zorder=3)
    axes.legend(
        loc="upper center", bbox_to_anchor=(0.5, 0), ncols=4, handletextpad=0, columnspacing=0.6
    )
    region = f", {len(shown)} of {links.nodes:,} nodes" if len(shown) < links.nodes else ""
    axes.set_title(f"The first slot{region}")
    axes.set_axis_off()


def draw_weights(axes: "Axes", degrees: np.ndarray, weights: np.ndarray) -> None:
    relative = weights * len(weights)
    axes.axhline(1, color="#999999", linewidth=1)
    axes.scatter(degrees, relative, s=16, zorder=3)
    axes.set(xlabel="degree", ylabel="long-run weight × N", title="Whose data counts")
    axes.set(xlim=(0, degrees.max() + 1), ylim=(0, max(2, 1.1 * relative.max())))
    axes.locator_params(axis="x", integer=True)
