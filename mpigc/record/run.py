"""A run file, read from Python."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import h5py
import numpy as np

from mpigc.errors import InputError, suggest
from mpigc.job import Job
from mpigc.job.keys import flatten
from mpigc.record import columns, hdf5

if TYPE_CHECKING:
    import scipy.sparse
    import xarray


class Event(NamedTuple):
    round: int  # rounds completed when it happened
    kind: str
    rank: int
    text: str


class Columns(Mapping[str, np.ndarray]):
    """The columns of one table, read when asked for, and as long as when the run was opened."""

    def __init__(self, path: Path, table: h5py.Group) -> None:
        self._path = path
        self._table = table.name
        self._names = columns.column_names(table)
        self.rows = len(table[self._names[0]])

    def read(self, names: Iterable[str], rows: slice = slice(None)) -> dict[str, np.ndarray]:
        """Read some rows of those of `names` that the run has."""
        within = slice(*rows.indices(self.rows))
        with hdf5.open_for_reading(self._path, "run file") as file:
            return {name: file[self._table][name][within] for name in names if name in self}

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise KeyError(f"{self._path} has no {self._table}/{name}. {suggest(name, self)}")
        return self.read([name])[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<{self.rows} rows of {', '.join(self)}>"


class Run:
    """What one run recorded. It may still be going: open it again to see newer rounds.

    Reading needs no MPI, PyTorch, data or user code, and keeps no file open.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._absolute = self.path.absolute()
        with hdf5.open_for_reading(self.path, "run file") as file:
            self.attributes = hdf5.read_attributes(file)
            # By dotted key, and exactly as stored: a report must not depend on today's schema.
            self.settings = dict(flatten(tomllib.loads(self.attributes["job"])))
            self.rounds = Columns(self._absolute, file["rounds"])
            self.evaluations = Columns(self._absolute, file["eval"])
        self.status: str = self.attributes["status"]
        self.error: str | None = self.attributes.get("error")
        # Not the job's clock: a replay runs on the virtual one, but may copy real times.
        self.simulated: bool = self.attributes["clock"] == "virtual"

    def __repr__(self) -> str:
        return f"<Run {str(self.path)!r}: {self.status}, {self.rounds.rows} rounds>"

    @cached_property
    def job(self) -> Job:
        return Job.from_toml(self.attributes["job"])

    @cached_property
    def model(self) -> dict[str, np.ndarray]:
        """The final parameters; in gossip, their mean over the nodes. Empty until the run ends."""
        return self._read("model")

    @cached_property
    def nodes(self) -> dict[str, np.ndarray]:
        """In gossip, every node's final parameters, with the node as the first axis."""
        return self._read("nodes")

    @cached_property
    def events(self) -> list[Event]:
        stored = self._read("events")
        rows = zip(*(stored.get(name, []) for name in Event._fields), strict=True)
        return [Event(int(round), kind, int(rank), text) for round, kind, rank, text in rows]

    @cached_property
    def assignment(self) -> "scipy.sparse.csr_array | None":
        """The code's blocks × workers matrix."""
        from scipy.sparse import csr_array

        with hdf5.open_for_reading(self._absolute, "run file") as file:
            if (group := file.get("code/assignment")) is None:
                return None
            parts = tuple(group[part][...] for part in ("data", "indices", "indptr"))
            return csr_array(parts, shape=tuple(group.attrs["shape"]))

    @cached_property
    def edges(self) -> np.ndarray | None:
        """In gossip, the links as pairs of nodes."""
        return self._read("network").get("edges")

    @cached_property
    def classes(self) -> list[str] | None:
        return self._read("data").get("classes")

    def to_xarray(self) -> "xarray.Dataset":
        """Load `/rounds` along `round` and `worker` (or `node`), and `/eval` along `eval_round`."""
        import xarray

        member = "node" if self.settings["mode"] == "gossip" else "worker"
        variables: dict[str, Any] = {member: np.arange(self.settings["workers"])}
        for table, index in ((self.rounds, "round"), (self.evaluations, "eval_round")):
            for name, values in table.read(table).items():
                column = columns.COLUMNS.get(name, columns.Column(name))
                attributes = {"long_name": column.meaning, "units": column.units}
                dimensions = (index, member)[: values.ndim]
                variables[index if name == "round" else name] = (dimensions, values, attributes)
        return xarray.Dataset(variables, attrs=self.attributes)

    def predict(self, rows: Any, *, scores: bool = False) -> np.ndarray:
        """Predict class names, or regression targets, for an array, a DataFrame or a file.

        Rows are given as they were in the training file. With `scores`, return the model's outputs.
        """
        from mpigc.data import Description
        from mpigc.models import predict

        if self.job.model.uses_torch:
            raise InputError(
                f"{self.path} holds a PyTorch model. Build the module, and give "
                "run.state_dict() to its load_state_dict."
            )
        description = Description.from_arrays(self._read("data"))
        outputs = predict(self.job.model, self._final_model(), description.prepare(rows))
        if scores:
            return outputs
        if description.classes is None:
            return outputs[:, 0] if outputs.shape[1] == 1 else outputs
        return np.array(description.classes)[outputs.argmax(axis=1)]

    def state_dict(self) -> dict[str, Any]:
        """Return the final model as tensors, for `torch.nn.Module.load_state_dict`."""
        import torch

        return {name: torch.tensor(array) for name, array in self._final_model().items()}

    def _final_model(self) -> dict[str, np.ndarray]:
        if not self.model:
            raise InputError(f"{self.path} holds no model: its status is {self.status!r}.")
        return self.model

    def _read(self, group: str) -> dict[str, Any]:
        with hdf5.open_for_reading(self._absolute, "run file") as file:
            return hdf5.read_arrays(file[group]) if group in file else {}
