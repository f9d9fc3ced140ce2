"""Data sets: reading them, describing them, and sharing their rows among blocks."""

from mpigc.data.dataset import Dataset, open_dataset
from mpigc.data.description import Description
from mpigc.data.generated import GaussianRegression
from mpigc.data.labels import PADDING
from mpigc.data.partitions import partition
from mpigc.data.samples import ArraySamples, Samples

__all__ = [
    "PADDING",
    "ArraySamples",
    "Dataset",
    "Description",
    "GaussianRegression",
    "Samples",
    "open_dataset",
    "partition",
]
