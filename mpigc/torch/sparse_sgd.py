"""Plain SGD on sparse payloads: touch only the entries that were sent."""

import numpy as np
import torch

from mpigc.compression import SparseCodec
from mpigc.compression.machine import pointer
from mpigc.jit import kernel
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
    factors = np.empty(len(parameters), exchange.layout.dtype)
    for index, (number, parameter) in enumerate(zip(exchange.numbers, parameters, strict=True)):
        group = group_of[number]
        rate = float(group["lr"])
        factors[index] = (rate if group["maximize"] else -rate) / ranks.size()
        if group["weight_decay"] and exchange.used[index]:
            parameter.detach().mul_(1 - rate * group["weight_decay"])
        torch.autograd.graph.increment_version(parameter)
    addresses = np.array([parameter.data_ptr() for parameter in parameters])
    offsets = np.array(exchange.layout.offsets)
    for payload in exchange.payloads:
        _add_entries(addresses, offsets, factors, *codec.unpack(payload))


@kernel()
def _add_entries(
    addresses: np.ndarray,
    offsets: np.ndarray,
    factors: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
) -> None:
    """Add to separate tensors, given flat indices. `indices` and `values` are used up."""
    tensor = 0
    for entry, index in enumerate(indices):
        while index >= offsets[tensor + 1]:
            tensor += 1
        while index < offsets[tensor]:
            tensor -= 1
        indices[entry] = addresses[tensor] + (index - offsets[tensor]) * values.itemsize
        values[entry] *= factors[tensor]
    # Nearly every entry misses the cache. A loop this short keeps many of the misses in flight.
    for entry, value in enumerate(values):
        pointer(indices[entry], value)[0] += value
