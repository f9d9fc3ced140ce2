"""Polling that answers quickly and still leaves the CPU free."""

import math
import os
import time

QUIET_SECONDS = 0.02  # a shorter wait does not look for other ranks' notices
_SPIN_SECONDS = 2e-3
_LONGEST_SLEEP = 10e-3


class Backoff:
    """The pauses of one wait. Each is a small share of the time already waited."""

    def __init__(self, spin_seconds: float = _SPIN_SECONDS) -> None:
        self._spin_seconds = spin_seconds
        self.restart()

    def restart(self) -> None:
        self._started, self.spinning = time.perf_counter(), True

    def pause(self, at_most: float = math.inf) -> float:
        """Give up the CPU for a moment. Return the seconds waited before this pause."""
        waited = time.perf_counter() - self._started
        self.spinning = waited < self._spin_seconds
        if self.spinning or at_most <= 0:
            os.sched_yield()
        else:
            time.sleep(min(waited / 8, 1e-3 + waited / 500, _LONGEST_SLEEP, at_most))
        return waited
