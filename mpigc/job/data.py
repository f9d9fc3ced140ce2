"""The [data] table of a job file."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from mpigc.job.table import Options, Table, one_of
from mpigc.plugins import is_reference

DOWNLOADS = ("mnist", "fashion-mnist", "cifar10", "udpos")
GENERATED = ("gaussian-regression", "node-bias", "clusters")
NAMES = ("digits", *DOWNLOADS, *GENERATED)


def _position_as_name(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


Source = Annotated[str, Field(min_length=1), one_of(*NAMES, references=True, paths=True)]
Column = Annotated[str, BeforeValidator(_position_as_name)]
Columns = Annotated[str | list[Column], BeforeValidator(_position_as_name), Field(min_length=1)]


class DataTable(Table):
    """Where the rows come from, and how they are shared among the blocks."""

    source: Source
    test: Source | None = None
    test_fraction: Annotated[float, Field(ge=0, lt=1)] | None = None
    target: Columns | None = None
    features: Columns | None = None
    ignore: Annotated[list[Column], BeforeValidator(_listed)] | None = None
    group: Column | None = None
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    tokens: bool = False
    standardize: bool = False
    partition: Annotated[str, one_of("auto", "iid", "by-label", "dirichlet")] = "auto"
    alpha: Annotated[float, Field(gt=0)] = 0.5
    options: Options = Field(default_factory=dict)

    @property
    def target_names(self) -> list[str]:
        return _listed(self.target) or []

    @property
    def feature_names(self) -> list[str]:
        return _listed(self.features) or []

    @model_validator(mode="after")
    def _refuse_conflicts(self) -> Self:
        if self.test and self.test_fraction:
            raise ValueError("test and test_fraction both give a test set: remove one")
        if self.features and self.ignore:
            raise ValueError("features and ignore both choose the columns: remove one")
        if self.group and self.partition != "auto":
            raise ValueError("group and partition both share out the rows: remove one")
        if self.options and not (self.source in GENERATED or is_reference(self.source)):
            raise ValueError(
                f"options are for your own 'file.py:name' and for {', '.join(GENERATED)}: "
                "remove them"
            )
        sources = filter(None, (self.source, self.test))
        if all(source in NAMES or is_reference(source) for source in sources):
            for key in ("target", "features", "ignore", "group", "header", "decimal"):
                if getattr(self, key) is not None:
                    raise ValueError(f"{key} applies to files, not to {self.source}: remove it")
        if self.tokens and self.source in NAMES:
            raise ValueError(f"tokens is for your own data, not for {self.source}: remove it")
        return self
