"""Which rank takes which saved residuals."""

from collections.abc import Mapping

from mpigc.torch import ranks
from mpigc.torch.exchange import Feedback


def own_share(saved: Mapping[int, Feedback], saved_ranks: int) -> Feedback:
    """Give each saved rank's state to exactly one of today's ranks.

    So a residual is never sent twice, even when every rank loads rank 0's file. On another number
    of ranks the states are rescaled, which keeps their mean.
    """
    share: Feedback = {}
    for rank, feedback in saved.items():
        if rank % ranks.size() == ranks.rank():
            for kind, tensors in feedback.items():
                sums = share.setdefault(kind, {})
                for number, tensor in tensors.items():
                    sums[number] = tensor * (ranks.size() / saved_ranks) + sums.get(number, 0)
    return share
