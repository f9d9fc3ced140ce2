import itertools

import numpy as np
import pytest

import mpigc


@pytest.fixture
def regression(tmp_path):
    """A least-squares problem in a file, whose 8 groups have from 5 to 40 rows."""
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(8), np.arange(5, 45, 5))
    x = random.normal(size=(len(groups), 30))
    y = x @ random.normal(size=30) + 2 + random.normal(size=len(groups))
    np.savez(tmp_path / "rows.npz", x=x, y=y, owner=groups)
    return x, y


@pytest.fixture
def make_job(tmp_path, regression):
    """Return a small virtual-clock job on `regression`, with some keys changed."""
    base = {
        "workers": 12,
        "rounds": 20,
        "eval_every": 10,
        "clock": "virtual",
        "data.source": str(tmp_path / "rows.npz"),
        "model.kind": "least-squares",
        "optimizer.learning_rate": 0.05,
    }
    return lambda *changes: mpigc.load_job(
        base, {k: v for part in changes for k, v in part.items()}
    )


@pytest.fixture
def train(tmp_path, make_job):
    """Train `make_job(*changes)`, by default in this process and into a new file."""
    numbers = itertools.count()

    def run(*changes, output=None, ranks=1, **options):
        path = tmp_path / (output or f"run{next(numbers)}.h5")
        return mpigc.run(make_job(*changes), path, ranks=ranks, progress=False, **options)

    return run


@pytest.fixture
def assert_same_model():
    def check(run, other, tolerance=0):
        assert run.model and run.model.keys() == other.model.keys()
        for name, array in run.model.items():
            np.testing.assert_allclose(array, other.model[name], rtol=0, atol=tolerance)

    return check
