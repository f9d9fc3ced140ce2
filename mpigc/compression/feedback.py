"""Error feedback for many workers at once: the sender's half and the receiver's.

    memory    c = C(m + g),  m ← m + g − c,  and the receiver uses c
    ef21      c = C(g − h),  h ← h + c on both sides,  and the receiver uses h

With momentum β, g is replaced by the velocity u ← βu + g. An entry that has waited in the memory
has a stale velocity, so *masking* damps u wherever an entry is sent (Lin et al., arXiv 1712.01887).
They clear it. Here it is multiplied by the share of entries that are sent: nearly the same, but
plain momentum when all are. It suits noisy gradients only, because it moves the point of rest.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from mpigc.compression.codec import Codec, DenseCodec
from mpigc.compression.flow import BASE, FINITE, KEPT, PAYLOAD, SOURCES, row_addresses
from mpigc.compression.sparse import SparseCodec
from mpigc.errors import InputError, suggest
from mpigc.jit import kernel

if TYPE_CHECKING:
    from torch import Tensor

_STATE_NAMES = {"none": [], "memory": ["residual"], "ef21": ["estimate"]}


def state_names(feedback: str, momentum: float = 0.0) -> list[str]:
    """Name the vectors that a sender keeps for each stream."""
    if feedback not in _STATE_NAMES:
        raise InputError(f"Feedback {feedback!r} is not known. {suggest(feedback, _STATE_NAMES)}")
    return _STATE_NAMES[feedback] + ["velocity"] * bool(momentum)


def check_state(state: Mapping[str, np.ndarray], names: Sequence[str], shape: tuple) -> None:
    found = {name: tuple(array.shape) for name, array in state.items()}
    if found != (expected := dict.fromkeys(names, shape)):
        raise InputError(
            f"The saved feedback state is {found}, but {expected} is needed. "
            "Use the model, feedback and momentum that it was saved with."
        )


class Encoder:
    """The sender's state for `streams` workers. A vector that is not finite never enters it.

    With `hold`, `encode` leaves the state alone until `commit` says that the reply was used.
    `expendable` lets such a vector spoil its stream's state, for a caller that then stops anyway.
    """

    def __init__(
        self,
        codec: Codec,
        feedback: str,
        streams: int,
        *,
        momentum: float = 0.0,
        masking: bool = False,
        hold: bool = False,
        expendable: bool = False,
    ) -> None:
        self.codec, self.feedback, self.momentum, self.hold = codec, feedback, momentum, hold
        self.masking = masking and bool(momentum) and feedback == "memory"
        # A held change is written to a stream's other side, and a commit only swaps the sides.
        shape = ((1 + hold) * streams, codec.layout.size)
        self.state_names = state_names(feedback, momentum)
        self._vectors = {name: np.zeros(shape, codec.layout.dtype) for name in self.state_names}
        self._side = np.zeros(streams, np.int64)
        self._held = np.zeros(streams, np.bool_)
        # A pass is saved where the payload can show, afterwards, that a vector was finite.
        self._screens_late = (hold or expendable) and not momentum and feedback != "ef21"

    def encode(
        self,
        streams: np.ndarray,
        vectors: np.ndarray,
        keys: np.ndarray,
        out: np.ndarray,
        codec: Codec | None = None,
    ) -> bool:
        """Write each vector's payload to its row of `out`. Return whether all were finite."""
        codec = codec or self.codec
        return self._encode(streams, codec.flow_of_rows(vectors, keys, out), out, codec)

    def encode_tensors(
        self,
        stream: int,
        tensors: Sequence["Tensor | None"],
        key: int,
        out: np.ndarray,
        codec: Codec | None = None,
    ) -> bool:
        """Encode one vector that is given as the layout's tensors, with None for all zeros."""
        from mpigc.compression.tensors import as_dense, host_addresses

        codec, out = codec or self.codec, out[None]
        dense = as_dense(tensors, codec.layout)
        flow = codec.flow_of_tensors(host_addresses(dense, codec.layout), key, out)
        return self._encode(np.array([stream]), flow, out, codec)

    def commit(self, streams: np.ndarray) -> None:
        """Let the latest `encode` of these streams take effect, once."""
        _swap_sides(streams, self._side, self._held)

    def state(self) -> dict[str, np.ndarray]:
        streams = len(self._side)
        rows = self._side * streams + np.arange(streams)
        return {name: vectors[rows] for name, vectors in self._vectors.items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        check_state(state, self.state_names, (len(self._side), self.codec.layout.size))
        self._side[:], self._held[:] = 0, False
        for name, vectors in self._vectors.items():
            vectors[: len(self._side)] = state[name]

    def _encode(self, streams: np.ndarray, flow: np.ndarray, out: np.ndarray, codec: Codec) -> bool:
        if self._screens_late and codec.sends_largest:
            self._select(streams, flow, codec)
            finite = codec.screen(flow, out) if codec.sent_huge(flow) else flow
        else:
            finite = codec.screen(flow, out)
            self._select(
                streams if finite is flow else streams[flow[:, FINITE] == 1], finite, codec
            )
        if finite is not flow and self._vectors:
            self._held[streams[flow[:, FINITE] == 0]] = False
        return finite is flow

    def _select(self, streams: np.ndarray, flow: np.ndarray, codec: Codec) -> None:
        if self.momentum:
            self._feed("velocity", streams, flow)
            codec.keep_all(flow, codec.one * float(self.momentum))
            velocities = flow[:, KEPT].copy()
            flow[:, SOURCES:] = velocities[:, None]
            flow[:, BASE] = flow[:, KEPT] = 0
        if self.feedback == "memory":
            self._feed("residual", streams, flow)
        if self.feedback == "ef21":
            self._send_change(flow, streams, codec)
        else:
            codec.select(flow, codec.one)
        if self.masking and isinstance(codec, SparseCodec):
            codec.damp_sent(velocities, flow[:, PAYLOAD].copy())

    def _send_change(self, flow: np.ndarray, streams: np.ndarray, codec: Codec) -> None:
        self._feed("estimate", streams, flow)
        new, flow[:, KEPT] = flow[:, KEPT].copy(), 0
        codec.select(flow, -codec.one)
        if self.hold:
            flow[:, SOURCES:], flow[:, BASE], flow[:, KEPT] = flow[:, BASE, None], 0, new
            codec.keep_all(flow, codec.one)
        codec.add_each(new, flow[:, PAYLOAD].copy(), np.ones(len(flow)))

    def _feed(self, name: str, streams: np.ndarray, flow: np.ndarray) -> None:
        _point_at(self._vectors[name], streams, self._side, self._held, self.hold, flow)


@kernel()
def _point_at(
    vectors: np.ndarray,
    streams: np.ndarray,
    side: np.ndarray,
    held: np.ndarray,
    hold: bool,
    flow: np.ndarray,
) -> None:
    """Make each stream's vector the BASE of its row, and the place for the next one its KEPT."""
    if len(streams) != len(flow):
        raise ValueError("each vector needs a stream")
    for row, stream in zip(flow, streams):  # noqa: B905
        if not 0 <= stream < len(side):
            raise IndexError("there is no such stream")
        row[BASE] = vectors[side[stream] * len(side) + stream].ctypes.data
        row[KEPT] = vectors[(side[stream] ^ hold) * len(side) + stream].ctypes.data
        held[stream] = hold


@kernel(boundscheck=True)
def _swap_sides(streams: np.ndarray, side: np.ndarray, held: np.ndarray) -> None:
    for stream in streams:
        side[stream] ^= held[stream]
        held[stream] = False


class Combiner:
    """The receiver of all workers' payloads. Under EF21 it holds each worker's estimate."""

    def __init__(self, codec: Codec, feedback: str, workers: int) -> None:
        self.codec = codec
        self._names = [name for name in state_names(feedback) if name == "estimate"]
        self._estimates = np.zeros(
            (workers * len(self._names), codec.layout.size), codec.layout.dtype
        )
        self._dense = DenseCodec(codec.layout)

    def add(
        self,
        target: np.ndarray,
        payloads: np.ndarray,
        workers: np.ndarray,
        weights: np.ndarray,
        codec: Codec | None = None,
    ) -> None:
        """Add the listed workers' weighted messages to `target`. Weight 0 still updates EF21."""
        codec = codec or self.codec
        if not self._names:
            codec.add(target, payloads, workers, weights)
            return
        finite = codec.finite(payloads)[workers]
        estimates = row_addresses(self._estimates, codec.layout.size, codec.layout.dtype, workers)
        codec.add_each(estimates, codec.payload_addresses(payloads, workers), finite * 1.0)
        self._dense.add_at(target, estimates, np.where(finite | (weights == 0), weights, np.nan))

    def state(self) -> dict[str, np.ndarray]:
        return {name: self._estimates.copy() for name in self._names}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        check_state(state, self._names, self._estimates.shape)
        for name in self._names:
            self._estimates[:] = state[name]
