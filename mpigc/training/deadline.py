"""How long the server waits for a round's replies."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from mpigc.job import Job

_FIRST_DEADLINE = 30.0  # seconds; nothing is known yet, and the first round loads compiled code
_LONGEST_DEADLINE = 86_400.0
_WINDOW = 15  # rounds
_SLACK = {"real": 5e-3, "virtual": 1e-6}  # seconds; a scheduler's jitter is not straggling


class Deadline(Protocol):
    seconds: float  # infinite if there is no timeout

    def observe(self, latency: np.ndarray, closed_at: float) -> None:
        """Learn from a round. A NaN latency is known only to be above `closed_at`."""

    def state(self) -> dict[str, np.ndarray]: ...

    def restore(self, state: Mapping[str, np.ndarray]) -> None: ...


def build_deadline(job: Job) -> Deadline:
    timeout = job.server.timeout
    if timeout == "auto":
        return AutoDeadline(_SLACK[job.clock])
    return FixedDeadline(math.inf if timeout is None else float(timeout))


class FixedDeadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def observe(self, latency: np.ndarray, closed_at: float) -> None:
        pass

    def state(self) -> dict[str, np.ndarray]:
        return {}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        pass


class AutoDeadline:
    """Follows the median latency over all workers, including those that did not reply.

    Each round proposes twice its median, plus the median's distance from the fastest reply.
    Closing a round hides only the slowest replies, so it never lowers that median. If it hides
    the median too, the closing time stands in, and the deadline at least doubles that time.
    """

    def __init__(self, slack: float) -> None:
        self.seconds = _FIRST_DEADLINE
        self._slack = slack
        self._proposals: deque[float] = deque(maxlen=_WINDOW)

    def observe(self, latency: np.ndarray, closed_at: float) -> None:
        self._proposals.append(_propose(np.sort(latency), closed_at))
        self._update()

    def _update(self) -> None:
        """Rise at once with the latest proposal; fall only when most recent rounds agree."""
        usual = sorted(self._proposals)[(len(self._proposals) - 1) // 2]
        self.seconds = min(max(usual, self._proposals[-1]) + self._slack, _LONGEST_DEADLINE)

    def state(self) -> dict[str, np.ndarray]:
        return {"proposals": np.array(self._proposals)}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._proposals = deque(map(float, state.get("proposals", ())), maxlen=_WINDOW)
        if self._proposals:
            self._update()


def _propose(ascending: np.ndarray, closed_at: float) -> float:
    fastest, median = (
        closed_at if math.isnan(latency) else latency
        for latency in (ascending.item(0), ascending.item((len(ascending) - 1) // 2))
    )
    return 2 * median + (median - fastest)
