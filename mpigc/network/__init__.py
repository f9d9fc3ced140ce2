"""Broadcast networks with collisions: graphs, channel access and mixing weights.

`topology` (NetworkX) and `spectrum` (SciPy's solvers) are slow to import, so they are not loaded
here.
"""

from mpigc.network.access import (
    expected_gap,
    expected_throughput,
    per_node_probabilities,
    spectral_optimal_probability,
    throughput_optimal_probability,
)
from mpigc.network.build import build_channel, build_mixing, build_network
from mpigc.network.channel import Channel, Ideal, RandomAccess, Scheduled, Slot, resolve
from mpigc.network.links import Links
from mpigc.network.mixing import MixingRule, balanced_weights, laplacian_weights

__all__ = [
    "Channel",
    "Ideal",
    "Links",
    "MixingRule",
    "RandomAccess",
    "Scheduled",
    "Slot",
    "balanced_weights",
    "build_channel",
    "build_mixing",
    "build_network",
    "expected_gap",
    "expected_throughput",
    "laplacian_weights",
    "per_node_probabilities",
    "resolve",
    "spectral_optimal_probability",
    "throughput_optimal_probability",
]
