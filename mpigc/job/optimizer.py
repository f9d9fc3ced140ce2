"""The `[optimizer]` table."""

from typing import Annotated, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from mpigc.job.table import Table, one_of

Decay = Annotated[float, Field(ge=0, lt=1)]


class OptimizerTable(Table):
    kind: Annotated[str, one_of("sgd", "adamw")] = "sgd"
    learning_rate: NonNegativeFloat = Field(
        default_factory=lambda table: 0.001 if table.get("kind") == "adamw" else 0.1
    )
    momentum: Decay = 0.0
    weight_decay: NonNegativeFloat = 0.0
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    epsilon: PositiveFloat = 1e-8
    batch_size: Annotated[int, Field(ge=1, le=2**31)] | None = None
    local_steps: PositiveInt = 1
    server_learning_rate: PositiveFloat = 1.0
    schedule: Annotated[str, one_of("constant", "cosine", "linear", "step", "inverse")] = "constant"
    warmup_rounds: NonNegativeInt = 0
    decay_rounds: PositiveInt | None = None
    decay_factor: Annotated[float, Field(gt=0, le=1)] = 0.1

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "adamw" and self.momentum:
            raise ValueError("AdamW has no momentum. Set the first of optimizer.betas instead")
        if self.schedule in ("step", "inverse") and self.decay_rounds is None:
            raise ValueError(f"the {self.schedule} schedule needs optimizer.decay_rounds")
        if self.schedule == "constant" and self.decay_rounds is not None:
            raise ValueError("decay_rounds has no effect until optimizer.schedule is set too")
        return self
