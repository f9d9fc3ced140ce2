"""From a job's `[network]` table to its channel and mixing rule."""

from functools import partial

import numpy as np

from mpigc.errors import InputError
from mpigc.job.network import NetworkTable
from mpigc.network import access
from mpigc.network.channel import Channel, Ideal, RandomAccess, Scheduled
from mpigc.network.links import Links
from mpigc.network.mixing import MixingRule, balanced_weights, laplacian_weights


def build_network(
    table: NetworkTable, nodes: int, seed: int, rows: np.ndarray | None = None
) -> tuple[Channel, np.ndarray]:
    """Return the channel, and the mixing weight of each of its links."""
    from mpigc.network.topology import build_topology

    mixing = build_mixing(table, rows)
    channel = build_channel(table, build_topology(table, nodes, seed), mixing)
    return channel, mixing(channel)


def build_mixing(table: NetworkTable, rows: np.ndarray | None = None) -> MixingRule:
    """`rows` counts each node's training rows. Only `weighting = "rows"` needs it."""
    if table.mixing == "laplacian":
        return partial(laplacian_weights, epsilon=table.epsilon)
    shares = rows if table.weighting == "rows" else None
    return partial(balanced_weights, kappa=table.kappa, shares=shares)


def build_channel(table: NetworkTable, links: Links, mixing: MixingRule) -> Channel:
    match table.access:
        case "ideal":
            return Ideal(links)
        case "scheduled":
            return Scheduled(links)
        case "per-node":
            return RandomAccess(links, access.per_node_probabilities(links))
        case "throughput":
            return RandomAccess(links, access.throughput_optimal_probability(links))
        case "spectral":
            return RandomAccess(links, access.spectral_optimal_probability(links, mixing))
        case list(given) if len(given) != links.nodes:
            raise InputError(
                f"network.access lists {len(given)} probabilities for {links.nodes} nodes. "
                "Give one for each node, or a single number for all."
            )
        case given:
            return RandomAccess(links, given)
