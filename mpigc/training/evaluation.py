"""Evaluation, shared out among the ranks. Each adds up its own rows."""

import math

import numpy as np

from mpigc.cluster.world import deal
from mpigc.data import Dataset, Samples
from mpigc.models import Model


def share_of_test(dataset: Dataset, hand: int, hands: int) -> Samples | None:
    if dataset.test is None:
        return None
    offsets = deal(len(dataset.test), hands)
    return dataset.test.subset(np.arange(offsets[hand], offsets[hand + 1]))


def totals(
    model: Model, state: np.ndarray, train: Samples | None, test: Samples | None
) -> np.ndarray:
    """Return the sums of losses, correct answers and samples: a row for training, one for test."""
    return np.array(
        [model.evaluate(state, part) if part else np.zeros(3) for part in (train, test)]
    )


def metrics(model: Model, state: np.ndarray, sums: np.ndarray) -> dict[str, float]:
    """Turn all ranks' `totals`, added up, into the evaluation's columns."""
    (train_loss, _, train_count), (test_loss, correct, test_count) = sums.tolist()
    return {
        "train_loss": train_loss / train_count + float(model.penalty(state)),
        "test_loss": test_loss / test_count if test_count else math.nan,
        "test_accuracy": correct / test_count if test_count else math.nan,
    }
