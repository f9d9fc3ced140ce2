"""Models: NumPy ones, PyTorch ones, and the adapter for a user's own PyTorch module."""

from mpigc.models.build import build_model, predict, requirements
from mpigc.models.protocol import Batches, Model

__all__ = ["Batches", "Model", "build_model", "predict", "requirements"]
