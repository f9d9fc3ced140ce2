from pathlib import Path

import numpy as np
import pytest

from mpigc.compression import build_codec
from mpigc.job.compression import CompressionTable
from mpigc.layout import Layout

SIGN = f"{Path(__file__).parents[2]}/examples/sign_compressor.py:ScaledSign"
SHAPES = {
    "wide": (7, 150),
    "scalar": (),
    "empty": (0, 3),
    "kernel": (12, 4, 3, 3),
    "bias": (61,),
    "thin": (40, 2),
    "tiny": (2, 2),
    "long": (70, 71),
}
TABLES = {
    "none": {"kind": "none"},
    "maxpool": {"kind": "maxpool", "stride": 3},
    "maxpool-two-bytes": {"kind": "maxpool", "stride": 17},
    "maxpool-16": {"kind": "maxpool", "stride": 5, "precision": 16},
    "randpool": {"kind": "randpool", "stride": 3},
    "topk": {"kind": "topk", "ratio": 0.05},
    "topk-model-16": {"kind": "topk", "ratio": 0.02, "scope": "model", "precision": 16},
    "randk": {"kind": "randk", "ratio": 0.1},
    "randk-model-16": {"kind": "randk", "ratio": 0.1, "scope": "model", "precision": 16},
    "own": {"kind": SIGN, "options": {"damping": 0.9}},
    "own-model": {"kind": SIGN, "scope": "model"},
}


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


@pytest.fixture(params=TABLES)
def codec(request, dtype):
    """Every kind of codec, on a model with awkward tensors."""
    return build_codec(CompressionTable(**TABLES[request.param]), Layout(SHAPES, dtype))


@pytest.fixture
def gradients(codec):
    """Draw rows of gradients. They are column slices of a wider array, as in training."""
    rng = np.random.default_rng(0)
    size, dtype = codec.layout.size, codec.layout.dtype
    return lambda rows: rng.standard_normal((rows, size + 3), dtype)[:, :size]


@pytest.fixture
def sign_reference():
    return SIGN
