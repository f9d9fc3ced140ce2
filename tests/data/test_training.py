"""From a file to a trained model."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import mpigc
from mpigc.job import load_job

ROOT = Path(__file__).parents[2]
OPEN_TOGETHER = """
import sys
import numpy as np
from mpigc.cluster.world import join
from mpigc.data import fingerprint, open_dataset
from mpigc.errors import InputError
from mpigc.job.data import DataTable

world = join()
fingerprint.WHOLLY_HASHED_VALUES = 100

def load(source, team):
    table = DataTable(source=source, standardize=True)
    return open_dataset(table, classification=True, team=team)

together, alone = load("clean.h5", world), load("clean.h5", None)
assert np.array_equal(together.description.mean, alone.description.mean)
assert together.fingerprint == alone.fingerprint
for source, message in ("holed.h5", "row 50"), ("unseeded.py:load", "different data"):
    try:
        world.agree(lambda: load(source, world))
        sys.exit(f"{source} was accepted")
    except InputError as refusal:
        assert message in str(refusal), refusal
world.close()
"""


def train(job, **changes):
    return mpigc.run(load_job(job, {"clock": "virtual"} | changes), ranks=1, progress=False)


def test_a9a_reaches_the_optimum_of_scikit_learn(real_data):
    from sklearn.datasets import load_svmlight_file
    from sklearn.linear_model import LogisticRegression

    paths = {"data.source": real_data("libsvm/a9a.gz"), "data.test": real_data("libsvm/a9a.t.gz")}
    run = train(ROOT / "jobs/a9a-logistic.toml", **{key: str(path) for key, path in paths.items()})
    features, signs = load_svmlight_file(paths["data.source"])
    l2 = run.job.model.l2
    best = LogisticRegression(C=1 / (l2 * len(signs)), solver="newton-cholesky", tol=1e-10)
    best.fit(features, signs)

    def objective(weight, bias):
        margins = signs * (features @ weight[0] + bias[0])
        return np.logaddexp(0, -margins).mean() + l2 / 2 * np.sum(weight**2)

    optimum = objective(best.coef_, best.intercept_)
    reached = objective(run.model["weight"], run.model["bias"])
    print(f"optimum {optimum:.7f}, excess {reached - optimum:.1e}")
    assert 0 <= reached - optimum < 1e-4
    assert run.evaluations["train_loss"][-1] == pytest.approx(reached)
    assert not run.rounds["responded"][:].all()


def test_a_run_predicts_words_for_new_rows_of_a_csv():
    run = train(ROOT / "jobs/own-csv.toml")
    fruit = pd.read_csv(ROOT / "examples/fruit.csv")
    predicted = mpigc.Run(run.path).predict(fruit.iloc[:, ::-1])
    assert np.mean(predicted == fruit["grade"]) > 0.9
    assert np.array_equal(run.predict(ROOT / "examples/fruit.csv"), predicted)


def test_the_example_source_trains():
    job = {
        "workers": 4,
        "rounds": 300,
        "data": {"source": f"{ROOT}/examples/spirals.py:load", "options": {"rows": 400}},
        "model": {"kind": "mlp"},
        "optimizer": {"kind": "adamw", "learning_rate": 0.02},
    }
    assert train(job).evaluations["test_accuracy"][-1] > 0.95


@pytest.mark.mpi
def test_ranks_standardise_and_refuse_together(mpiexec, write):
    features = np.random.default_rng(0).normal(5, 2, (100, 3))
    for name, value in ("clean.h5", 0), ("holed.h5", np.nan):
        features[50, 1] = value
        with h5py.File(name, "w") as file:
            file["x"], file["y"] = features, np.arange(100) % 2
    write("unseeded.py", "import numpy\ndef load(): return numpy.random.rand(2, 3), [0, 1]")
    mpiexec(3, "-c", OPEN_TOGETHER)
