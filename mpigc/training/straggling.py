"""The chance that a reply misses its round, which the unbiased decoders correct for."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mpigc.training.deadline import build_deadline
from mpigc.training.delays import Delays

if TYPE_CHECKING:
    from mpigc.job import Job


def expected_straggling(job: Job, delays: Delays) -> float:
    return 0.0 if job.server.timeout is None and job.server.quorum is None else delays.probability
