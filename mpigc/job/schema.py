"""The job's top level, and the pairs of settings that cannot work together."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from mpigc.job.code import CodeTable
from mpigc.job.compression import CompressionTable
from mpigc.job.data import DataTable
from mpigc.job.keys import assign, flatten
from mpigc.job.model import ModelTable
from mpigc.job.network import NetworkTable
from mpigc.job.optimizer import OptimizerTable
from mpigc.job.slurm import SlurmTable
from mpigc.job.stragglers import StragglersTable
from mpigc.job.sweep import SweepTable
from mpigc.job.table import Table, one_of
from mpigc.job.timing import ServerTable, VirtualTable
from mpigc.job.validation import validate

MOST_WORKERS = 1_000_000
MOST_ROUNDS = 1_000_000_000
_AUTOMATIC_EVALUATIONS = 50


class Job(Table):
    """A validated job, with absolute paths and every default filled in."""

    name: Annotated[str, Field(min_length=1)] = "run"
    label: str | None = None
    mode: Annotated[str, one_of("server", "collective", "gossip")] = "server"
    workers: Annotated[int, Field(ge=1, le=MOST_WORKERS)]
    rounds: Annotated[int, Field(ge=1, le=MOST_ROUNDS)] = 100
    seed: NonNegativeInt = 0
    eval_every: PositiveInt | Literal["auto"] = "auto"
    eval_rows: PositiveInt | None = None
    checkpoint_every: NonNegativeInt | Literal["auto"] = "auto"
    clock: Annotated[str, one_of("real", "virtual")] = "real"
    stall_timeout: PositiveFloat = 1800.0
    accept_edits: bool | None = None

    data: DataTable
    model: ModelTable
    optimizer: OptimizerTable = OptimizerTable()
    code: CodeTable = CodeTable()
    stragglers: StragglersTable = StragglersTable()
    server: ServerTable = ServerTable()
    virtual: VirtualTable = VirtualTable()
    compression: CompressionTable = CompressionTable()
    network: NetworkTable = NetworkTable()
    sweep: SweepTable
    slurm: SlurmTable = SlurmTable()

    @property
    def output_name(self) -> str:
        """The default output, without a suffix. It never leads out of the working folder."""
        return PurePath(self.name).name

    @property
    def evaluation_interval(self) -> int:
        if self.eval_every == "auto":
            return max(1, self.rounds // _AUTOMATIC_EVALUATIONS)
        return self.eval_every

    @property
    def compressed(self) -> bool:
        return self.compression.kind != "none"

    @property
    def feedback(self) -> str:
        """The kind of error feedback in force, with `auto` decided."""
        if not self.compressed or self.mode == "gossip":
            return "none"
        if self.compression.feedback != "auto":
            return self.compression.feedback
        # A coded message does not vanish at the optimum, so memory never stops adding noise to
        # it. EF21 sends differences, which do vanish, unless mini-batches keep them large.
        full_batch_coded = self.code.kind != "none" and self.optimizer.batch_size is None
        return "ef21" if full_batch_coded else "memory"

    def to_toml(self) -> str:
        idle = set() if self.mode == "gossip" else {"network"}
        return tomli_w.dumps(self.model_dump(exclude_none=True, exclude=idle))

    @classmethod
    def from_toml(cls, text: str) -> Self:
        return validate(cls, tomllib.loads(text), "the recorded job")

    def flat(self) -> dict[str, Any]:
        """Return every setting that has a value, by dotted key."""
        return dict(flatten(self.model_dump(exclude_none=True, exclude={"sweep"})))

    def replace(self, changes: Mapping[str, Any]) -> Self:
        """Return a copy with dotted keys changed. None puts a key back to its default."""
        tables = self.model_dump(exclude_unset=True, exclude_none=True)
        for key, value in changes.items():
            assign(tables, key, value)
        return validate(type(self), tables, self.name)

    @model_validator(mode="after")
    def _refuse_conflicts(self) -> Self:
        for conflict in self._conflicts():
            raise ValueError(conflict)
        return self

    def _conflicts(self) -> Iterator[str]:
        if (self.server.replies_needed(self.workers) or 0) > self.workers:
            yield (
                f"server.quorum = {self.server.quorum} can never be met by {self.workers} "
                f"workers. The largest that works is {self.workers}"
            )
        server_only = {
            "code.kind": self.code.kind != "none",
            "server.timeout": self.server.timeout is not None,
            "server.quorum": self.server.quorum is not None,
            "compression.downlink": self.compression.downlink != "exact",
        }
        for key, is_set in server_only.items():
            if is_set and self.mode != "server":
                yield (
                    f"{key} needs a server, and {self.mode} mode has none. Remove it, or set "
                    'mode = "server"'
                )
        if self.mode != "gossip" and vars(self.network) != vars(NetworkTable()):
            yield f'[network] has no effect in {self.mode} mode. Remove it, or set mode = "gossip"'
        if self.mode == "gossip":
            yield from self._gossip_conflicts()

    def _gossip_conflicts(self) -> Iterator[str]:
        if self.compression.kind not in ("none", "randpool", "randk"):
            yield (
                f"compression.kind = {self.compression.kind!r} cannot be made right in gossip. "
                "Only the coordinates that were sent are mixed, so choosing them by value leaves "
                "the small ones unmixed, and sending differences needs receivers that never miss "
                "a packet. Use randpool or randk"
            )
        if self.compression.feedback in ("memory", "ef21"):
            yield (
                "a gossiping node cannot know who missed its packet, so it has no error to feed "
                "back. Remove compression.feedback"
            )
        if self.compressed and self.compression.precision:
            yield (
                "a gossiping node takes over most of the model that it hears, so rounding would "
                "erase every small update. Remove compression.precision"
            )
        if self.optimizer.server_learning_rate != 1:
            yield "gossip has no server. Remove optimizer.server_learning_rate"
        if self.stragglers.kind != "none":
            yield (
                "gossip slots wait for nobody, so stragglers have no meaning there. Remove "
                "[stragglers]; network.access decides which packets are lost"
            )
