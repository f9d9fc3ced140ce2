"""The delays injected into workers' replies. Each model is a pure function of the round."""

import math
from pathlib import Path
from typing import Protocol

import numpy as np

from mpigc import textfiles
from mpigc.coding import Code, adversarial_error
from mpigc.errors import InputError
from mpigc.jit import kernel
from mpigc.job.stragglers import StragglersTable
from mpigc.randomness import derive_key, generator, random_bits


class Delays(Protocol):
    def draw(self, round: int) -> np.ndarray:
        """Return each worker's delay in seconds. Infinity means that it never replies."""

    def share_beyond(self, seconds: float) -> float:
        """Return the long-run share of replies that are later than `seconds`, or never come."""


def build_delays(table: StragglersTable, code: Code, seed: int) -> Delays:
    if table.kind == "none":
        return _Repeating(np.zeros((1, code.workers)))
    if table.kind == "trace":
        return _Repeating(_read_trace(Path(str(table.path)), code.workers, table.delay))
    if table.kind == "adversarial":
        delays = np.zeros((1, code.workers))
        delays[0, adversarial_error(code.assignment, table.delayed_share).stragglers] = table.delay
        return _Repeating(delays)
    return _Random(table, code.workers, seed)


class _Repeating:
    def __init__(self, delays: np.ndarray) -> None:
        self._delays = delays

    def draw(self, round: int) -> np.ndarray:
        return self._delays[round % len(self._delays)].copy()

    def share_beyond(self, seconds: float) -> float:
        return float(np.mean((self._delays > seconds) | np.isinf(self._delays)))


class _Random:
    """Each worker draws once for each spell of rounds. Only `persistent` has spells above 1."""

    def __init__(self, table: StragglersTable, workers: int, seed: int) -> None:
        self._probability = table.delayed_share
        self._key = np.uint64(derive_key(seed, "delays"))
        self._spell = table.duration if table.kind == "persistent" else 1
        self._phases = generator(seed, "delay phases").integers(self._spell, size=workers)
        self._delay = table.delay
        self._shape = {"pareto": table.shape, "exponential": math.inf}.get(table.kind, 0.0)

    def draw(self, round: int) -> np.ndarray:
        return _draw(
            self._key, round, self._spell, self._phases, self._probability, self._delay, self._shape
        )

    def share_beyond(self, seconds: float) -> float:
        if self._delay == math.inf:
            return self._probability
        if not (self._shape and self._delay):
            return self._probability * (self._delay > seconds)
        if self._shape == math.inf:
            return self._probability * math.exp(-seconds / self._delay)
        return self._probability * (1 + seconds / (self._delay * (self._shape - 1))) ** -self._shape


@kernel()
def _draw(
    key: np.uint64,
    round: int,
    spell: int,
    phases: np.ndarray,
    probability: float,
    mean: float,
    shape: float,
) -> np.ndarray:
    """Draw from a Pareto II law. An infinite shape is its exponential limit; 0 means constant."""
    delays = np.empty(len(phases))
    for worker in range(len(phases)):
        epoch = round if spell == 1 else (round + phases[worker]) // spell
        bits = random_bits(random_bits(key, np.uint64(epoch)), np.uint64(worker))
        uniform = (np.int64(bits >> np.uint64(12)) + 0.5) / 2.0**52
        delays[worker] = mean if uniform < probability else 0.0
        if shape and uniform < probability:
            tail = np.log(probability / uniform)
            delays[worker] *= tail if shape == np.inf else (shape - 1) * np.expm1(tail / shape)
    return delays


def _read_trace(path: Path, workers: int, overrun: float) -> np.ndarray:
    """Return rounds × workers. A reply that missed its round comes `overrun` after the close."""
    if path.suffix.casefold() in (".h5", ".hdf5"):
        from mpigc.record import Run

        rounds = Run(path).rounds
        if "latency" not in rounds:
            raise InputError(f"stragglers.path: {path} has no latencies. Use a server-mode run.")
        latency = rounds["latency"].astype(np.float64)
        delays = np.where(np.isnan(latency), rounds["closed_at"][:, None] + overrun, latency)
    else:
        delays = textfiles.read_numbers(path)
    if delays.shape[1] != workers or not len(delays):
        raise InputError(
            f"stragglers.path: {path} has {len(delays)} rounds of {delays.shape[1]} delays, but "
            f"the job has {workers} workers. Give a row per round and a column per worker."
        )
    if len(wrong := np.argwhere(delays < 0)):
        raise InputError(
            f"stragglers.path: {path} has the delay {delays[*wrong[0]]} in row {wrong[0, 0] + 1}, "
            f"column {wrong[0, 1] + 1}. Write seconds, or inf for a reply that never comes."
        )
    return delays
