"""The `[server]` and `[virtual]` tables: when a round closes, and what simulated work costs."""

import math
from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, field_validator

from mpigc.job.table import Table


class ServerTable(Table):
    timeout: PositiveFloat | Literal["auto"] | None = None
    quorum: int | float | None = None

    @field_validator("quorum")
    @classmethod
    def _count_or_fraction(cls, quorum: float | None) -> float | None:
        # 1.0 could mean one reply or all of them, so it is neither.
        if quorum is None or (quorum >= 1 if isinstance(quorum, int) else 0 < quorum < 1):
            return quorum
        raise ValueError(
            f"{quorum} is neither a whole count of replies, such as 9, nor a fraction below 1, "
            "such as 0.75. Leave it out to wait for every worker"
        )

    def replies_needed(self, workers: int) -> int | None:
        if isinstance(self.quorum, float):
            return max(1, math.ceil(round(self.quorum * workers, 9)))  # 0.28 * 25 is above 7
        return self.quorum


class VirtualTable(Table):
    seconds_per_sample: NonNegativeFloat = 1e-5
    bandwidth: PositiveFloat = 125e6  # bytes a second: 1 Gbit/s
