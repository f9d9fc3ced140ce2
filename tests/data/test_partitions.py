import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mpigc.data import open_dataset, partition
from mpigc.errors import InputError
from mpigc.job.data import DataTable


def split(source, blocks, classification=True, seed=0, **keys):
    """Return each block's rows, and the targets of all the rows."""
    table = DataTable(source=source, **keys)
    dataset = open_dataset(table, classification=classification, blocks=blocks)
    return partition(dataset, table, blocks, seed), dataset.train.batch(slice(None))[1]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(
    labels=st.lists(st.integers(0, 5), max_size=40),
    kind=st.sampled_from(["iid", "by-label", "dirichlet"]),
    alpha=st.sampled_from([1e-4, 0.5, 100]),
    data=st.data(),
)
def test_every_row_has_one_block_and_no_block_is_empty(labels, kind, alpha, data):
    labels = [0, 1, *labels]
    np.savez("d.npz", x=np.zeros(len(labels)), y=labels)
    blocks = data.draw(st.integers(1, len(labels)))
    parts, _ = split("d.npz", blocks, partition=kind, alpha=alpha)
    assert len(parts) == blocks and min(map(len, parts)) >= 1
    assert sorted(np.concatenate(parts)) == list(range(len(labels)))


def test_iid_is_even_and_keyed_by_the_seed():
    first, again, other = (split("digits", 7, seed=seed)[0] for seed in (0, 0, 1))
    assert {len(part) for part in first} == {205, 206}
    assert np.array_equal(first[0], again[0]) and set(first[0]) != set(other[0])


def test_by_label():
    parts, labels = split("digits", 20, partition="by-label")
    assert [set(labels[part]) for part in parts] == [{block // 2} for block in range(20)]
    parts, labels = split("digits", 5, partition="by-label")
    assert [set(labels[part]) for part in parts] == [{2 * n, 2 * n + 1} for n in range(5)]
    parts, targets = split("gaussian-regression", 2, False, partition="by-label")
    assert targets[parts[0]].max() < targets[parts[1]].min()


@pytest.mark.parametrize("alpha", [0.1, 5])
def test_dirichlet_shares_have_the_right_variance(alpha):
    shares = []
    for seed in range(30):
        parts, labels = split("digits", 4, seed=seed, partition="dirichlet", alpha=alpha)
        shares += [np.bincount(labels[part], minlength=10) / np.bincount(labels) for part in parts]
    drawn = 3 / 16 / (4 * alpha + 1)
    assert np.var(shares) == pytest.approx(drawn + (3 / 16 - drawn) / 144, rel=0.15)


@pytest.mark.parametrize("groups", [("10", "9", "2"), ("west", "north", "east")])
def test_groups_are_blocks_in_sorted_order(write, groups):
    rows = "".join(f"{groups[row % 3]},{row},{row}\n" for row in range(6))
    path = write("t.csv", "site,a,y\n" + rows)
    parts, _ = split(path, 3, False, group="site")
    assert [sorted(part) for part in parts] == [[2, 5], [1, 4], [0, 3]]
    held_out, _ = split(path, 3, False, group="site", test_fraction=0.5)
    assert list(map(len, held_out)) == [1, 1, 1]
    with pytest.raises(InputError, match=r"3 groups .* 2 blocks .* workers = 3"):
        split(path, 2, False, group="site")


def test_generated_rows_stay_with_their_nodes_unless_asked():
    parts, labels = split("clusters", 8)
    assert [set(labels[part]) for part in parts] == [{node % 4} for node in range(8)]
    parts, labels = split("clusters", 8, partition="iid")
    assert all(len(set(labels[part])) == 4 for part in parts)


def test_refusals():
    with pytest.raises(InputError, match="1438 training rows, too few for 2000 blocks"):
        split("digits", 2000)
    with pytest.raises(InputError, match="needs one class for each row"):
        split("gaussian-regression", 2, False, partition="dirichlet")


def test_by_label_needs_one_target(load, write):
    path = write("t.csv", "a,y,z\n1,2,3\n4,5,7\n")
    table = DataTable(source=path, partition="by-label")
    with pytest.raises(InputError, match="one target, but there are 2"):
        partition(load(path, False, target=["y", "z"]), table, 2, 0)
