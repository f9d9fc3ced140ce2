import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from mpigc.compression import ChangeLog, apply_patch, largest_patch


@given(
    st.integers(0, 3000),
    st.lists(st.sampled_from([0, 0.001, 0.02, 0.3, 0.9, 1]), min_size=1, max_size=4),
    st.sampled_from([np.float32, np.float64]),
)
def test_any_earlier_version_catches_up_to_the_bit(size, shares, dtype):
    rng = np.random.default_rng(size)
    vector = np.zeros(size, dtype)
    log, versions = ChangeLog(vector), {-1: np.ones(size, dtype), 0: vector.copy()}
    for version, share in enumerate(shares, 1):
        changed = rng.random(size) < share
        vector[changed] = rng.choice([0.0, -0.0, np.nan, np.inf, 1.5, -2.25], changed.sum())
        log.update(vector, version)
        versions[version] = vector.copy()
        for since, old in versions.items():
            caught_up = old.copy()
            apply_patch(caught_up, log.patch(since))
            assert caught_up.tobytes() == vector.tobytes()
            assert log.patch(since).nbytes <= largest_patch(size, dtype)


@pytest.mark.parametrize(
    ("share", "bytes_each"), [(0.0001, 6.1), (0.01, 5.1), (0.5, 4.26), (1, 4.01)]
)
def test_the_cost_of_a_changed_entry(share, bytes_each):
    vector = np.zeros(10**6, np.float32)
    log, count = ChangeLog(vector), round(share * len(vector))
    vector[np.random.default_rng(0).choice(len(vector), count, replace=False)] = 1
    log.update(vector, 1)
    assert log.patch(0).nbytes / count <= bytes_each


def test_an_untracked_vector_is_sent_whole():
    log, vector, received = ChangeLog(np.zeros(100), tracked=False), np.eye(100)[7], np.ones(100)
    log.update(vector, 1)
    apply_patch(received, np.concatenate([log.patch(0), np.ones(24, np.uint8)]))
    assert_array_equal(received, vector)


def test_a_truncated_patch_is_refused():
    with pytest.raises(ValueError, match="not a whole patch"):
        apply_patch(np.zeros(100), ChangeLog(np.ones(100)).patch(-1)[:-8])
