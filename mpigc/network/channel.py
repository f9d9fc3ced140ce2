"""The shared medium: who transmits in a slot, and whose packets get through."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from mpigc.errors import InputError
from mpigc.jit import kernel
from mpigc.network.links import Links
from mpigc.randomness import derive_key, generator

NOBODY = -1
EVERY_NEIGHBOUR = -2
MOST_TWO_HOP_PATHS = 2_000_000_000


class Slot(NamedTuple):
    broadcast: np.ndarray  # for each node, whether it transmitted
    heard_from: np.ndarray  # for each node: the sender it decoded, NOBODY or EVERY_NEIGHBOUR
    delivered: np.ndarray  # the links that carried a packet, in ascending order
    collisions: int  # silent nodes with two or more transmitting neighbours


class Channel(Protocol):
    links: Links
    probabilities: np.ndarray  # for each node, the chance that it transmits in a slot
    success: np.ndarray  # for each link, the chance that it carries a packet in a slot
    one_at_a_time: bool  # whether a node decodes at most one packet in a slot

    def draw(self, seed: int, slot: int) -> Slot:
        """Return what happens in a slot: the same wherever and whenever it is asked."""


class RandomAccess:
    """Each node transmits with its own probability, independently of the others.

    Link j → i succeeds with probability pⱼ (1 − pᵢ) Πₖ (1 − pₖ), over i's other neighbours k.
    """

    def __init__(self, links: Links, probabilities: ArrayLike) -> None:
        self.links = links
        self.probabilities = np.full(links.nodes, probabilities, np.float64)
        self.one_at_a_time = True
        self.success = self._success()

    def draw(self, seed: int, slot: int) -> Slot:
        chances = generator(seed, "access", slot).random(self.links.nodes)
        return resolve(self.links, chances < self.probabilities)

    def _success(self) -> np.ndarray:
        links, chance = self.links, self.probabilities

        def over_other_neighbours(values: np.ndarray) -> np.ndarray:
            sent = values[links.senders]
            return links.sum_incoming(sent)[links.receivers] - sent

        jams = chance == 1  # counted apart, since the logarithm of their silence is −∞
        others_silent = np.exp(over_other_neighbours(np.log1p(-np.where(jams, 0, chance))))
        others_silent[over_other_neighbours(jams) > 0] = 0
        return chance[links.senders] * (1 - chance[links.receivers]) * others_silent


class Scheduled:
    """Nodes within two hops have different colours, and one colour transmits in each slot.

    The colour is drawn at random: in a fixed order, some nodes would count far more than others.
    """

    def __init__(self, links: Links) -> None:
        if (paths := int(np.square(links.degrees).sum())) > MOST_TWO_HOP_PATHS:
            raise InputError(
                f"network.access = 'scheduled' would colour {paths:,} two-hop paths, and the limit "
                f"is {MOST_TWO_HOP_PATHS:,}. Use a sparser graph or another kind of access."
            )
        self.links = links
        hubs_first = np.argsort(-links.degrees, kind="stable")
        self.colours = _colour_two_hops(links.starts, links.senders, hubs_first)
        self.period = int(self.colours.max()) + 1
        self.probabilities = np.full(links.nodes, 1 / self.period)
        self.one_at_a_time = True
        self.success = np.full(len(links), 1 / self.period)

    def draw(self, seed: int, slot: int) -> Slot:
        return resolve(self.links, self.colours == derive_key(seed, "access", slot) % self.period)


class Ideal:
    """Every node hears every neighbour in every slot, as over wires."""

    def __init__(self, links: Links) -> None:
        self.links = links
        self.probabilities = np.ones(links.nodes)
        self.one_at_a_time = False
        self.success = np.ones(len(links))
        heard_from = np.full(links.nodes, EVERY_NEIGHBOUR, np.int32)
        self._slot = Slot(np.ones(links.nodes, bool), heard_from, np.arange(len(links)), 0)

    def draw(self, seed: int, slot: int) -> Slot:
        return self._slot


def resolve(links: Links, broadcast: np.ndarray) -> Slot:
    """A node decodes a packet if it is silent and exactly one of its neighbours transmits."""
    return Slot(broadcast, *_resolve(links.starts, links.senders, links.reverse, broadcast))


@kernel()
def _resolve(
    starts: np.ndarray, neighbours: np.ndarray, reverse: np.ndarray, broadcast: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    nodes = len(broadcast)
    arrivals = np.zeros(nodes, np.int32)
    carriers = np.empty(nodes, np.int64)
    for sender in range(nodes):
        if broadcast[sender]:
            for link in range(starts[sender], starts[sender + 1]):
                arrivals[neighbours[link]] += 1
                carriers[neighbours[link]] = reverse[link]

    heard_from = np.empty(nodes, np.int32)
    deliveries = collisions = 0
    for node in range(nodes):
        heard_from[node] = NOBODY
        if not broadcast[node] and arrivals[node] == 1:
            heard_from[node] = neighbours[carriers[node]]
            carriers[deliveries] = carriers[node]
            deliveries += 1
        collisions += not broadcast[node] and arrivals[node] > 1
    return heard_from, carriers[:deliveries], collisions


@kernel()
def _colour_two_hops(starts: np.ndarray, neighbours: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Colour greedily, without building the graph's square, which one hub makes dense."""
    blank = len(order)
    colours = np.full(blank, blank)
    barred_for = np.full(blank + 1, -1)
    for node in order:
        for near in neighbours[starts[node] : starts[node + 1]]:
            barred_for[colours[near]] = node
            for far in neighbours[starts[near] : starts[near + 1]]:
                barred_for[colours[far]] = node
        colour = 0
        while barred_for[colour] == node:
            colour += 1
        colours[node] = colour
    return colours
