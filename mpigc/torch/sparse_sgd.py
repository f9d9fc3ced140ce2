"""Plain SGD on sparse payloads: touch only the entries that were sent."""

import numpy as np
import torch
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from mpigc.compression import SparseCodec
from mpigc.torch import ranks
from mpigc.torch.exchange import Exchange


def can_step_sparsely(optimizer: torch.optim.Optimizer, exchange: Exchange) -> bool:
    return (
        type(optimizer) is torch.optim.SGD
        and not any(group["momentum"] for group in optimizer.param_groups)
        and not optimizer._optimizer_step_pre_hooks  # they expect to find the gradients
        and isinstance(exchange.codec, SparseCodec)
        and exchange.on_host
        and all(p.is_contiguous() and p.dtype == exchange.dtype for p in exchange.parameters)
    )


def step_sparsely(optimizer: torch.optim.Optimizer, exchange: Exchange) -> None:
    """Do what `optimizer.step()` would do with the mean gradients."""
    codec, parameters = exchange.codec, exchange.parameters
    assert isinstance(codec, SparseCodec)
    group_of = [group for group in optimizer.param_groups for _ in group["params"]]
    factors = np.empty(len(parameters))
    for index, (number, parameter) in enumerate(zip(exchange.numbers, parameters, strict=True)):
        group = group_of[number]
        rate = float(group["lr"])
        factors[index] = (rate if group["maximize"] else -rate) / ranks.size()
        if group["weight_decay"] and exchange.used[index]:
            parameter.detach().mul_(1 - rate * group["weight_decay"])
        torch.autograd.graph.increment_version(parameter)
    addresses = np.array([parameter.data_ptr() for parameter in parameters])
    codec.add_to_tensors(addresses, exchange.payloads, factors)
    if _is_watched(optimizer):
        _step_without_gradients(optimizer, parameters)


def _is_watched(optimizer: torch.optim.Optimizer) -> bool:
    """Say whether hooks or a scheduler, which wraps `step`, must see that a step was taken."""
    hooks = (
        optimizer._optimizer_step_post_hooks,
        _global_optimizer_pre_hooks,
        _global_optimizer_post_hooks,
    )
    return "step" in vars(optimizer) or any(hooks)


def _step_without_gradients(
    optimizer: torch.optim.Optimizer, parameters: list[torch.Tensor]
) -> None:
    gradients = [parameter.grad for parameter in parameters]
    for parameter in parameters:
        parameter.grad = None
    optimizer.step()
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
