"""The built-in losses of PyTorch models, and what padded sequences need."""

import numpy as np
from torch import Tensor
from torch.nn import functional

PADDING = -100  # the target after a sentence's end; PyTorch's losses skip it by default


def trim_padding(tokens: np.ndarray, tags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drop the columns that no sentence of the batch reaches."""
    longest = np.count_nonzero(tokens, axis=1).max()
    return tokens[:, :longest], tags[:, :longest]


def labelled(outputs: Tensor, targets: Tensor, classifies: bool) -> tuple[Tensor, Tensor]:
    """Return one row of outputs and targets for each sample, or for each real token."""
    if classifies and targets.ndim == 2:
        real = targets != PADDING
        return outputs[real], targets[real]
    return outputs, targets


def squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    # Outputs of shape (n,) would otherwise broadcast against (n, 1) to an n × n matrix.
    return functional.mse_loss(outputs.reshape(targets.shape), targets)
