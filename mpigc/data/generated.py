"""Data sets that are drawn from the job's seed."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, ValidationError

from mpigc.data.raw import RawData
from mpigc.errors import InputError, suggest
from mpigc.job.table import Table
from mpigc.randomness import generator

LARGEST_VALUES = 1 << 31

Count = Annotated[int, Field(ge=1)]
Noise = Annotated[float, Field(ge=0)]


class Generated(Table):
    """The fields of each kind are its `data.options`."""

    seed: int = 0

    def raw(self, blocks: int) -> RawData:
        raise NotImplementedError


class GaussianRegression(Generated):
    """Targets x · weight + noise, with x and the weight standard normal and a bias of 0."""

    rows: Count = 2400
    features: Count = 20
    noise: Noise = 1.0

    def true_weight(self) -> np.ndarray:
        return generator(self.seed, "true weight").standard_normal(self.features)

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the features and the targets."""
        _limit(self.rows * self.features)
        random = generator(self.seed, "gaussian-regression")
        features = random.standard_normal((self.rows, self.features))
        # Not a BLAS product, whose last bits depend on the processor and the thread count.
        exact = np.einsum("ij,j->i", features, self.true_weight())
        return features, exact + random.normal(0, self.noise, self.rows)

    def least_squares(self) -> tuple[np.ndarray, float]:
        """Return the weight and bias with the least squared error over all the rows."""
        features, targets = self.arrays()
        solution = np.linalg.lstsq(np.column_stack([features, np.ones(self.rows)]), targets)[0]
        return solution[:-1], float(solution[-1])

    def raw(self, blocks: int) -> RawData:
        return RawData("gaussian-regression", *self.arrays())


class PerNode(Generated):
    """Each node draws its own training rows, and as many test rows."""

    rows_per_node: Count = 100

    def draw(self, nodes: np.ndarray, random: np.random.Generator) -> RawData:
        raise NotImplementedError

    def raw(self, blocks: int) -> RawData:
        _limit(blocks * self.rows_per_node)
        nodes = np.repeat(np.arange(blocks), self.rows_per_node)
        train = self.draw(nodes, generator(self.seed, "node rows"))
        train.test = self.draw(nodes, generator(self.seed, "node test rows"))
        return train


class NodeBias(PerNode):
    """Targets are the node's own value in (-1, 5) plus noise. Only a model's bias can fit them."""

    noise: Noise = 1.0

    def draw(self, nodes: np.ndarray, random: np.random.Generator) -> RawData:
        biases = generator(self.seed, "node biases").uniform(-1, 5, nodes[-1] + 1)
        targets = random.normal(biases[nodes], self.noise)
        return RawData("node-bias", np.zeros((len(nodes), 1)), targets, nodes)


class Clusters(PerNode):
    """Points scattered about one centre per class in (-1, 1)². Node i has class i mod `classes`."""

    classes: Annotated[int, Field(ge=2, le=100_000)] = 4
    features: Annotated[int, Field(ge=1, le=100_000)] = 2
    noise: Noise = 0.2

    def draw(self, nodes: np.ndarray, random: np.random.Generator) -> RawData:
        _limit(max(len(nodes), self.classes) * self.features)
        centres = generator(self.seed, "centres").uniform(-1, 1, (self.classes, self.features))
        labels = nodes % self.classes
        points = random.normal(centres[labels], self.noise)
        names = list(map(str, range(self.classes)))
        return RawData("clusters", points, labels, nodes, classes=names)


KINDS: dict[str, type[Generated]] = {
    "gaussian-regression": GaussianRegression,
    "node-bias": NodeBias,
    "clusters": Clusters,
}


def generate(name: str, options: dict[str, Any], blocks: int, seed: int) -> RawData:
    kind = KINDS[name]
    for key in sorted(options.keys() - kind.model_fields.keys()):
        raise InputError(
            f"data.options.{key} is not an option of {name}. {suggest(key, kind.model_fields)}"
        )
    try:
        settings = kind.model_validate({"seed": seed} | options)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise InputError(f"data.options.{error['loc'][0]}: {error['msg']}.") from None
    return settings.raw(blocks)


def _limit(values: int) -> None:
    if values > LARGEST_VALUES:
        raise InputError(
            f"data.options ask for {values:,} values, and the limit is {LARGEST_VALUES:,} because "
            "every rank draws them all. Ask for fewer, or write the data to an HDF5 file."
        )
