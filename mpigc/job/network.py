"""The `[network]` table: who hears whom in gossip mode, when nodes transmit, and how they mix."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from mpigc.errors import suggest
from mpigc.job.table import Options, Table, one_of, plain_name
from mpigc.plugins import is_reference

# The keys that shape each topology.
SHAPE_KEYS = {
    "ring": ("degree",),
    "complete": (),
    "star": (),
    "grid": ("columns",),
    "torus": ("columns",),
    "erdos-renyi": ("degree", "edge_probability"),
    "geometric": ("degree", "radius"),
    "random-regular": ("degree",),
    "barabasi-albert": ("degree",),
    "edges": ("edges",),
}
ACCESS_RULES = ("per-node", "throughput", "spectral", "scheduled", "ideal")
KAPPA = 0.7

Label = int | str


class NetworkTable(Table):
    topology: Annotated[str, one_of(*SHAPE_KEYS, references=True, paths=True)] = "ring"
    degree: Annotated[float, Field(gt=0)] | None = None
    edge_probability: Annotated[float, Field(gt=0, le=1)] | None = None
    radius: Annotated[float, Field(gt=0)] | None = None
    columns: Annotated[int, Field(ge=1)] | None = None
    edges: list[tuple[Label, Label]] | None = None
    options: Options = Field(default_factory=dict)
    seed: int | None = None
    access: str | float | list[float] = "per-node"
    mixing: Annotated[str, one_of("balanced", "laplacian")] = "balanced"
    kappa: Annotated[float, Field(gt=0, le=1)] = KAPPA
    echo: Annotated[float, Field(ge=0, le=3)] = 1.0
    epsilon: Annotated[float, Field(gt=0, le=1)] | None = None
    weighting: Annotated[str, one_of("nodes", "rows")] = "nodes"
    tracking: bool = False
    evaluated_nodes: Annotated[int, Field(ge=1)] = 256

    @property
    def shape(self) -> dict[str, Any]:
        """The keys that were given to shape the topology."""
        keys = sorted({key for keys in SHAPE_KEYS.values() for key in keys})
        return {key: getattr(self, key) for key in keys if getattr(self, key) is not None}

    @property
    def echoes(self) -> bool:
        """The paper's rule and the ideal baseline stay as defined, and tracking needs no echo."""
        plain = self.mixing == "laplacian" or self.access == "ideal" or self.tracking
        return self.echo > 0 and not plain

    @model_validator(mode="before")
    @classmethod
    def _inline_graph(cls, given: Any) -> Any:
        """Turn a NetworkX graph into `edges`, so that the job stays plain TOML."""
        if not isinstance(given, Mapping):
            return given
        if hasattr(given.get("topology"), "is_directed"):
            return {**given, "topology": "edges", "edges": edge_list(given["topology"])}
        return {"topology": "edges", **given} if given.get("edges") is not None else given

    @field_validator("access", mode="before")
    @classmethod
    def _check_access(cls, access: Any) -> Any:
        if isinstance(access, str):
            if (name := plain_name(access)) in ACCESS_RULES:
                return name
            raise ValueError(
                f"{access!r} is neither a rule nor an unquoted probability. "
                f"{suggest(access, ACCESS_RULES)}"
            )
        access = access.tolist() if hasattr(access, "tolist") else access
        for value in access if isinstance(access, list | tuple) else [access]:
            if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
                raise ValueError(f"{value!r} is not a probability: give a number from 0 to 1")
        return access

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if idle := self.shape.keys() - SHAPE_KEYS.get(self.topology, ()):
            users = [name for name, keys in SHAPE_KEYS.items() if min(idle) in keys]
            raise ValueError(
                f"{min(idle)} has no effect on topology {self.topology!r}: remove it, "
                f"or choose from {', '.join(users)}"
            )
        if len(self.shape) > 1:
            raise ValueError(f"{' and '.join(self.shape)} both set the density: keep one")
        if self.topology == "edges" and self.edges is None:
            raise ValueError("topology 'edges' needs the links, as edges = [[0, 1], [1, 2]]")
        if self.options and not is_reference(self.topology):
            raise ValueError("options are passed only to a topology of your own, 'file.py:name'")
        return self

    @model_validator(mode="after")
    def _check_mixing(self) -> Self:
        if self.epsilon is not None and "mixing" not in self.model_fields_set:
            raise ValueError("epsilon has no effect until mixing = 'laplacian' is set too")
        if self.mixing == "laplacian" and self.weighting == "rows":
            raise ValueError("only mixing = 'balanced' can weight the nodes by their rows")
        if self.mixing == "laplacian" and self.tracking:
            raise ValueError("tracking needs mixing = 'balanced', whose flows are symmetric")
        return self


def edge_list(graph: Any) -> list[tuple[Label, Label]]:
    """List a NetworkX graph's links. A node that has none appears linked to itself."""
    if graph.is_directed() and not all(graph.has_edge(b, a) for a, b in graph.edges()):
        raise ValueError(
            "the graph has one-way links, but neighbours hear each other: "
            "make it undirected, as graph.to_undirected() does"
        )
    labels: dict[Any, Label]
    if all(isinstance(node, Integral | str) for node in graph):
        labels = {node: node if isinstance(node, str) else int(node) for node in graph}
    else:  # such as a lattice's coordinates
        comparable = len({type(node) for node in graph}) == 1
        order = sorted(graph) if comparable else graph
        labels = {node: number for number, node in enumerate(order)}
    loners = [(node, node) for node, degree in graph.degree() if degree == 0]
    return [(labels[a], labels[b]) for a, b in [*graph.edges(), *loners]]
