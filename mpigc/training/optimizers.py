"""Optimizers and learning-rate schedules.

Steps are entry by entry and use only operators, so one optimizer serves a vector, a row for each
of many nodes, or a tensor on a GPU.
"""

import math
from typing import Any

import numpy as np

from mpigc.job.optimizer import OptimizerTable


def learning_rate(table: OptimizerTable, round: int, rounds: int) -> float:
    """Return the rate of `round`, counted from 0."""
    if round < table.warmup_rounds:
        return table.learning_rate * (round + 1) / table.warmup_rounds
    periods = (round - table.warmup_rounds) / (table.decay_rounds or rounds - table.warmup_rounds)
    match table.schedule:
        case "cosine":
            factor = (1 + math.cos(math.pi * min(periods, 1))) / 2
        case "linear":
            factor = max(0, 1 - periods)
        case "step":
            factor = table.decay_factor ** math.floor(periods)
        case "inverse":
            factor = 1 / (1 + periods)
        case _:
            factor = 1
    return table.learning_rate * factor


class Optimizer:
    """SGD with momentum, or AdamW, by PyTorch's conventions."""

    def __init__(self, table: OptimizerTable) -> None:
        self._table = table
        self._moments: dict[str, Any] = {}
        self._steps = 0

    def step(self, parameters: Any, gradient: Any, rate: float) -> None:
        """Move `parameters` in place. `gradient` is used up."""
        table = self._table
        self._steps += 1
        if table.kind == "adamw":
            self._adapt(gradient)
        if table.weight_decay:
            gradient += table.weight_decay * parameters
        if table.momentum:
            gradient[...] = self._accumulate("velocity", table.momentum, gradient)
        gradient *= rate
        parameters -= gradient

    def state(self) -> dict[str, np.ndarray]:
        """Return copies of the moments, which are shaped like the parameters, and `steps`."""
        moments = {name: moment.copy() for name, moment in self._moments.items()}
        return moments | {"steps": np.array(self._steps)}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self._moments = {name: array.copy() for name, array in state.items() if name != "steps"}
        self._steps = int(state["steps"])

    def _adapt(self, gradient: Any) -> None:
        """Replace the gradient with Adam's direction."""
        first_decay, second_decay = self._table.betas
        total = self._accumulate("total", first_decay, gradient)
        gradient *= gradient
        squares = self._accumulate("squares", second_decay, gradient)
        spread = squares * ((1 - second_decay) / (1 - second_decay**self._steps))
        spread **= 0.5
        spread += self._table.epsilon
        gradient[...] = total
        gradient *= (1 - first_decay) / (1 - first_decay**self._steps)
        gradient /= spread

    def _accumulate(self, name: str, decay: float, value: Any) -> Any:
        if name in self._moments:
            self._moments[name] *= decay
            self._moments[name] += value
        else:
            self._moments[name] = value * 1
        return self._moments[name]
