"""What a broadcast carries, and how a receiver mixes it into its model.

A packet is a plain row of numbers: the slot's columns of the sender's state and, with tracking,
the same columns of its tracker. Every node draws the columns from the slot number, so a packet
needs no positions, and losing one leaves nothing to repair.
"""

from typing import NamedTuple

import numpy as np

from mpigc.jit import kernel


class Inbox(NamedTuple):
    """One slot's packets for some nodes. Each delivery has one entry in the last three arrays."""

    columns: np.ndarray | None  # of the state; None means all of them
    packets: np.ndarray
    rows: np.ndarray  # of `packets`
    receivers: np.ndarray  # in ascending order, counted from the first of these nodes
    links: np.ndarray  # counted from the first link into these nodes


def pick(vectors: np.ndarray, nodes: np.ndarray, columns: np.ndarray | None) -> np.ndarray:
    return vectors[nodes] if columns is None else vectors[nodes[:, None], columns]


def mix(
    states: np.ndarray, inbox: Inbox, weights: np.ndarray, moves: np.ndarray | None = None
) -> None:
    """Set xᵢ to Σⱼ wᵢⱼ xⱼ + (1 − Σⱼ wᵢⱼ) xᵢ over the packets heard, in the columns that they carry.

    This is equation 8: the weight of a link that failed stays with the receiver. If each node
    heard at most one packet, `moves` may collect the changes of the leading columns.
    """
    columns, packets, rows, receivers, links = inbox
    _mix(states, moves, columns, packets, rows, receivers, weights[links])


@kernel()
def _mix(
    states: np.ndarray,
    moves: np.ndarray | None,
    columns: np.ndarray | None,
    packets: np.ndarray,
    rows: np.ndarray,
    receivers: np.ndarray,
    weights: np.ndarray,
) -> None:
    width = states.shape[1] if columns is None else len(columns)
    real = states.dtype.type
    for delivery, receiver in enumerate(receivers):
        kept = 1.0
        if delivery == 0 or receivers[delivery - 1] != receiver:  # make room for all its packets
            later = delivery
            while later < len(receivers) and receivers[later] == receiver:
                kept -= weights[later]
                later += 1
        state, packet = states[receiver], packets[rows[delivery]]
        own, other = real(kept), real(weights[delivery])
        if moves is not None:
            moved = moves[receiver]
            for entry in range(width - len(state) + len(moved)):
                column = entry if columns is None else columns[entry]
                moved[column] += other * (packet[entry] - state[column])
        for entry in range(width):
            column = entry if columns is None else columns[entry]
            state[column] = own * state[column] + other * packet[entry]
