"""What the tables of a job file share: strict keys, forgiving names, and relative paths."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from mpigc.errors import suggest
from mpigc.plugins import is_reference


class Table(BaseModel):
    """One table of a job file. Validation never opens a file: a run's job is read anywhere."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    # Keys that do nothing under the default `kind`, so that setting one alone is a mistake.
    needs_kind: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="after")
    def _require_kind(self) -> Self:
        given = self.model_fields_set
        if "kind" not in given and (idle := given.intersection(self.needs_kind)):
            raise ValueError(f"{min(idle)} has no effect until this table's kind is set too")
        return self


def _absolute(path: str, info: ValidationInfo) -> str:
    folder = (info.context or {}).get("folder", Path.cwd())
    return str(Path(folder, Path(path).expanduser()).absolute())


def plain_name(text: str) -> str:
    """Spell a name as the built-in ones are spelt."""
    return text.strip().casefold().replace("_", "-")


def one_of(*names: str, references: bool = False, paths: bool = False) -> AfterValidator:
    """Accept a name in any letter case and, if allowed, a user's code or a path."""

    def check(text: str, info: ValidationInfo) -> str:
        if (name := plain_name(text)) in names:
            return name
        if references and is_reference(text):
            return _absolute(text, info) if ".py:" in text else text
        if paths:
            return _absolute(text, info)
        own = " Name your own as 'file.py:name'." if references else ""
        raise ValueError(f"{text!r} is not known. {suggest(text, names)}{own}")

    return AfterValidator(check)


FilePath = Annotated[str, AfterValidator(_absolute)]
Probability = Annotated[float, Field(ge=0, le=1)]
Options = dict[str, Any]  # keyword arguments for a user's own code
