"""A user's own model, loss and Dataset, which examples/own_model.toml names."""

import math

import torch
from torch import nn
from torch.utils.data import Dataset


class Spirals(Dataset):
    """Points on interleaved spirals, one for each class."""

    def __init__(self, points, arms, jitter):
        self.points, self.arms, self.jitter = points, arms, jitter

    def __len__(self):
        return self.points

    def __getitem__(self, index):
        arm, radius = index % self.arms, 0.2 + index / self.points
        angle = 4 * radius + 2 * math.pi * arm / self.arms
        point = radius * torch.tensor([math.cos(angle), math.sin(angle)])
        # mpigc seeds the global generators for each batch: all holders of a block draw alike.
        return point + self.jitter * torch.randn(2), arm


def spirals(points=1500, arms=3, jitter=0.03):
    return Spirals(points, arms, jitter)


def network(input_shape, outputs, width=32):
    return nn.Sequential(
        nn.Linear(input_shape[0], width),
        nn.BatchNorm1d(width),
        nn.ReLU(),
        nn.Linear(width, width),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.Linear(width, outputs),
    )


def focal_loss(outputs, targets, gamma=2.0):
    """Cross-entropy that counts well-classified samples less. It returns the batch's mean."""
    losses = nn.functional.cross_entropy(outputs, targets, reduction="none")
    return ((1 - torch.exp(-losses)) ** gamma * losses).mean()
