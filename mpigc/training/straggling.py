"""The chance that a reply misses its round, which unbiased decoders correct for."""

import math

import numpy as np

from mpigc.job import Job
from mpigc.training.deadline import build_deadline
from mpigc.training.delays import Delays

_SIMULATED_REPLIES = 20_000
_FEWEST_ROUNDS, _MOST_ROUNDS = 20, 1000


def expected_straggling(job: Job, delays: Delays) -> float:
    """Count only injected delays. A server that waits for everyone has no stragglers."""
    deadline = build_deadline(job)
    quorum = job.server.replies_needed(job.workers)
    if quorum is None and job.server.timeout != "auto":
        return delays.share_beyond(deadline.seconds)

    quorum = quorum or job.workers
    rounds = min(max(_SIMULATED_REPLIES // job.workers, _FEWEST_ROUNDS), _MOST_ROUNDS)
    missed = 0
    for round in range(rounds):
        latency = np.sort(delays.draw(round))
        closed_at = min(
            deadline.seconds, latency[:quorum].max(where=latency[:quorum] < math.inf, initial=0)
        )
        replies = int(latency.searchsorted(closed_at, "right"))
        if job.clock == "real":  # only the virtual clock has ties
            replies = min(replies, quorum)
        latency[replies:] = math.nan
        deadline.observe(latency, closed_at if replies >= quorum else deadline.seconds)
        missed += job.workers - replies
    return missed / (rounds * job.workers)
