"""The messages of server mode. Each is one packed buffer."""

import struct
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from mpigc.compression import Codec, build_codec, dense_codec, largest_patch
from mpigc.compression.codec import padded
from mpigc.job import Job
from mpigc.models import Model
from mpigc.randomness import derive_key, subkeys

_ORDER_HEADER = struct.Struct("=B?xxiq")  # command, save, round, bytes of the body
_REPLY_HEADER = struct.Struct("=iiff?xxx")  # round, rows, compute and compress seconds, finite
_WORKER_COLUMN = _REPLY_HEADER.size // 4  # the worker's number follows, as an int32
_PAYLOAD_START = _REPLY_HEADER.size + 4
_LONGEST_OUTCOME = 4096
_WORD = 32  # bits: the two bitmaps together keep the body aligned to 8 bytes
_BUNDLE_BYTES = 2 << 20  # of dense vectors: more would fall out of the cache


class Tag(IntEnum):
    ORDER = 1
    REPLY = 2
    EVALUATION = 3
    STATE = 4
    FAREWELL = 5


class Command(IntEnum):
    TRAIN = 0  # the body is a patch from the rank's last model to this round's
    EVALUATE = 1  # the body is a whole model state
    PAUSE = 2
    STOP = 3  # the body is the run's outcome


class Order(NamedTuple):
    """From the server to a rank. Any order ends the work and the delays of an earlier one."""

    command: int
    round: int
    save: bool  # send your workers' feedback state
    used: np.ndarray  # a bit for each worker of the window: its reply to the last model was used
    wanted: np.ndarray  # a bit for each worker: it should reply
    body: np.ndarray

    def pack(self) -> np.ndarray:
        header = _ORDER_HEADER.pack(self.command, self.save, self.round, self.body.size)
        parts = (header, self.used.data, self.wanted.data, self.body.data)
        return np.frombuffer(bytearray().join(parts), np.uint8)

    @classmethod
    def unpack(cls, buffer: np.ndarray, window: range) -> "Order":
        command, save, round, body_bytes = _ORDER_HEADER.unpack_from(buffer.data)
        start, middle = _ORDER_HEADER.size, _ORDER_HEADER.size + len(window) // 8
        stop = order_overhead(window)
        body = buffer[stop : stop + body_bytes]
        return cls(command, round, save, buffer[start:middle], buffer[middle:stop], body)


def bitmap_window(workers: range) -> range:
    """Return the workers that a rank's orders have bits for: its own, widened to whole words.

    Neighbouring ranks then share one packed order, and no order grows with the whole job.
    """
    return range(workers.start // _WORD * _WORD, -(-workers.stop // _WORD) * _WORD)


def order_overhead(window: range = range(_WORD)) -> int:
    """Return an order's bytes without its body: by default, to a rank with one worker."""
    return _ORDER_HEADER.size + len(window) // 4


def largest_order(model: Model, window: range) -> int:
    return order_overhead(window) + max(largest_patch(model.size, model.dtype), _LONGEST_OUTCOME)


class Stamp(NamedTuple):
    """What the replies of one bundle share. Only the first row's is filled in."""

    round: int
    rows: int
    compute_seconds: float  # so far in this round, on this rank
    compress_seconds: float
    finite: bool

    def write(self, bundle: np.ndarray) -> None:
        _REPLY_HEADER.pack_into(bundle.data, 0, *self)

    @classmethod
    def read(cls, bundle: np.ndarray) -> "Stamp":
        return cls._make(_REPLY_HEADER.unpack_from(bundle.data))


class ReplyFormat:
    """A reply is a row of bytes: header, payload, then the statistics, uncompressed.

    Replies that are ready together on one rank travel as the rows of one bundle.
    """

    def __init__(self, codec: Codec, model: Model) -> None:
        self.codec = codec
        self._dtype = model.dtype
        self._statistics_start = _PAYLOAD_START + codec.nbytes
        self._statistics_stop = self._statistics_start + model.statistics.nbytes
        self.nbytes = padded(self._statistics_stop)

    def workers(self, rows: np.ndarray) -> np.ndarray:
        return rows.view(np.int32)[:, _WORKER_COLUMN]

    def payloads(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, _PAYLOAD_START : self._statistics_start]

    def statistics(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, self._statistics_start : self._statistics_stop].view(self._dtype)


class ReplyFormats:
    """A job's replies: dense during the warm-up, and then as `[compression]` says."""

    def __init__(self, job: Job, model: Model) -> None:
        self._warmup_rounds = job.compression.warmup_rounds if job.compressed else 0
        self.usual = ReplyFormat(build_codec(job.compression, model.parameters), model)
        self.first = self.usual
        if self._warmup_rounds:
            self.first = ReplyFormat(dense_codec(model.parameters), model)
        self.widest = max(self.first.nbytes, self.usual.nbytes)
        self.most_rows = max(1, _BUNDLE_BYTES // (model.size * model.dtype.itemsize))

    def of(self, round: int) -> ReplyFormat:
        return self.first if round < self._warmup_rounds else self.usual


class CompressionKeys:
    """The keys from which random operators draw their positions, by round and worker."""

    def __init__(self, job: Job) -> None:
        self._seed = job.seed
        self._of_workers = subkeys(derive_key(job.seed, "compression"), np.arange(job.workers))

    def of(self, round: int, workers: np.ndarray) -> np.ndarray:
        return self._of_workers[workers] ^ np.uint64(derive_key(self._seed, "compression", round))
