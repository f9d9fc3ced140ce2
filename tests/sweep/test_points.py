import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpigc.errors import InputError
from mpigc.job import Job, load_job
from mpigc.job.sweep import points
from mpigc.sweep import plan

BASE = 'workers = 6\n[data]\nsource = "digits"\n[model]\nkind = "softmax"\n'


@pytest.fixture
def job_file(tmp_path):
    def write(sweep):
        (tmp_path / "job.toml").write_text(BASE + sweep)
        return tmp_path / "job.toml"

    return write


def test_lists_are_multiplied_out_within_each_case(job_file):
    job = load_job(
        job_file("""
            [server]
            timeout = 0.5
            [sweep]
            seed = [1, 2]
            optimizer.learning_rate = [1.0, 0.05]
            [[sweep.cases]]
            name = "wait for all"
            "server.timeout" = ""
            [[sweep.cases]]
            name = "coded"
            code = {kind = "fractional", replication = 2}
            "compression.kind" = "maxpool"
            compression.stride = 3
        """)
    )
    found = points(job)
    assert [name for name, _ in found[:3]] == [
        "wait-for-all,seed=1,optimizer.learning_rate=1",
        "wait-for-all,seed=1,optimizer.learning_rate=0.05",
        "wait-for-all,seed=2,optimizer.learning_rate=1",
    ]
    first, last = found[0][1], found[7][1]
    assert (first.label, first.code.kind, first.server.timeout) == ("wait for all", "none", None)
    assert (last.label, last.seed, last.optimizer.learning_rate) == ("coded", 2, 0.05)
    assert (last.code.replication, last.compression.stride, last.server.timeout) == (2, 3, 0.5)
    assert not last.sweep
    assert [name for name, _ in points(Job.from_toml(job.to_toml()))] == [n for n, _ in found]


def test_swept_paths_are_relative_to_the_job_file(job_file, tmp_path):
    found = points(load_job(job_file('[sweep]\n"data.source" = ["a/x.csv", "../x.csv"]')))
    assert [job.data.source for _, job in found] == [f"{tmp_path}/a/x.csv", f"{tmp_path}/../x.csv"]


def test_a_job_without_a_sweep_is_one_point(job_file):
    assert [str(point.path) for point in plan(job_file(""))] == ["job/job.h5"]


AWKWARD = st.sampled_from(["A", "a", "a/", "..", "-rf", "é" * 300, "$(ls)\n"])


@given(st.lists((AWKWARD | st.text()).filter(str.strip), min_size=1, max_size=6, unique=True))
def test_file_names_are_safe_and_distinct_whatever_a_case_is_called(names):
    job = {"workers": 1, "data.source": "digits", "model.kind": "softmax"}
    job["sweep"] = {"cases": [{"name": name} for name in names]}
    files = [name for name, _ in points(load_job(job))]
    assert len({name.casefold() for name in files}) == len(names)
    for name in files:
        assert re.fullmatch(r"[\w+][\w.+-]*", name) and len(name.encode()) < 200


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ("[sweep]\nseed = 3", "seed needs a list"),
        ("[sweep]\nseed = []", "seed needs a list"),
        ("[sweep]\nseed = [1, 1]", "lists 1 2 times"),
        ("[sweep]\nsead = [1]", "Did you mean 'seed'"),
        ("[sweep]\nworkers = [2, 0]", "point workers=0 is not a valid job"),
        ("[sweep]\ncases = [1]", r"\[\[sweep.cases\]\]"),
        ("[[sweep.cases]]\nseed = 1", "case 1 needs a name"),
        ("[[sweep.cases]]\nname = 'a'\n" * 2, "two cases are named 'a'"),
        ("[sweep]\nseed = [1]\n[[sweep.cases]]\nname = 'a'\nseed = 2", "both swept and set"),
        (f"[sweep]\nseed = {[*range(101)]}\nrounds = {[*range(1, 101)]}", "10,100 points"),
    ],
)
def test_bad_sweeps_are_explained(job_file, sweep, message):
    with pytest.raises(InputError, match=message):
        plan(job_file(sweep))


def test_set_changes_every_point_or_is_refused(job_file):
    path = job_file("[sweep]\nseed = [1, 2]\n[[sweep.cases]]\nname = 'a'\nworkers = 3")
    changed = plan(path, overrides={"rounds": 7, "sweep.seed": [5]})
    assert [(point.job.rounds, point.job.seed) for point in changed] == [(7, 5)]
    for key in ("seed", "workers"):
        with pytest.raises(InputError, match=f"--set {key}"):
            plan(path, overrides={key: 4})
