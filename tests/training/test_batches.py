import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mpigc.job import load_job
from mpigc.training.batches import Sampler, batch_sizes


def job(workers, batch_size, seed=0):
    return load_job(
        {"workers": workers, "seed": seed, "data.source": "digits", "model.kind": "softmax"},
        {"optimizer.batch_size": batch_size},
    )


@given(size=st.integers(1, 300), batch_size=st.integers(1, 40), seed=st.integers(0, 99))
def test_each_epoch_reads_every_row_once(size, batch_size, seed):
    sampler = Sampler(job(1, batch_size, seed), np.array([size]), np.array([0]))
    steps = -(-2 * size // min(size, batch_size))
    rows = np.concatenate([sampler.draw(step, np.array([0])).rows for step in range(steps)])
    for epoch in rows[: 2 * size].reshape(2, size):
        assert sorted(epoch) == list(range(size))


def test_every_row_is_equally_likely_to_come_first():
    sampler = Sampler(job(1, 1), np.array([10]), np.array([0]))
    firsts = [sampler.draw(10 * epoch, np.array([0])).rows[0] for epoch in range(5000)]
    assert np.abs(np.bincount(firsts) - 500).max() < 4 * np.sqrt(450)


def test_all_holders_of_a_block_draw_alike():
    sizes = np.array([50, 70, 90])
    one = Sampler(job(3, 8), sizes, np.array([0, 2])).draw(5, np.array([1]))
    other = Sampler(job(3, 8), sizes, np.array([2, 1])).draw(5, np.array([1, 0]))
    np.testing.assert_array_equal(one.rows - 50, other.rows[8:])
    assert one.keys[0] == other.keys[1] != other.keys[0]


def test_a_round_draws_as_many_samples_whatever_the_code():
    assert batch_sizes(job(12, 5), np.full(8, 100)).sum() == 60
    assert batch_sizes(job(12, 5), np.array([3, 100])).tolist() == [3, 30]
