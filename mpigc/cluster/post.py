"""Messages with callbacks, for a loop that serves many ranks and blocks on none."""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import Protocol

import numpy as np


class Post(Protocol):
    def send(
        self, buffer: np.ndarray, rank: int, tag: int, taken: Callable[[], None] | None = None
    ) -> None:
        """Start a send, and keep `buffer`. `taken` runs once the rank has accepted it."""

    def receive(
        self, buffer: np.ndarray, rank: int, tag: int, arrived: Callable[[np.ndarray], None]
    ) -> None:
        """Await one message that fits in `buffer`. `arrived` gets an array that begins with it."""

    def poll(self, idle: bool = False) -> bool:
        """Run the callbacks that are due. Return whether there were any.

        An `idle` caller, who has nothing else to do, may be kept for some microseconds.
        """

    def open_requests(self) -> int: ...

    def cancel_receives(self) -> None: ...


class LoopbackPost:
    """Hands messages over within one process, without copying them."""

    def __init__(self) -> None:
        self._sends: defaultdict[int, deque] = defaultdict(deque)
        self._receives: defaultdict[int, deque] = defaultdict(deque)

    def send(
        self, buffer: np.ndarray, rank: int, tag: int, taken: Callable[[], None] | None = None
    ) -> None:
        self._sends[tag].append((buffer, taken))

    def receive(
        self, buffer: np.ndarray, rank: int, tag: int, arrived: Callable[[np.ndarray], None]
    ) -> None:
        self._receives[tag].append(arrived)

    def poll(self, idle: bool = False) -> bool:
        for tag, sends in self._sends.items():
            if sends and self._receives[tag]:
                buffer, taken = sends.popleft()
                self._receives[tag].popleft()(buffer)
                if taken:
                    taken()
                return True
        return False

    def open_requests(self) -> int:
        return sum(map(len, [*self._sends.values(), *self._receives.values()]))

    def cancel_receives(self) -> None:
        self._receives.clear()
