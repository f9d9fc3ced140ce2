"""Any `torch.nn.Module` as a Model: its parameters are views of a flat vector."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mpigc.compression.tensors import as_dense
from mpigc.data import ArraySamples, Samples
from mpigc.job.model import TORCH_KINDS, ModelTable
from mpigc.layout import Layout
from mpigc.models.draws import keyed_draws
from mpigc.models.protocol import Batches, chunks, is_decayed, l2_penalty
from mpigc.models.torch_losses import labelled, trim_padding
from mpigc.plugins import is_reference

Loss = Callable[[Tensor, Tensor], Tensor]


class Trial(NamedTuple):
    """What a training pass on made-up samples showed."""

    changing_buffers: list[str]
    smallest_batch: int


class TorchModel:
    """The floating-point buffers that training changes are the model's statistics.

    The others that change count batches. They start each batch from their first value, so that no
    batch depends on those that the rank saw before.
    """

    def __init__(
        self,
        module: nn.Module,
        loss: Loss,
        table: ModelTable,
        dtype: np.dtype,
        trial: Trial,
        chunk_rows: int,
        device: torch.device | None,
    ) -> None:
        self.module, self.loss, self.table = module, loss, table
        self.dtype, self.device, self._chunk_rows = dtype, device, chunk_rows
        self.smallest_batch = trial.smallest_batch
        trainable = {name: p for name, p in module.named_parameters() if p.requires_grad}
        buffers = {name: module.get_buffer(name) for name in trial.changing_buffers}
        running = {name: b for name, b in buffers.items() if b.is_floating_point()}
        self.parameters = Layout({name: tuple(p.shape) for name, p in trainable.items()}, dtype)
        self.statistics = Layout({name: tuple(b.shape) for name, b in running.items()}, dtype)
        self.size = self.parameters.size + self.statistics.size

        self._trainable = list(trainable.values())
        # Buffers are looked up at each use, since a module may replace one rather than update it.
        self._running = [_owner(module, name) for name in running]
        self._counters = [
            (*_owner(module, name), buffer.clone())
            for name, buffer in buffers.items()
            if name not in running
        ]
        self._modes = [(part, part.training) for part in module.modules()]
        tensors = [*trainable.values(), *running.values()]
        self._initial = torch.cat([tensor.detach().flatten() for tensor in tensors]).cpu().numpy()
        self._parameters_at = 0
        module.zero_grad()

    def initial_state(self) -> np.ndarray:
        return self._initial.copy()

    def gradients(self, states: Any, samples: Samples, batches: Batches, out: Any) -> None:
        states, result = torch.as_tensor(states, device=self.device), torch.as_tensor(out)
        for batch in range(len(out)):
            state = states[batch] if states.ndim == 2 else states
            tensors, statistics = self.separate_gradients(state, samples, batches, batch)
            pieces = result[batch].split_with_sizes([*self.parameters.sizes, len(statistics)])
            for piece, tensor in zip(pieces, [*tensors, statistics], strict=True):
                if tensor is None:
                    piece.zero_()
                else:
                    piece.copy_(tensor.view(-1))

    def separate_gradients(
        self, state: Any, samples: Samples, batches: Batches, batch: int
    ) -> tuple[list[Tensor | None], Tensor]:
        """Return a batch's gradients as autograd left them, None if unused, and its statistics."""
        state, rows = torch.as_tensor(state, device=self.device), batches.rows_of(batch)
        self._load(state)
        with self._draws(samples, int(batches.keys[batch])), torch.enable_grad():
            if len(rows) <= self._chunk_rows:
                self.loss(*self._forward(samples, *chunks(rows, len(rows)))).backward()
            else:
                self._accumulate(samples, rows)
        tensors = as_dense([parameter.grad for parameter in self._trainable], self.parameters)
        for number, (parameter, tensor) in enumerate(zip(self._trainable, tensors, strict=True)):
            parameter.grad = None
            if self.table.l2 and is_decayed(parameter.shape):
                # Not in place: autograd may leave two gradients in the same memory.
                tensor = torch.zeros_like(parameter) if tensor is None else tensor
                tensors[number] = tensor.add(parameter.detach(), alpha=self.table.l2)
        running = [getattr(*buffer).detach().flatten() for buffer in self._running]
        return tensors, torch.cat(running) if running else state[:0]

    def evaluate(self, states: Any, samples: Samples) -> np.ndarray:
        if states.ndim == 2:
            return np.array([self.evaluate(state, samples) for state in states]).reshape(-1, 3)
        self._load(torch.as_tensor(states, device=self.device))
        totals = np.array([0, 0 if self.table.classifies else np.nan, 0], dtype=float)
        self.module.eval()
        with self._draws(samples, key=0), torch.no_grad():
            # Results do not depend on these chunks, and smaller ones stay in the cache.
            for rows in chunks(np.arange(len(samples)), -(-self._chunk_rows // 4)):
                outputs, targets = self._forward(samples, rows)
                if count := len(targets):  # a chunk may have no labelled token
                    correct = _correct(outputs, targets) if self.table.classifies else 0
                    totals += (self.loss(outputs, targets).item() * count, correct, count)
        for part, training in self._modes:
            part.training = training
        return totals

    def penalty(self, states: np.ndarray) -> Any:
        return l2_penalty(self.table.l2, self.parameters, states)

    def valid_statistics(self, statistics: np.ndarray) -> bool:
        named = self.statistics.split(statistics)
        variances = (values for name, values in named.items() if name.endswith("running_var"))
        return bool(np.isfinite(statistics).all()) and all((v >= 0).all() for v in variances)

    def export(self, state: np.ndarray) -> dict[str, np.ndarray]:
        self._load(torch.as_tensor(state, device=self.device))
        entries = self.module.state_dict().items()
        return {name: t.numpy(force=True).copy() for name, t in entries if torch.is_tensor(t)}

    def _draws(self, samples: Samples, key: int) -> AbstractContextManager[None]:
        """Only a user's code draws from Python or NumPy, whose generators are slow to seed."""
        own_code = self.table.kind not in TORCH_KINDS or is_reference(self.table.loss or "")
        only_torch = isinstance(samples, ArraySamples) and not own_code
        return keyed_draws(key, self.device, only_torch=only_torch)

    def _accumulate(self, samples: Samples, rows: np.ndarray) -> None:
        """Leave the gradient of the mean loss over samples or tokens, a chunk at a time."""
        count, totals = 0, list(map(torch.zeros_like, self._trainable))
        for parameter, total in zip(self._trainable, totals, strict=True):
            parameter.grad = total
        for chunk in chunks(rows, self._chunk_rows):
            outputs, targets = self._forward(samples, chunk)
            (self.loss(outputs, targets) * len(targets)).backward()
            count += len(targets)
        for total in totals:
            total /= max(1, count)

    def _load(self, state: Tensor) -> None:
        # The views keep their memory alive, so an equal address means the same vector.
        if state.data_ptr() != self._parameters_at:
            self._parameters_at = state.data_ptr()
            views = self.parameters.split(state).values()
            for parameter, view in zip(self._trainable, views, strict=True):
                parameter.data = view
        if self._running:
            copies = self.statistics.split(state[self.parameters.size :].clone())
            for (owner, name), values in zip(self._running, copies.values(), strict=True):
                getattr(owner, name).data = values
        for owner, name, first in self._counters:
            getattr(owner, name).copy_(first)

    def _forward(self, samples: Samples, rows: np.ndarray | slice) -> tuple[Tensor, Tensor]:
        features, targets = samples.batch(rows)
        if not isinstance(features, np.ndarray):
            features = features.toarray()
        elif self.table.classifies and targets.ndim == 2:
            features, targets = trim_padding(features, targets)
        # Copied, because a slice is the data set's own memory and a module may work in place.
        inputs, labels = (torch.tensor(array, device=self.device) for array in (features, targets))
        return labelled(self.module(inputs), labels, self.table.classifies)


def _owner(module: nn.Module, name: str) -> tuple[nn.Module, str]:
    path, _, attribute = name.rpartition(".")
    return module.get_submodule(path), attribute


def _correct(outputs: Tensor, targets: Tensor) -> int:
    """A single score is a logit for class 1, as a user's binary loss has it."""
    scores = outputs.reshape(len(targets), -1)
    predicted = scores.argmax(dim=1) if scores.shape[1] > 1 else scores[:, 0] > 0
    return int((predicted == targets).sum())
