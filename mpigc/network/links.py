"""A graph as arrays of directed links, which is all that the channel and the mixing rules need."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mpigc.job.network import Label, edge_list

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Links:
    """Both directions of every edge, sorted by receiver and then by sender.

    Any quantity that belongs to a link, such as its weight, is an array in this order.
    """

    def __init__(self, nodes: int, edges: np.ndarray, labels: Sequence[Label] = ()) -> None:
        first, second = np.asarray(edges, np.int64).reshape(-1, 2).T
        codes = np.concatenate([first * nodes + second, second * nodes + first])
        codes = np.unique(codes[np.tile(first != second, 2)])
        self.nodes = nodes
        self.labels = labels or range(nodes)
        self.receivers, self.senders = np.divmod(codes, nodes)
        self.degrees = np.bincount(self.receivers, minlength=nodes)
        self.starts = np.concatenate([[0], np.cumsum(self.degrees)])

    @classmethod
    def from_pairs(cls, pairs: Sequence[tuple[Label, Label]]) -> Self:
        """Number the nodes in sorted order: by value if all labels are integers, else as text."""
        ends: list[Any] = [str(label) for pair in pairs for label in pair]
        if all(label.removeprefix("-").isdecimal() for label in set(ends)):
            ends = [int(label) for label in ends]
        numbers = {label: number for number, label in enumerate(sorted(set(ends)))}
        return cls(len(numbers), np.array([numbers[label] for label in ends]), list(numbers))

    @classmethod
    def of(cls, graph: Any) -> Self:
        """Accept `Links` or a NetworkX graph."""
        return graph if isinstance(graph, cls) else cls.from_pairs(edge_list(graph))

    def __len__(self) -> int:
        return len(self.senders)

    @property
    def edges(self) -> np.ndarray:
        """Each edge once, as (smaller node, larger node)."""
        return np.column_stack([self.receivers, self.senders])[self.receivers < self.senders]

    @cached_property
    def reverse(self) -> np.ndarray:
        """For each link, the link that runs the other way."""
        return np.argsort(self.senders, kind="stable")

    def into(self, nodes: range) -> slice:
        """Return the links whose receiver is one of some consecutive nodes."""
        return slice(self.starts[nodes.start], self.starts[nodes.stop])

    def sum_incoming(self, values: np.ndarray) -> np.ndarray:
        """Add up one value per link at each receiver."""
        return np.bincount(self.receivers, values, self.nodes)

    def matrix(self, values: np.ndarray) -> "csr_array":
        """Return the sparse matrix (receiver, sender) of the values that are not zero."""
        from scipy.sparse import csr_array

        matrix = csr_array((values, self.senders, self.starts), (self.nodes, self.nodes), copy=True)
        matrix.eliminate_zeros()
        return matrix

    def components(self) -> np.ndarray:
        """Return the number of each node's connected component."""
        from scipy.sparse.csgraph import connected_components

        return connected_components(self.matrix(np.ones(len(self))), directed=False)[1]
