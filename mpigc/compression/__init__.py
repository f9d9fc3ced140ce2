"""Sparsifiers, error feedback and the payloads that they exchange."""

from mpigc.compression.codec import Codec, DenseCodec
from mpigc.compression.custom import Compressor
from mpigc.compression.feedback import Combiner, Encoder
from mpigc.compression.operators import (
    ErrorFeedback,
    MaxPool,
    Payload,
    RandK,
    RandPool,
    TopK,
    build_codec,
    codec_for,
)
from mpigc.compression.patches import ChangeLog, apply_patch, largest_patch
from mpigc.compression.sparse import SparseCodec

__all__ = [
    "ChangeLog",
    "Codec",
    "Combiner",
    "Compressor",
    "DenseCodec",
    "Encoder",
    "ErrorFeedback",
    "MaxPool",
    "Payload",
    "RandK",
    "RandPool",
    "SparseCodec",
    "TopK",
    "apply_patch",
    "build_codec",
    "codec_for",
    "largest_patch",
]
