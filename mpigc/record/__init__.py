"""Run files and checkpoints, and the tables and figures that are made from them."""

from mpigc.record.checkpoint import Checkpoint, checkpoint_path, read_checkpoint
from mpigc.record.files import claim
from mpigc.record.run import Run
from mpigc.record.writer import RunWriter

__all__ = ["Checkpoint", "Run", "RunWriter", "checkpoint_path", "claim", "read_checkpoint"]
