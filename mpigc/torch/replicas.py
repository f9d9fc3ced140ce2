"""Every rank's copy of the model must start out the same."""

import numpy as np
import torch
from torch import Tensor

from mpigc.errors import InputError
from mpigc.torch import ranks


def start_alike(tensors: list[Tensor]) -> None:
    distinct = list(dict.fromkeys(tensors))
    ranks.meet(ranks.Meeting.START)
    described = ranks.world().share(str([(t.shape, t.dtype, t.requires_grad) for t in distinct]))
    for rank, description in enumerate(described):
        if description != described[0]:
            raise InputError(
                f"The model on rank {rank} differs from rank 0's in its tensors' shapes, dtypes "
                "or requires_grad. Build the same model on every rank."
            )
    for tensor in distinct:
        ranks.broadcast(tensor)


def require_alike(parameters: list[Tensor]) -> None:
    """Only gradients travel, so weights that differ at the first step would differ for good."""
    sums = [parameter.detach().cpu().sum(dtype=torch.float64).item() for parameter in parameters]
    first, *others = ranks.world().share(sums)
    for rank, other in enumerate(others, 1):
        if not np.allclose(other, first, rtol=1e-4, atol=1e-4, equal_nan=True):
            raise InputError(
                f"The weights on rank {rank} have come to differ from rank 0's since the optimizer "
                "was wrapped. Load or initialise them before that, or alike on every rank."
            )
