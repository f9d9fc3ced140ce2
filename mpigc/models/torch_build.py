"""Make the module and the loss that a job names, and try them once before training."""

import inspect
import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mpigc import plugins
from mpigc.data import Description
from mpigc.errors import InputError, suggest
from mpigc.job.model import ModelTable
from mpigc.models.draws import keyed_draws
from mpigc.models.networks import NETWORKS
from mpigc.models.torch_losses import labelled, squared_error
from mpigc.models.torch_model import Loss, TorchModel, Trial
from mpigc.randomness import derive_key

# By default a chunk of a huge batch holds about this many features, within these counts of rows.
CHUNK_FEATURES = 1 << 20
FEWEST_ROWS, MOST_ROWS = 16, 1024

_FACTORY = "Name a function or class that takes (input_shape, outputs) and builds the module."


def build_torch_model(
    table: ModelTable, description: Description, dtype: np.dtype, seed: int, local_rank: int
) -> TorchModel:
    device = local_gpu(local_rank) if table.device == "cuda" else None
    precision = getattr(torch, dtype.name)
    with keyed_draws(derive_key(seed, "initial weights")):
        loss, module_options = _make_loss(table)
        module = _make_module(table, description, module_options).to(precision)
        if isinstance(loss, nn.Module):
            loss.to(precision)
        trial = _try_out(table, description, module, loss, _trial_inputs(description, precision))
    if device is not None:
        torch.backends.cudnn.deterministic = True  # all holders of a block must agree
        for part in (module, loss):
            if isinstance(part, nn.Module):
                part.to(device)
    fitting = CHUNK_FEATURES // math.prod(description.input_shape)
    chunk_rows = table.chunk_size or min(max(fitting, FEWEST_ROWS), MOST_ROWS)
    if trial.smallest_batch > 1 and chunk_rows < 3:
        raise InputError(
            f"model.chunk_size = {chunk_rows} can leave one row in a chunk, which BatchNorm "
            "cannot train on. Use 3 or more."
        )
    return TorchModel(module, loss, table, dtype, trial, chunk_rows, device)


def local_gpu(local_rank: int) -> torch.device:
    """Deal a host's ranks over its visible GPUs, and make this rank's the current one."""
    if not torch.cuda.is_available():
        raise InputError(
            "model.device = 'cuda', but PyTorch finds no GPU on this host. Install a CUDA build "
            "of PyTorch, ask for GPUs with slurm.gpus_per_node, or use model.device = 'cpu'."
        )
    device = torch.device("cuda", local_rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    return device


def _make_loss(table: ModelTable) -> tuple[Loss, dict[str, Any]]:
    """Return the loss, which takes the options that its signature names, and the other options."""
    if table.loss is None or not plugins.is_reference(table.loss):
        return nn.functional.cross_entropy if table.classifies else squared_error, table.options
    loss = plugins.load(table.loss)
    names = inspect.signature(loss).parameters
    own = {name: value for name, value in table.options.items() if name in names}
    others = {name: value for name, value in table.options.items() if name not in names}
    if inspect.isclass(loss):
        return plugins.call(table.loss, **own), others
    return partial(loss, **own) if own else loss, others


def _make_module(table: ModelTable, description: Description, options: dict[str, Any]) -> nn.Module:
    reference = table.kind
    if table.kind in NETWORKS:
        reference = f"mpigc.models.networks:{NETWORKS[table.kind].__name__}"
        _check_options(table.kind, options)
    if isinstance(factory := plugins.load(reference), nn.Module):
        raise InputError(f"model.kind: {table.kind} is a module that is built already. {_FACTORY}")
    names = inspect.signature(factory).parameters
    if not names:
        raise InputError(f"model.kind: {table.kind} takes no arguments. {_FACTORY}")
    if description.vocabulary is not None and "vocabulary_size" in names:
        options = options | {"vocabulary_size": len(description.vocabulary)}
    module = plugins.call(reference, tuple(description.input_shape), description.outputs, **options)
    if not isinstance(module, nn.Module):
        raise InputError(
            f"model.kind: {table.kind} returned {type(module).__name__}. "
            "It must return a torch.nn.Module."
        )
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError(f"model.kind: {table.kind} has no parameter that requires a gradient.")
    # A module in training mode may hold parts that were put in evaluation mode on purpose.
    return (module if module.training else module.train()).cpu()


def _check_options(kind: str, options: dict[str, Any]) -> None:
    """A built-in network's options are sizes, apart from a dropout rate."""
    parameters = inspect.signature(NETWORKS[kind]).parameters.values()
    known = [option.name for option in parameters if option.default is not option.empty]
    for name, value in options.items():
        if name not in known:
            raise InputError(f"model.options.{name} is not known to {kind}. {suggest(name, known)}")
        if name == "dropout":
            if type(value) not in (int, float) or not 0 <= value < 1:
                raise InputError(f"model.options.dropout is {value!r}. Give a rate from 0 below 1.")
        elif type(value) is not int or value < 1:
            raise InputError(f"model.options.{name} is {value!r}. Give a positive integer.")


def _trial_inputs(description: Description, precision: torch.dtype) -> Tensor:
    rows = 2 if description.outputs == 3 else 3  # so that nothing broadcasts by accident
    if description.vocabulary is None:
        return torch.rand(rows, *description.input_shape, dtype=precision)
    return torch.full((rows, *description.input_shape), len(description.vocabulary) - 1)


def _trial_targets(
    table: ModelTable, description: Description, inputs: Tensor, outputs: Tensor
) -> Tensor:
    if not table.classifies:
        return torch.rand(len(inputs), description.outputs, dtype=outputs.dtype)
    per_token = description.vocabulary is not None and outputs.ndim == 3
    return torch.full(inputs.shape[: 1 + per_token], description.outputs - 1)


def _try_out(
    table: ModelTable, description: Description, module: nn.Module, loss: Loss, inputs: Tensor
) -> Trial:
    """See what a training pass does, and leave the buffers as they were."""
    try:
        with torch.no_grad():
            if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
                module(inputs)
            before = {name: buffer.clone() for name, buffer in module.named_buffers()}
            weights = {name: p.clone() for name, p in module.named_parameters() if p.requires_grad}
            if not torch.is_tensor(outputs := module(inputs)):
                raise TypeError(f"forward returns {type(outputs).__name__}, not one tensor")
            targets = _trial_targets(table, description, inputs, outputs)
            value = loss(*labelled(outputs, targets, table.classifies))
    except (RuntimeError, IndexError, TypeError, ValueError) as error:
        raise InputError(
            f"model.kind = {table.kind!r} or its loss fails on {inputs.dtype} inputs of shape "
            f"{tuple(inputs.shape)}, with {description.outputs} outputs: {error}\n"
            "Size the module from the factory's input_shape and outputs. If a loss of your own "
            "compares numbers rather than classes, set model.task = 'regression'."
        ) from error
    if not torch.is_tensor(value) or value.numel() != 1:
        raise InputError(f"model.loss: {table.loss} must return one tensor: the batch's mean loss.")
    for name, old in weights.items():
        if not old.equal(module.get_parameter(name)) and not old.isnan().any():
            raise InputError(
                f"model.kind: {table.kind} changes its parameter {name} in forward, as max_norm "
                "does, so the workers' models would drift apart. Compute the changed tensor as a "
                "new one, or turn the option off."
            )
    changing = [name for name, old in before.items() if not old.equal(module.get_buffer(name))]
    smallest_batch = 1 if _trains_on(module, inputs[:1]) else 2
    for name in changing:
        module.get_buffer(name).copy_(before[name])
    return Trial(changing, smallest_batch)


def _trains_on(module: nn.Module, inputs: Tensor) -> bool:
    try:
        with torch.no_grad():
            module(inputs)
    except ValueError:  # BatchNorm has no variance to divide by
        return False
    return True
