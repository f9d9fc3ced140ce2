"""Sums over real ranks, against NumPy's."""

import pytest

RANK = """
import numpy as np
from mpigc.cluster.world import join

world = join()
whole_parts = world.size * (3 << 16)
for dtype in (np.float32, np.float64, np.int32):
    for shape in [(1,), (9000,), (7, 9001), (whole_parts,), (whole_parts + 1,), (1_300_003,)]:
        terms = (100 * np.random.default_rng(0).normal(size=(world.size, *shape))).astype(dtype)
        total = terms[world.rank].copy()
        world.allreduce(total)
        tolerance = 1e-3 if dtype is np.float32 else 1e-11
        np.testing.assert_allclose(total, terms.sum(axis=0, dtype=float), rtol=0, atol=tolerance)
        assert len(set(world.share(total.tobytes()))) == 1
        if dtype is not np.int32:
            world.average(mean := terms[world.rank].copy())
            np.testing.assert_array_equal(mean, total * (1 / world.size))

total = np.full(1 << 17, 3e38, np.float32)
total[0] = np.nan if world.rank == 1 else 0
with np.errstate(all="raise"):
    world.allreduce(total)
assert np.isnan(total[0]) and np.isinf(total[1:]).all()
"""


@pytest.mark.mpi
@pytest.mark.parametrize("ranks", [2, 3, 5])
def test_every_rank_gets_the_same_sum(mpiexec, ranks):
    mpiexec(ranks, "-m", "mpi4py", "-c", RANK)
