"""Data-parallel training with compressed gradients, in a user's own PyTorch loop."""

from mpigc.models.build import require_torch

require_torch("mpigc.torch")

from mpigc.torch.optimizer import DistributedOptimizer  # noqa: E402
from mpigc.torch.ranks import device, mean, rank, shard, size  # noqa: E402

__all__ = ["DistributedOptimizer", "device", "mean", "rank", "shard", "size"]
