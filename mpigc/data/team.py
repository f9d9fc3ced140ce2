"""What opening a data set needs from the ranks that do it together. A `World` provides it."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

Result = TypeVar("Result")

# A pass over a file is cut into this many parts however many ranks share it, so that its result is
# the same to the last bit.
PARTS = 32


class Team(Protocol):
    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def agree(self, step: Callable[[], Result], /) -> Result:
        """Take a step. If it raises InputError on any rank, raise that on all."""

    def share(self, value: Any, /) -> list[Any]:
        """Return every rank's value."""

    def allreduce(self, array: np.ndarray, /) -> None:
        """Sum an array over the ranks, in place."""
