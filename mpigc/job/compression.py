"""The `[compression]` table of a job."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mpigc.job.table import Options, Table, one_of

LARGEST_STRIDE = 256  # a position in a window fits two bytes

_POOLS = ("maxpool", "randpool")
_RATIOS = ("topk", "randk")


class CompressionTable(Table):
    kind: Annotated[str, one_of("none", *_POOLS, *_RATIOS, references=True)] = "none"
    stride: Annotated[int, Field(ge=1, le=LARGEST_STRIDE)] = 5
    ratio: Annotated[float, Field(gt=0, le=1)] = 0.01
    feedback: Annotated[str, one_of("auto", "none", "memory", "ef21")] = "auto"
    scope: Annotated[str, one_of("tensor", "model")] = "tensor"
    precision: Literal[16] | None = None
    warmup_rounds: Annotated[int, Field(ge=0)] = 0
    downlink: Annotated[str, one_of("exact", "compressed")] = "exact"
    options: Options = Field(default_factory=dict)

    needs_kind = (
        "stride",
        "ratio",
        "feedback",
        "scope",
        "precision",
        "warmup_rounds",
        "downlink",
        "options",
    )

    @model_validator(mode="after")
    def _refuse_idle_keys(self) -> Self:
        """Refuse what the kind would ignore. `none` takes anything, to be a sweep's baseline."""
        built_in = self.kind in _POOLS + _RATIOS
        if built_in and self.options:
            raise ValueError(f"options are for your own compressor: {self.kind} takes none")
        if self.kind in _POOLS and self.scope == "model":
            raise ValueError(
                f"{self.kind} keeps one entry of each window, so scope = 'model' has no meaning: "
                "remove it, or use topk or randk"
            )
        if not built_in and self.kind != "none" and self.precision:
            raise ValueError("precision is for the built-in kinds: give your own one in options")
        given = self.model_fields_set
        for kinds, used, idle in ((_POOLS, "stride", "ratio"), (_RATIOS, "ratio", "stride")):
            if self.kind in kinds and idle in given and used not in given:
                raise ValueError(f"{self.kind} has no {idle}: set its {used} instead")
        return self
