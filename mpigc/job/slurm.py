"""The `[slurm]` table: what `mpigc submit` asks the scheduler for."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from mpigc.job.table import Table

_TIME = re.compile(r"(?:(\d{1,4})-)?(\d{1,7}(?::\d{1,2}){0,2})", re.ASCII)
_LONGEST_DEFAULT_WARNING = 120


def seconds_of(time: str) -> int:
    """Read a time limit as SLURM does: a lone number is minutes, but hours after `days-`."""
    if not (match := _TIME.fullmatch(time)):
        raise ValueError(f'{time!r} is not a time limit. Write "30", "4:00:00" or "2-12:00:00"')
    days, fields = match[1], [int(field) for field in match[2].split(":")]
    units = (3600, 60, 1) if days or len(fields) == 3 else (60, 1)
    return 86400 * int(days or 0) + sum(map(int.__mul__, fields, units))


def _time_as_text(value: Any) -> Any:
    """TOML reads a bare 30 as a number, and a bare 04:00:00 as a time of day."""
    return value if isinstance(value, str | None) else str(value)


def _check_time(time: str) -> str:
    if seconds_of(time) == 0:
        raise ValueError("the time limit is zero. Leave it out to take the partition's limit")
    return time


def _lines(value: Any) -> Any:
    return value.splitlines() if isinstance(value, str) else value


def _check_one_line(text: str) -> str:
    if not text or not text.isprintable():
        raise ValueError(f"{text!r} must be one line of printable text")
    return text


def _check_flag(flag: str) -> str:
    if not re.match(r"--[a-z][a-z-]*([= ]|$)|-[A-Za-z]", flag):
        raise ValueError(f'{flag!r} is not an sbatch flag. Write each one like "--mem=8G"')
    return flag


Line = Annotated[str, AfterValidator(_check_one_line)]
Flag = Annotated[Line, AfterValidator(_check_flag)]
Time = Annotated[str, BeforeValidator(_time_as_text), AfterValidator(_check_time)]
Count = Annotated[int, Field(ge=1)]


class SlurmTable(Table):
    """Keys that are left out take the cluster's own defaults."""

    nodes: Count | None = None
    ranks: Count | None = None
    cpus_per_rank: Count = 1
    gpus_per_node: Count | None = None
    time: Time | None = None
    partition: Line | None = None
    account: Line | None = None
    setup: Annotated[list[str], BeforeValidator(_lines)] = Field(default_factory=list)
    options: Annotated[list[Flag], BeforeValidator(_lines)] = Field(default_factory=list)
    srun_mpi: Line | None = None
    warning: Annotated[int, Field(ge=1, le=65535)] | None = None
    requeues: Annotated[int, Field(ge=0)] = 10

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.nodes and self.ranks and self.ranks < self.nodes:
            raise ValueError(f"{self.ranks} ranks leave some of {self.nodes} nodes idle")
        if self.time and self.warning and self.warning >= seconds_of(self.time):
            raise ValueError(f"warning must be below the time limit of {seconds_of(self.time)} s")
        return self

    @property
    def warning_seconds(self) -> int:
        """How long before the time limit the job is told to checkpoint."""
        quarter = seconds_of(self.time) // 4 if self.time else _LONGEST_DEFAULT_WARNING
        return self.warning or max(1, min(_LONGEST_DEFAULT_WARNING, quarter))
