"""From the `[model]` table to a model."""

import math
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from mpigc.data import Description
from mpigc.errors import InputError
from mpigc.job.model import LINEAR_KINDS, ModelTable
from mpigc.models import kernels
from mpigc.models.linear import Linear
from mpigc.models.perceptron import Perceptron, forward
from mpigc.models.protocol import Model

DEFAULT_HIDDEN = (128,)
MOST_PARAMETERS = 2**31 - 1


def requirements(table: ModelTable) -> tuple[bool, np.dtype]:
    """Return whether the targets are classes, and the dtype that the features must have."""
    if table.uses_torch:
        require_torch(f"model.kind = {table.kind!r}")
    default = "float64" if table.kind in LINEAR_KINDS else "float32"
    return table.classifies, np.dtype(table.dtype or default)


def require_torch(user: str) -> None:
    if find_spec("torch") is None:
        raise InputError(f"{user} needs PyTorch. Install it with: pip install 'mpigc[torch]'")


def build_model(
    table: ModelTable, description: Description, seed: int, local_rank: int = 0
) -> Model:
    _, dtype = requirements(table)
    _check_fit(table, description)
    if table.uses_torch:
        from mpigc.models.torch_build import build_torch_model

        return build_torch_model(table, description, dtype, seed, local_rank)
    features, outputs = math.prod(description.input_shape), description.outputs
    loss = kernels.SOFTMAX if table.classifies else kernels.SQUARED
    if table.kind == "logistic":
        loss, outputs = kernels.LOGISTIC, 1
    if table.kind == "mlp":
        widths = [features, *(table.hidden or DEFAULT_HIDDEN), outputs]
        model = Perceptron(widths, loss, table, dtype, seed)
    else:
        model = Linear([features, outputs], loss, table, dtype, seed)
    if model.size > MOST_PARAMETERS:
        raise InputError(
            f"Layers of widths {model.widths} have {model.size:,} parameters, and the limit is "
            f"{MOST_PARAMETERS:,}. Use fewer features or a smaller model.hidden."
        )
    return model


def _check_fit(table: ModelTable, description: Description) -> None:
    kind, sentences = table.kind, description.vocabulary is not None
    if sentences and (not table.uses_torch or kind in ("cnn", "resnet20")):
        raise InputError(
            f"model.kind = {kind!r} cannot read sentences. Use 'bilstm' or a PyTorch factory."
        )
    if kind == "bilstm" and not sentences:
        raise InputError(
            "model.kind = 'bilstm' tags sentences, such as data.source = 'udpos' or a CoNLL-U "
            "file, and this data has none. Use 'mlp' for rows of numbers or 'cnn' for images."
        )
    if kind in ("cnn", "resnet20") and len(description.input_shape) not in (2, 3):
        raise InputError(
            f"model.kind = {kind!r} needs images, and these samples have the shape "
            f"{tuple(description.input_shape)}. Use 'mlp', or store each sample as "
            "channels × height × width in an HDF5 or .npz file."
        )
    if kind == "logistic" and description.outputs != 2:
        raise InputError(
            f"model.kind = 'logistic' needs 2 classes, and the data has {description.outputs}. "
            "Use 'softmax' for more classes, or 'least-squares' to predict a number."
        )


def predict(table: ModelTable, arrays: Mapping[str, np.ndarray], features: Any) -> np.ndarray:
    """Apply a NumPy model's exported `arrays`: one logit per class, or the regression's values."""
    prefixes = [""]
    if table.kind == "mlp":
        prefixes = [f"layer{number + 1}." for number in range(len(arrays) // 2)]
    layers = [(arrays[f"{prefix}weight"], arrays[f"{prefix}bias"]) for prefix in prefixes]
    scores = forward(layers, features.reshape(features.shape[0], layers[0][0].shape[1]))[-1]
    return np.hstack([np.zeros_like(scores), scores]) if table.kind == "logistic" else scores
