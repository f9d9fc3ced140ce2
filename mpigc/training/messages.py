"""The messages of server mode. Each is one packed buffer."""

import struct
from enum import IntEnum

import numpy as np

from mpigc.compression import Codec, DenseCodec, build_codec, largest_patch
from mpigc.compression.codec import padded
from mpigc.jit import kernel
from mpigc.job import Job
from mpigc.models import Model
from mpigc.randomness import derive_key, subkeys

# Command, round, whether to send the workers' feedback state, and the bytes of the body.
ORDER_HEADER = struct.Struct("=4i")
# What a bundle's replies share, in its first row: the round, the count of rows, the rank's seconds
# of computing and of compressing so far in this round, and whether all are finite.
STAMP = struct.Struct("=iiff?xxx")

_BITMAPS_START = ORDER_HEADER.size
_WORKER_START = STAMP.size  # the worker's number follows, as an int32
_PAYLOAD_START = _WORKER_START + 4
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


@kernel()
def write_order(
    order: np.ndarray,
    header: tuple[int, int, int],
    used: np.ndarray,
    wanted: np.ndarray,
    body: np.ndarray,
) -> None:
    """Write an order to a rank. Any order ends the work and the delays of an earlier one.

    Two bitmaps follow the header, with a bit for each worker of the rank's window: whether its
    reply to the last model was `used`, and whether one is `wanted` now.
    """
    start = _BITMAPS_START + len(used) // 4
    fields = order[:_BITMAPS_START].view(np.int32)
    fields[0], fields[1], fields[2], fields[3] = header[0], header[1], header[2], len(body)
    order[_BITMAPS_START:start] = 0
    for worker in range(len(used)):
        order[_BITMAPS_START + worker // 8] |= used[worker] << worker % 8
        order[_BITMAPS_START + (len(used) + worker) // 8] |= wanted[worker] << worker % 8
    rest = order[start:]
    for index in range(len(body)):
        rest[index] = body[index]


@kernel()
def marked(order: np.ndarray, first_bit: int, workers: np.ndarray) -> np.ndarray:
    """Return those of `workers`, counted from `first_bit` of an order's bitmaps, that are set."""
    found, count = np.empty_like(workers), 0
    for worker in workers:
        bit = first_bit + worker
        found[count] = worker
        count += order[_BITMAPS_START + bit // 8] >> bit % 8 & 1
    return found[:count]


def bitmap_window(workers: range) -> range:
    """Return the workers that a rank's orders have bits for: its own, widened to whole words.

    Neighbouring ranks then share one packed order, and no order grows with the whole job.
    """
    return range(workers.start // _WORD * _WORD, -(-workers.stop // _WORD) * _WORD)


def order_overhead(window: range = range(_WORD)) -> int:
    """Return an order's bytes without its body: by default, to a rank with one worker."""
    return _BITMAPS_START + len(window) // 4


def largest_order(model: Model, window: range) -> int:
    return order_overhead(window) + max(largest_patch(model.size, model.dtype), _LONGEST_OUTCOME)


@kernel()
def name_workers(bundle: np.ndarray, workers: np.ndarray, first: int) -> None:
    """Give each row of a bundle to one of `workers`, which are counted from `first`."""
    for row, worker in enumerate(workers):
        bundle[row, _WORKER_START:_PAYLOAD_START].view(np.int32)[0] = first + worker


@kernel()
def file_bundle(
    bundle: np.ndarray, rows: int, nbytes: int, inbox: np.ndarray, arrivals: np.ndarray, count: int
) -> None:
    """Copy each reply to its worker's row of `inbox`, and list the worker after `count` others."""
    for row in range(rows):
        reply = bundle.reshape(-1)[row * nbytes :]
        worker = arrivals[count + row] = reply[_WORKER_START:_PAYLOAD_START].view(np.int32)[0]
        place = inbox[worker]
        for index in range(0 if place.ctypes.data == reply.ctypes.data else nbytes):
            place[index] = reply[index]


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
            self.first = ReplyFormat(DenseCodec(model.parameters), model)
        self.widest = max(self.first.nbytes, self.usual.nbytes)
        self.most_rows = max(1, _BUNDLE_BYTES // (model.size * model.dtype.itemsize))

    def of(self, round: int) -> ReplyFormat:
        return self.first if round < self._warmup_rounds else self.usual


class CompressionKeys:
    """The keys from which random operators draw their positions, by round and worker."""

    def __init__(self, job: Job, codec: Codec, workers: range) -> None:
        self._seed, self._keyed = job.seed, codec.keyed
        self._of_workers = subkeys(derive_key(job.seed, "compression"), np.array(workers))

    def of(self, round: int, slots: np.ndarray) -> np.ndarray:
        """Return the keys of the workers at these places in `workers`."""
        if not self._keyed:
            return self._of_workers[: len(slots)]
        return self._of_workers[slots] ^ np.uint64(derive_key(self._seed, "compression", round))
