"""The `[code]` table: which blocks each worker holds, and how replies are combined."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from mpigc.job.table import FilePath, Options, Table, one_of
from mpigc.plugins import is_reference

BUILT_IN_CODES = ("none", "graph", "fractional", "cyclic", "bernoulli", "expander", "bibd")
BUILT_IN_DECODERS = ("optimal", "fixed")


class CodeTable(Table):
    needs_kind = ("replication", "graph", "path", "options")

    kind: Annotated[str, one_of(*BUILT_IN_CODES, "matrix", references=True)] = "none"
    replication: Annotated[int, Field(ge=1)] = 3
    graph: Annotated[str, one_of("random", "lps")] = "random"
    path: FilePath | None = None
    options: Options = Field(default_factory=dict)
    decoder: Annotated[str, one_of(*BUILT_IN_DECODERS, references=True)] = "optimal"
    decoder_options: Options = Field(default_factory=dict)
    normalize: bool = False
    straggle_probability: Annotated[float, Field(ge=0, lt=1)] | None = None

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        if self.kind == "matrix" and self.path is None:
            raise ValueError("kind 'matrix' needs code.path: a .npy, .npz, .mtx or CSV file")
        if self.path is not None and self.kind not in ("matrix", "graph", "none"):
            raise ValueError("path is read only by kind 'matrix' or 'graph': remove it")
        if self.path is not None and self.graph == "lps":
            raise ValueError("graph = 'lps' and path both name the graph: remove one")
        if self.options and self.kind != "none" and not is_reference(self.kind):
            raise ValueError("options are for your own kind, 'file.py:name': remove them")
        if self.decoder_options and self.decoder in BUILT_IN_DECODERS:
            raise ValueError("decoder_options are for your own decoder: remove them")
        return self
