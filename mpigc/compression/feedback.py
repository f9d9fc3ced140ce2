"""Error feedback for many workers at once: the sender's half and the receiver's.

    memory    c = C(m + g),  m ← m + g − c,  and the receiver uses c
    ef21      c = C(g − h),  h ← h + c on both sides,  and the receiver uses h

With momentum β, g is replaced by the velocity u ← βu + g. An entry that has waited in the memory
has a stale velocity, so *masking* damps u wherever an entry is sent (Lin et al., arXiv 1712.01887).
They clear it. Here it is multiplied by the share of entries that are sent: nearly the same, but
plain momentum when all are. It suits noisy gradients only, because it moves the point of rest.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from mpigc.compression.codec import Codec, DenseCodec
from mpigc.compression.flow import BASE, KEPT, PAYLOAD, SOURCES, row_addresses
from mpigc.compression.sparse import SparseCodec
from mpigc.errors import InputError, suggest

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


def _addresses(vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return row_addresses(vectors, vectors.shape[1], vectors.dtype, rows)


class Encoder:
    """The sender's state for `streams` workers. A vector that is not finite never enters it.

    With `hold`, `encode` leaves the state alone until `commit` says that the reply was used.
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
    ) -> None:
        self.codec, self.feedback, self.momentum, self.hold = codec, feedback, momentum, hold
        self.masking = masking and bool(momentum) and feedback == "memory"
        # A held change is written to a stream's other side, and a commit only swaps the sides.
        shape = ((1 + hold) * streams, codec.layout.size)
        self.state_names = state_names(feedback, momentum)
        self._vectors = {name: np.zeros(shape, codec.layout.dtype) for name in self.state_names}
        self._side = np.zeros(streams, np.int64)
        self._held = np.zeros(streams, np.bool_)

    def encode(
        self,
        streams: np.ndarray,
        vectors: np.ndarray,
        keys: np.ndarray,
        out: np.ndarray,
        codec: Codec | None = None,
    ) -> np.ndarray:
        """Write each vector's payload to its row of `out`. Return which vectors were finite."""
        codec = codec or self.codec
        return self._encode(streams, codec.flow_of_rows(vectors, keys, out), out, codec)

    def encode_tensors(
        self,
        stream: int,
        tensors: Sequence[np.ndarray | None],
        key: int,
        out: np.ndarray,
        codec: Codec | None = None,
    ) -> bool:
        """Encode one vector that is given as the layout's tensors, with None for all zeros."""
        codec = codec or self.codec
        flow = codec.flow_of_tensors(tensors, key, out[None])
        return bool(self._encode(np.array([stream]), flow, out[None], codec)[0])

    def commit(self, streams: np.ndarray) -> None:
        """Let the latest `encode` of these streams take effect, once."""
        if self._vectors:
            self._side[streams] ^= self._held[streams]
            self._held[streams] = False

    def state(self) -> dict[str, np.ndarray]:
        streams = len(self._side)
        rows = self._side * streams + np.arange(streams)
        return {name: vectors[rows] for name, vectors in self._vectors.items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        check_state(state, self.state_names, (len(self._side), self.codec.layout.size))
        self._side[:], self._held[:] = 0, False
        for name, vectors in self._vectors.items():
            vectors[: len(self._side)] = state[name]

    def _encode(
        self, streams: np.ndarray, flow: np.ndarray, out: np.ndarray, codec: Codec
    ) -> np.ndarray:
        flow, finite = codec.screen(flow, out)
        if self._vectors:
            self._held[streams] = finite & self.hold
            streams = streams[finite]
        if self.momentum:
            flow[:, BASE], flow[:, KEPT] = self._old_and_new("velocity", streams)
            codec.keep_all(flow, codec.one * float(self.momentum))
            flow[:, SOURCES:] = flow[:, KEPT, None]
            flow[:, BASE] = flow[:, KEPT] = 0
        if self.feedback == "memory":
            flow[:, BASE], flow[:, KEPT] = self._old_and_new("residual", streams)
        if self.feedback == "ef21":
            self._send_change(flow, streams, codec)
        else:
            codec.select(flow, codec.one)
        if self.masking and isinstance(codec, SparseCodec):
            codec.damp_sent(self._old_and_new("velocity", streams)[1], flow[:, PAYLOAD].copy())
        return finite

    def _send_change(self, flow: np.ndarray, streams: np.ndarray, codec: Codec) -> None:
        old, new = self._old_and_new("estimate", streams)
        flow[:, BASE] = old
        codec.select(flow, -codec.one)
        if self.hold:
            flow[:, SOURCES:], flow[:, BASE], flow[:, KEPT] = old[:, None], 0, new
            codec.keep_all(flow, codec.one)
        codec.add_each(new, flow[:, PAYLOAD].copy(), np.ones(len(flow)))

    def _old_and_new(self, name: str, streams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        vectors, side, count = self._vectors[name], self._side[streams], len(self._side)
        old = _addresses(vectors, side * count + streams)
        return old, _addresses(vectors, (1 - side) * count + streams) if self.hold else old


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
        estimates = _addresses(self._estimates, workers)
        codec.add_each(estimates, codec.payload_addresses(payloads, workers), finite * 1.0)
        self._dense.add_at(target, estimates, np.where(finite | (weights == 0), weights, np.nan))

    def state(self) -> dict[str, np.ndarray]:
        return {name: self._estimates.copy() for name in self._names}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        check_state(state, self._names, self._estimates.shape)
        for name in self._names:
            self._estimates[:] = state[name]
