"""What a run is asked to do. It is light to import, and crosses to launched ranks as JSON."""

import json
from dataclasses import dataclass
from typing import Self

from mpigc.job import Job


@dataclass(frozen=True)
class Request:
    job: Job
    output: str
    resume: bool = False
    overwrite: bool = False
    progress: bool = True
    replay: str | None = None  # the run file whose arrivals to repeat
    last_round: int | None = None  # where that run ended, if before the job's last round
    import_paths: tuple[str, ...] = ()  # where the launching process finds the user's modules

    def to_json(self) -> str:
        return json.dumps(vars(self) | {"job": self.job.to_toml()})

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        return cls(**fields | {"job": Job.from_toml(fields["job"])})
