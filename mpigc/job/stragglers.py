"""The `[stragglers]` table: the delays injected into workers' replies."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from mpigc.job.table import FilePath, Probability, Table, one_of

_KINDS = ("none", "bernoulli", "exponential", "pareto", "persistent", "adversarial", "trace")


class StragglersTable(Table):
    needs_kind = ("probability", "delay", "shape", "duration", "path")

    kind: Annotated[str, one_of(*_KINDS)] = "none"
    probability: Probability | None = None
    delay: Annotated[float, Field(ge=0, allow_inf_nan=True)] = 0.1
    shape: Annotated[float, Field(gt=1)] = 1.5
    duration: Annotated[int, Field(ge=1)] = 50
    path: FilePath | None = None

    @property
    def delayed_share(self) -> float:
        """`probability`, or its default for this kind."""
        if self.kind == "none":
            return 0.0
        if self.probability is not None:
            return self.probability
        return 1.0 if self.kind in ("exponential", "pareto") else 0.1

    @model_validator(mode="after")
    def _check_trace(self) -> Self:
        if self.kind == "trace" and self.path is None:
            raise ValueError("kind 'trace' needs stragglers.path: a run file or a CSV of delays")
        return self
