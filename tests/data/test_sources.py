import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from mpigc.data import PADDING, GaussianRegression
from mpigc.errors import InputError
from mpigc.job.data import DataTable

ALL = slice(None)
EXAMPLES = Path(__file__).parents[2] / "examples"
OWN = """
import numpy as np, pandas as pd, scipy.sparse

x, y = np.arange(12.0).reshape(6, 2), np.array([5, 7, 5, 7, 7, 5])

class Noisy:
    def __init__(self, targets=None): self.targets, self.reads = targets, 0
    def __len__(self): return 6
    def __getitem__(self, row):
        self.reads += 1
        return x[row] + self.reads / 1000, int(y[row])

def arrays(): return x, y
def lists(): return x.tolist(), y.tolist()
def frame(): return pd.DataFrame(x, columns=["a", "b"]), pd.Series(y)
def sparse(): return scipy.sparse.coo_matrix(x), y
def items(): return list(zip(x, y))
def tensors():
    import torch
    return torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y))
def noisy(targets=None): return Noisy(targets), Noisy()
def sentences(): return [([4, 2, 9], [1, 3, 1]), ([7], [3])], [([11], [1])]
def frames():
    train = pd.DataFrame(x, columns=["a", "b"])
    return (train, y), (train[["b", "a"]], y)
def nothing(): pass
def unlabelled(): return x, ["a", None, "b", "a", "a", "b"]
"""


def test_digits_are_scikit_learns_with_one_test_set_for_every_seed(load):
    from sklearn.datasets import load_digits

    digits, dataset = load_digits(), load("digits")
    assert (len(dataset.train), len(dataset.test)) == (1438, 359)
    assert sorted([*dataset.train.rows, *dataset.test.rows]) == list(range(1797))
    assert np.array_equal(dataset.test.rows, load("digits", seed=1).test.rows)
    features, targets = dataset.test.batch(ALL)
    assert np.array_equal(features[:, 0] * 16, digits.images[dataset.test.rows])
    assert np.array_equal(targets, digits.target[dataset.test.rows])
    assert np.abs(np.bincount(targets) - np.bincount(digits.target) / 5).max() <= 1
    assert load("digits", test_fraction=0).test is None


def test_opening_digits_imports_nothing_heavy():
    script = (
        "import sys; from mpigc.data import open_dataset; from mpigc.job.data import DataTable;"
        "open_dataset(DataTable(source='digits'), classification=True);"
        "sys.exit(sorted({'sklearn', 'pandas', 'h5py', 'pooch'} & sys.modules.keys()) or 0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_mnist(load, real_data):
    real_data("mnist")
    dataset = load("mnist", dtype=np.float32)
    features, targets = dataset.train.batch(slice(5))
    assert (len(dataset.train), len(dataset.test)) == (60000, 10000)
    assert (features.shape, features.max()) == ((5, 1, 28, 28), 1)
    assert targets.tolist() == [5, 0, 4, 1, 9]


def test_udpos(load, real_data):
    real_data("ud-english-ewt")
    dataset = load("udpos")
    assert (len(dataset.train), len(dataset.test), dataset.description.outputs) == (12544, 2077, 17)


def test_gaussian_regression_and_its_solutions(load):
    options = {"rows": 4000, "features": 3, "noise": 0.5}
    features, targets = load("gaussian-regression", False, seed=3, options=options).train.batch(ALL)
    problem = GaussianRegression(seed=3, **options)
    assert np.std(targets[:, 0] - features @ problem.true_weight()) == pytest.approx(0.5, rel=0.05)
    weight, bias = problem.least_squares()
    residuals = features @ weight + bias - targets[:, 0]
    np.testing.assert_allclose([*residuals @ features, residuals.sum()], 0, atol=1e-8)


def test_node_bias_has_one_value_for_each_node(load):
    dataset = load("node-bias", False, blocks=200, options={"noise": 0})
    features, targets = dataset.train.batch(ALL)
    values = targets.reshape(200, 100)
    assert not features.any() and (values == values[:, :1]).all()
    assert -1 < values.min() < -0.8 and 4.8 < values.max() < 5
    assert np.array_equal(dataset.test.batch(ALL)[1], targets)


def test_clusters_have_one_class_for_each_node(load):
    dataset = load("clusters", blocks=20)
    (train, labels), (test, _) = dataset.train.batch(ALL), dataset.test.batch(ALL)
    assert np.array_equal(labels, np.repeat(np.arange(20) % 4, 100))
    assert not np.array_equal(train, test)
    np.testing.assert_allclose(train[labels == 2].mean(0), test[labels == 2].mean(0), atol=0.05)


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        ("clusters", {"options": {"nois": 1}}, "Did you mean 'noise'"),
        ("clusters", {"options": {"noise": -1}}, "data.options.noise"),
        ("gaussian-regression", {"options": {"rows": 10**12}}, "the limit is"),
        ("gaussian-regression", {}, "hardly classes"),
        ("minst", {}, "Did you mean 'mnist'"),
        ("absent.csv", {}, "does not exist"),
        ("digits", {"test": "clusters"}, "shape"),
        ("digits", {"test_fraction": 0.999}, "At most 1787"),
    ],
)
def test_refusals(load, source, keys, message):
    with pytest.raises(InputError, match=message):
        load(source, **keys)


@pytest.mark.parametrize(
    "keys",
    [
        {"source": "a.csv", "test": "b.csv", "test_fraction": 0.1},
        {"source": "a.csv", "group": "site", "partition": "iid"},
        {"source": "a.csv", "features": ["a"], "ignore": ["b"]},
        {"source": "a.csv", "options": {"rows": 1}},
        {"source": "mnist", "target": "y"},
        {"source": "own.py:load", "group": "site"},
    ],
)
def test_keys_that_would_be_ignored_are_refused(keys):
    with pytest.raises(ValidationError, match="remove"):
        DataTable(**keys)


def test_the_fingerprint_follows_content_and_not_the_path(load, write):
    text = "a,label\n1,x\n2,y\n"
    original = load(write("one.csv", text)).fingerprint
    assert load(write("two.csv", text.replace(",", ";"))).fingerprint == original
    for changed in (text.replace("2", "3"), text.replace("x", "z"), text + "4,y\n"):
        assert load(write("one.csv", changed)).fingerprint != original


def test_a_file_is_run_once_until_it_is_edited(load, write, capsys):
    for label in (7, 7, 8):
        path = write("edited.py", f"print('run')\ndef rows(): return [[0], [1]], [0, {label}]")
        assert load(f"{path}:rows").description.classes == ["0", str(label)]
    assert capsys.readouterr().out == "run\nrun\n"


@pytest.mark.parametrize("name", ["arrays", "lists", "frame", "sparse", "items", "tensors"])
def test_own_sources(load, write, name):
    if name == "tensors":
        pytest.importorskip("torch")
    dataset = load(f"{write('own.py', OWN)}:{name}")
    features, targets = dataset.train.subset(np.array([3, 0, 1])).batch(slice(2))
    features = features.toarray() if name == "sparse" else features
    assert (features.tolist(), targets.tolist()) == ([[6, 7], [0, 1]], [1, 0])
    assert dataset.description.classes == ["5", "7"]


@pytest.mark.parametrize("targets", [None, [5, 7, 5, 7, 7, 5], [0] * 6])
def test_a_dataset_is_augmented_afresh_for_each_batch(load, write, targets):
    dataset = load(f"{write('own.py', OWN)}:noisy", options={"targets": targets})
    held = dataset.train.subset(np.array([1, 2]))
    (first, labels), (second, _) = held.batch(ALL), held.batch(ALL)
    assert (first != second).all() and first.round().tolist() == [[2, 3], [4, 5]]
    assert (labels.tolist(), len(dataset.test), held.row_bytes) == ([1, 0], 6, 0)


def test_a_dataset_for_regression_is_not_read_in_advance(load, write):
    dataset = load(f"{write('own.py', OWN)}:noisy", False)
    features, targets = dataset.train.batch(np.array([1]))
    assert targets.tolist() == [[7]]
    assert features[0, 0] < 2.006  # each read adds 0.001


def test_a_test_frame_is_matched_by_name(load, write):
    dataset = load(f"{write('own.py', OWN)}:frames")
    assert np.array_equal(dataset.test.batch(ALL)[0], dataset.train.batch(ALL)[0])


def test_token_sequences_are_padded(load, write):
    dataset = load(f"{write('own.py', OWN)}:sentences", tokens=True)
    features, targets = dataset.train.batch(ALL)
    assert (features.dtype, features.tolist()) == (np.int64, [[4, 2, 9], [7, 0, 0]])
    assert targets.tolist() == [[0, 1, 0], [1, PADDING, PADDING]]
    assert len(dataset.description.vocabulary) == 12
    assert dataset.test.batch(ALL)[0].tolist() == [[11]]


@pytest.mark.parametrize(
    ("name", "message"),
    [("nothing", "returned a NoneType"), ("sentences", "data.tokens"), ("unlabelled", "in row 1")],
)
def test_bad_own_sources(load, write, name, message):
    with pytest.raises(InputError, match=message):
        load(f"{write('own.py', OWN)}:{name}")
