"""A data source of your own: two interleaved spirals.

[data]
source = "examples/spirals.py:load"
options = { turns = 1.5 }
"""

import numpy as np


def load(rows: int = 2000, turns: float = 1.0) -> tuple[tuple, tuple]:
    """Return the training and the test set, each as (features, labels).

    Every rank calls this and must get the same rows, so the generator has a fixed seed.
    """
    random = np.random.default_rng(0)
    return spirals(rows, turns, random), spirals(rows // 4, turns, random)


def spirals(rows: int, turns: float, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    arm = random.integers(2, size=rows)
    radius = random.uniform(0.2, 2, rows)
    angle = np.pi * (turns * radius + arm)
    points = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    return points + random.normal(0, 0.05, points.shape), np.array(["blue", "red"])[arm]
