"""A user's file, with what tends to go wrong in data-parallel training."""

import random

import numpy as np
import torch
from torch import nn


class Awkward(nn.Module):
    """Frozen, unused and tied parameters, BatchNorm, a constant buffer and a replaced one."""

    def __init__(self, input_shape, outputs, dropout=0.0):
        super().__init__()
        self.frozen = nn.Linear(input_shape[0], 5).requires_grad_(False)
        self.first, self.second, self.unused = nn.Linear(5, 5), nn.Linear(5, 5), nn.Linear(2, 2)
        self.second.weight = self.first.weight
        self.norm, self.dropout = nn.BatchNorm1d(5, momentum=0.3), nn.Dropout(dropout)
        self.fixed_norm = nn.BatchNorm1d(5).eval()
        self.output = nn.LazyLinear(outputs)
        self.register_buffer("constant", torch.arange(5.0))
        self.register_buffer("typical", torch.zeros(()))

    def forward(self, features):
        hidden = self.norm(self.first(self.frozen(features.mul_(2)) + self.constant)).tanh()
        if self.training:
            self.typical = 0.5 * self.typical + hidden.detach().abs().mean()
        return self.output(self.dropout(self.fixed_norm(self.second(hidden))))


class Noisy(nn.Linear):
    def __init__(self, input_shape, outputs):
        super().__init__(input_shape[0], outputs)

    def forward(self, features):
        return super().forward(features) * (random.random() + np.random.random())


def linear(input_shape, outputs):
    return nn.Linear(input_shape[0], outputs)


def bag_of_words(input_shape, outputs, vocabulary_size):
    return nn.EmbeddingBag(vocabulary_size, outputs, padding_idx=0, sparse=True)


def flat_output(input_shape, outputs):
    return nn.Sequential(nn.Linear(input_shape[0], 1), nn.Flatten(0))


def too_few_outputs(input_shape, outputs):
    return nn.Linear(input_shape[0], outputs - 1)


def not_a_module(input_shape, outputs):
    return "a network"


def power_loss(outputs, targets, power=2):
    return (outputs - targets).abs().pow(power).mean()


def unreduced_loss(outputs, targets):
    return (outputs - targets) ** 2


class SumOfWeights(nn.Module):
    """Autograd gives both weights one and the same gradient, in shared memory."""

    def __init__(self, input_shape, outputs):
        super().__init__()
        self.first, self.second = map(nn.Parameter, torch.randn(2, outputs, input_shape[0]))

    def forward(self, features):
        return features @ (self.first.t() + self.second.t())


def renormalised(input_shape, outputs, vocabulary_size):
    return nn.EmbeddingBag(vocabulary_size, outputs, max_norm=0.01)


def without_arguments():
    return ready_made


ready_made = nn.Linear(4, 3)
