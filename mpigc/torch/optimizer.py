"""The optimizer wrapper."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from mpigc.compression import Compressor, ErrorFeedback
from mpigc.errors import InputError
from mpigc.randomness import derive_key
from mpigc.torch import ranks
from mpigc.torch.buffers import SharedBuffers
from mpigc.torch.exchange import Exchange, Feedback
from mpigc.torch.replicas import require_alike, start_alike
from mpigc.torch.saved import own_share
from mpigc.torch.sparse_sgd import can_step_sparsely, step_sparsely


class DistributedOptimizer(Optimizer):
    """Make `optimizer` step on the mean of all ranks' gradients, compressed by `compressor`.

    Every rank creates it, and gets rank 0's parameters and buffers. `error_feedback` keeps what
    was not sent for later steps. `momentum` is applied on each rank, before compression. The
    first `warmup_steps` steps are not compressed.
    """

    # GradScaler then calls `step` even after an overflow, which only one rank may have seen.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        optimizer: Optimizer,
        model: nn.Module,
        compressor: Compressor | ErrorFeedback | None = None,
        *,
        error_feedback: bool = True,
        momentum: float = 0.0,
        warmup_steps: int = 0,
    ) -> None:
        # Optimizer.__init__ is left out: groups, state and hooks are the wrapped optimizer's own.
        if not isinstance(optimizer, Optimizer) or not isinstance(model, nn.Module):
            raise InputError(
                "DistributedOptimizer takes a torch optimizer, then a torch.nn.Module."
            )
        if not 0 <= momentum < 1:
            raise InputError(f"momentum is {momentum!r}: use a number from 0 below 1.")
        if isinstance(compressor, ErrorFeedback):
            compressor = compressor.compressor
        self.optimizer, self.compressor, self.warmup_steps = optimizer, compressor, warmup_steps
        self.steps = self.skipped_steps = self.bytes_sent = 0
        self._seed = getattr(compressor, "seed", None) or 0
        self._feedback = "memory" if error_feedback and compressor is not None else "none"
        self._momentum, self._found_alike = momentum, False
        self._averaged: ExitStack | None = None  # from `synchronize` to the next step or backward
        start_alike([*model.parameters(), *model.buffers(), *self._parameters()])
        self._buffers = SharedBuffers(model)
        self._exchange = Exchange(self._trainable(), compressor, self._feedback, momentum)

    def __getattr__(self, name: str) -> Any:
        if name == "optimizer":
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError("A DistributedOptimizer belongs to its ranks. Save its state_dict().")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Exchange the gradients, unless `synchronize` has, and take the same step on every rank.

        With a `closure`, each call of it is followed by an exchange, and its loss is averaged.
        """
        if closure is not None:
            return self.optimizer.step(lambda: self._evaluate(closure))
        if (scale := vars(self).get("grad_scale")) is not None:
            for parameter in self._parameters():
                if parameter.grad is not None:
                    parameter.grad = parameter.grad / scale  # two may share their memory
        if self._averaged is None:
            finite = self._communicate()
            if finite and can_step_sparsely(self.optimizer, self._exchange):
                return step_sparsely(self.optimizer, self._exchange)
            self._assign_means(finite)
        self._forget_average()
        return self.optimizer.step()

    def synchronize(self) -> None:
        """Replace each `.grad` with the mean now, to clip or inspect it before `step`."""
        if self._averaged is None:
            self._assign_means(self._communicate())
            self._averaged = ExitStack()
            for parameter in self._exchange.parameters:
                hook = parameter.register_post_accumulate_grad_hook(self._forget_average)
                self._averaged.callback(hook.remove)

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._forget_average()
        self.optimizer.zero_grad(set_to_none)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.optimizer.add_param_group(param_group)
        start_alike(self.param_groups[-1]["params"])

    def state_dict(self) -> dict[str, Any]:
        """Return the wrapped optimizer's state with this rank's residuals. One rank may call it."""
        return self._state_with({ranks.rank(): self._exchange.feedback()})

    def gathered_state_dict(self) -> dict[str, Any] | None:
        """Return, on rank 0, the state with every rank's residuals. Every rank must call it."""
        ranks.meet(ranks.Meeting.GATHER)
        gathered = ranks.world().gather(self._exchange.feedback())
        return self._state_with(dict(enumerate(gathered))) if gathered else None

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Every rank must load. One whose residuals are not in `state_dict` starts from zero."""
        self.optimizer.load_state_dict({k: v for k, v in state_dict.items() if k != "mpigc"})
        feedback: Feedback = {}
        if saved := state_dict.get("mpigc"):
            self.steps, self._seed = saved["steps"], int(saved["seed"])
            feedback = own_share(saved["feedback"], saved["ranks"])
        self._current_exchange().restore(feedback)

    def _state_with(self, feedback: dict[int, Feedback]) -> dict[str, Any]:
        own = {"steps": self.steps, "seed": str(self._seed), "ranks": ranks.size()}
        return self.optimizer.state_dict() | {"mpigc": own | {"feedback": feedback}}

    def _communicate(self) -> bool:
        """Exchange gradients and buffers. Return whether all ranks' gradients were finite."""
        exchange = self._current_exchange()
        for parameter in self._parameters():
            if not parameter.requires_grad:
                parameter.grad = None  # frozen since `backward`: this is one rank's gradient
        key = derive_key(self._seed, "wrapper", self.steps, ranks.rank())
        finite = exchange.run(key, compress=self.steps >= self.warmup_steps)
        if not self._found_alike:
            require_alike(exchange.parameters)
            self._found_alike = True
        self._buffers.average()
        self.steps += 1
        self.bytes_sent += exchange.codec.nbytes
        if not finite:
            self.skipped_steps += 1
            warnings.warn("A gradient is not finite, so all ranks skip the step.", stacklevel=3)
        return finite

    def _assign_means(self, finite: bool) -> None:
        """Optimizers pass over a parameter that has no gradient, which skips a step."""
        parameters = self._exchange.parameters
        means = self._exchange.mean_gradients() if finite else [None] * len(parameters)
        for parameter, mean in zip(parameters, means, strict=True):
            if mean is None:
                parameter.grad = None
            elif isinstance(self.optimizer, torch.optim.SparseAdam):
                parameter.grad = mean.to(parameter.dtype).to_sparse(1)
            elif mean.dtype == parameter.dtype and parameter.is_contiguous():
                parameter.grad = mean
            else:
                parameter.grad = torch.empty_like(parameter).copy_(mean)

    def _evaluate(self, closure: Callable[[], Any]) -> Any:
        loss = closure()
        self.synchronize()
        self._forget_average()
        return None if loss is None else ranks.mean(loss)

    def _forget_average(self, _parameter: Tensor | None = None) -> None:
        if self._averaged is not None:
            self._averaged.close()
            self._averaged = None

    def _current_exchange(self) -> Exchange:
        """Follow parameters that are frozen, thawed or added during training."""
        trainable = self._trainable()
        if list(trainable) != self._exchange.numbers:
            feedback = self._exchange.feedback()
            self._exchange = Exchange(trainable, self.compressor, self._feedback, self._momentum)
            self._exchange.restore(feedback)
        return self._exchange

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _trainable(self) -> dict[int, Tensor]:
        return {number: p for number, p in enumerate(self._parameters()) if p.requires_grad}
