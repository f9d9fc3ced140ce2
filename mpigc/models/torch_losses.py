"""The built-in losses of PyTorch models, and what padded sequences need."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from mpigc.data import PADDING
from mpigc.errors import InputError


def trim_padding(tokens: np.ndarray, tags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drop the columns that no sentence of the batch reaches."""
    reached = ((tokens != 0) | (tags != PADDING)).any(axis=0)
    longest = np.flatnonzero(reached).max(initial=0) + 1
    return tokens[:, :longest], tags[:, :longest]


def labelled(outputs: Tensor, targets: Tensor, classifies: bool) -> tuple[Tensor, Tensor]:
    """Return one row of outputs and targets for each sample, or for each real token."""
    per_token = classifies and targets.ndim == 2
    if classifies and per_token != (outputs.ndim == 3):
        raise InputError(
            f"The data has a label for each {'token' if per_token else 'sample'}, but the model "
            f"returns scores of shape {tuple(outputs.shape)}. Set model.kind to a model that "
            f"returns (samples, {'tokens, ' * per_token}classes)."
        )
    if per_token:
        real = targets != PADDING
        return outputs[real], targets[real]
    if not classifies and outputs.numel() == targets.numel():
        # Outputs of shape (n,) would broadcast against targets of (n, 1) to an n × n matrix.
        shape = (len(targets), *outputs.shape[1:])
        return outputs.reshape(shape), targets.reshape(shape)
    return outputs, targets


def squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    if outputs.shape != targets.shape:
        raise ValueError(f"the outputs are {tuple(outputs.shape)}, not {tuple(targets.shape)}")
    return functional.mse_loss(outputs, targets)
