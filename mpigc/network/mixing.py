"""Mixing rules: the weight that a receiver gives to the packet on each link."""

from collections.abc import Callable

import numpy as np

from mpigc.errors import InputError
from mpigc.job.network import KAPPA
from mpigc.network.channel import Channel

MixingRule = Callable[[Channel], np.ndarray]


def laplacian_weights(channel: Channel, epsilon: float | None = None) -> np.ndarray:
    """The paper's W = I − εL: every packet has weight ε, by default 1/(1 + the largest degree)."""
    most = int(channel.links.degrees.max())
    epsilon = epsilon or 1 / (1 + most)
    if not channel.one_at_a_time and epsilon * most >= 1:
        raise InputError(
            f"network.epsilon = {epsilon:g} leaves a node that hears {most} packets at once no "
            f"weight for its own model. Keep it below 1/{most}."
        )
    return np.full(len(channel.links), epsilon)


def balanced_weights(
    channel: Channel, kappa: float = KAPPA, shares: np.ndarray | None = None
) -> np.ndarray:
    """Weights under which node i's long-run influence is πᵢ: its share, by default 1/N.

    With sᵢⱼ the chance that i decodes j, wᵢⱼ = min(πᵢ sᵢⱼ cᵢ, πⱼ sⱼᵢ cⱼ) / (πᵢ sᵢⱼ), so as much
    flows along each edge one way as the other. The cap cᵢ is κ where a node decodes one packet at
    a time, and 1/(1 + dᵢ) where it hears all its neighbours.
    """
    links = channel.links
    caps = np.full(links.nodes, kappa) if channel.one_at_a_time else 1 / (1 + links.degrees)
    rates = channel.success if shares is None else channel.success * shares[links.receivers]
    capacities = rates * caps[links.receivers]
    flows = np.minimum(capacities, capacities[links.reverse])
    return np.divide(flows, rates, out=np.zeros(len(links)), where=rates > 0)
