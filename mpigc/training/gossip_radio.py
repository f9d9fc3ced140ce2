"""Carrying a slot's packets between ranks."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from mpigc.cluster.world import World, deal
from mpigc.network import Links
from mpigc.network.packets import Inbox

_TAG = 9

Pack = Callable[[np.ndarray], np.ndarray]  # from this rank's nodes to their packets


class Radio:
    """A packet goes to a rank only if a node there decodes it, and then only once.

    Every rank draws the whole slot, so both ends know of each message without asking. A rank waits
    only for the ranks that it exchanges packets with.
    """

    def __init__(self, team: World, links: Links) -> None:
        self._team, self._links = team, links
        self._offsets = deal(links.nodes, team.size)
        self._owners = np.repeat(np.arange(team.size), np.diff(self._offsets))
        self.nodes = range(*self._offsets[team.rank : team.rank + 2])
        self.incoming = links.into(self.nodes)
        self.crossings = 0  # packets that went between any two ranks in the latest slot
        self._requests: list[Any] = []
        self._in_flight: list[np.ndarray] = []

    def transmit(self, delivered: np.ndarray, columns: np.ndarray | None, pack: Pack) -> Inbox:
        """Start the slot's messages. The inbox is whole once `finish` has returned."""
        first, last = delivered.searchsorted((self.incoming.start, self.incoming.stop))
        links = delivered[first:last]
        senders = self._links.senders[links]
        if self._team.size == 1 and len(links) <= self._links.nodes:
            packets, rows = pack(senders), np.arange(len(links))  # copies cost less than sorting
        else:
            heard, rows = np.unique(senders, return_inverse=True)
            packets = self._receive(heard, pack)
            self._send(delivered, pack)
        receivers = self._links.receivers[links] - self.nodes.start
        return Inbox(columns, packets, rows, receivers, links - self.incoming.start)

    def finish(self) -> None:
        if self._requests:
            self._team.wait(self._requests)
            self._requests, self._in_flight = [], []

    def _receive(self, heard: np.ndarray, pack: Pack) -> np.ndarray:
        """Return a row for the packet of each node in `heard`. Each rank's nodes are adjacent."""
        spans = dict(_runs(self._owners[heard]))
        here = spans.pop(self._team.rank, slice(0))
        own = pack(heard[here] - self.nodes.start)
        if not spans:
            return own
        packets = np.empty((len(heard), own.shape[1]), own.dtype)
        packets[here] = own
        for rank, span in spans.items():
            self._requests.append(self._team.receive(packets[span], rank, _TAG))
        return packets

    def _send(self, delivered: np.ndarray, pack: Pack) -> None:
        senders = self._links.senders[delivered]
        destinations = self._owners[self._links.receivers[delivered]]
        leaving = self._owners[senders] != destinations
        routes = np.unique(destinations[leaving] * self._links.nodes + senders[leaving])
        self.crossings = len(routes)
        destinations, senders = np.divmod(routes, self._links.nodes)
        mine = self._owners[senders] == self._team.rank
        senders = senders[mine] - self.nodes.start
        for rank, span in _runs(destinations[mine]):
            self._in_flight.append(pack(senders[span]))
            self._requests.append(self._team.send(self._in_flight[-1], rank, _TAG))


def _runs(ranks: np.ndarray) -> list[tuple[int, slice]]:
    """Return each rank of a sorted array, with the stretch that it fills."""
    if not len(ranks):
        return []
    cuts = [0, *((ranks[1:] != ranks[:-1]).nonzero()[0] + 1).tolist(), len(ranks)]
    return [(int(ranks[start]), slice(start, stop)) for start, stop in pairwise(cuts)]
