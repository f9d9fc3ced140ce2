"""How often to transmit."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mpigc.network.channel import RandomAccess
from mpigc.network.links import Links
from mpigc.network.mixing import MixingRule, laplacian_weights

_PEAKS_REFINED = 3


def per_node_probabilities(graph: Any) -> np.ndarray:
    """Return pⱼ = dⱼ/(dⱼ + the sum of j's neighbours' degrees), which maximises Σ log sᵢⱼ."""
    links = Links.of(graph)
    nearby = links.degrees + links.sum_incoming(links.degrees[links.senders])
    return links.degrees / np.maximum(nearby, 1)


def expected_throughput(graph: Any, probability: float) -> float:
    """Return the links that succeed in a slot, on average: p Σ dᵢ (1 − p)^dᵢ (equation 10)."""
    degrees = Links.of(graph).degrees
    return float(probability * np.sum(degrees * (1 - probability) ** degrees))


def expected_gap(graph: Any, probability: float, mixing: MixingRule = laplacian_weights) -> float:
    """Return 1 − ρ(E[W] − 11ᵀ/N) when every node transmits with `probability`."""
    from mpigc.network.spectrum import spectral_gap

    channel = RandomAccess(Links.of(graph), probability)
    return spectral_gap(channel.links, channel.success * mixing(channel))


def throughput_optimal_probability(graph: Any) -> float:
    """Return the probability, common to all nodes, that delivers the most packets."""
    links = Links.of(graph)
    return _best_probability(links, lambda chance: expected_throughput(links, chance), points=400)


def spectral_optimal_probability(graph: Any, mixing: MixingRule = laplacian_weights) -> float:
    """Return the probability, common to all nodes, that minimises ρ(E[W] − 11ᵀ/N)."""
    links = Links.of(graph)
    return _best_probability(links, lambda chance: expected_gap(links, chance, mixing), points=24)


def _best_probability(links: Links, merit: Callable[[float], float], points: int) -> float:
    """Find the global maximum of a merit that grows with every link's success probability.

    A link into a node of degree d succeeds most often at p = 1/(1 + d), so the maximum lies between
    those of the largest and the smallest degree. There may be several peaks: scan, then refine.
    """
    degrees = links.degrees[links.degrees > 0]
    if not len(degrees):
        return 0.0
    lowest, highest = 1 / (1 + int(degrees.max())), 1 / (1 + int(degrees.min()))
    if lowest == highest:
        return lowest
    from scipy.optimize import minimize_scalar

    grid = np.geomspace(lowest, highest, points)
    merits = np.array([merit(chance) for chance in grid])
    padded = np.pad(merits, 1)
    peaks = np.flatnonzero((merits >= padded[:-2]) & (merits >= padded[2:]))
    found = [(merits.max(), grid[merits.argmax()])]
    for peak in peaks[np.argsort(-merits[peaks])][:_PEAKS_REFINED]:
        bounds = grid[max(peak - 1, 0)], grid[min(peak + 1, points - 1)]
        best = minimize_scalar(
            lambda chance: -merit(chance), bounds=bounds, options={"xatol": 1e-6 * bounds[0]}
        )
        found.append((-best.fun, best.x))
    return float(max(found)[1])
