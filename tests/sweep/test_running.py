import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import tomli_w

import mpigc
from mpigc.record import Run, RunWriter
from mpigc.sweep import plan, run_one, run_sweep

# A data source that notes who read it and when, and misbehaves on request.
SOURCE = """
import os, pathlib, signal, time
import numpy as np

def rows(fault=""):
    if fault == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "raise":
        raise KeyError("the user's own bug")
    with pathlib.Path(__file__).with_name("readers").open("a") as readers:
        print(os.getpid(), file=readers)
    features = np.random.default_rng(0).normal(size=(24, 3))
    return features, features.sum(axis=1)
"""


@pytest.fixture
def job(tmp_path):
    (tmp_path / "rows.csv").write_text("x,y\n" + "".join(f"{x / 9},{x}\n" for x in range(12)))
    return {
        "workers": 3,
        "rounds": 6,
        "clock": "virtual",
        "data": {"source": str(tmp_path / "rows.csv"), "target": "y"},
        "model": {"kind": "least-squares"},
    }


def run_alone(job, folder):
    return run_one(plan(job, folder), 0, ranks=1)


def test_points_equal_single_runs_and_a_second_sweep_does_only_what_is_new(job, tmp_path):
    rates = {"sweep": {"optimizer.learning_rate": [0.1, 0.2]}}
    first = run_sweep(job | rates, tmp_path / "out", processes=2)
    assert [outcome.status for outcome in first] == ["finished"] * 2
    alone = mpigc.run(job | {"optimizer.learning_rate": 0.2}, tmp_path / "alone.h5", ranks=1)
    assert np.array_equal(Run(first[1].path).model["weight"], alone.model["weight"])

    written = first[0].path.stat().st_mtime_ns
    rates["sweep"]["optimizer.learning_rate"].append(0.3)
    second = run_sweep(job | rates | {"stall_timeout": 5}, tmp_path / "out", processes=1)
    assert [outcome.status for outcome in second] == ["skipped", "skipped", "finished"]
    assert first[0].path.stat().st_mtime_ns == written


def test_a_changed_job_or_data_is_run_again_and_the_old_result_kept(job, tmp_path):
    path = run_alone(job, tmp_path).path
    original = path.read_bytes()
    assert "seed changed" in run_alone(job | {"seed": 1}, tmp_path).note
    with (tmp_path / "rows.csv").open("a") as rows:
        rows.write("3,3\n")
    assert "the data changed" in run_alone(job | {"seed": 1}, tmp_path).note
    assert run_alone(job | {"seed": 1}, tmp_path).status == "skipped"
    assert (tmp_path / "superseded/run.1.h5").read_bytes() == original
    assert Run(tmp_path / "superseded/run.2.h5").job.seed == 1


def test_named_files_are_compared_by_content_not_by_folder(job, tmp_path):
    for folder, matrix in (
        ("a", "1,0,0\n0,1,1\n"),
        ("b", "1,0,0\n0,1,1\n"),
        ("c", "1,1,0\n0,0,1\n"),
    ):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "code.csv").write_text(matrix)
    codes = [{"kind": "matrix", "path": str(tmp_path / folder / "code.csv")} for folder in "abc"]
    outcomes = [run_alone(job | {"code": code}, tmp_path) for code in codes]
    assert [outcome.status for outcome in outcomes] == ["finished", "skipped", "finished"]


@pytest.mark.parametrize(("schedule", "resumes"), [("constant", 1), ("cosine", 0)])
def test_raising_rounds_gives_what_a_fresh_run_would(job, tmp_path, schedule, resumes):
    job["optimizer"] = {"schedule": schedule}
    run_alone(job, tmp_path)
    longer = Run(run_alone(job | {"rounds": 9}, tmp_path).path)
    fresh = Run(run_alone(job | {"rounds": 9}, tmp_path / "fresh").path)
    assert np.array_equal(longer.model["weight"], fresh.model["weight"])
    assert len(longer.events) == resumes
    assert Run(tmp_path / "superseded/run.1.h5").rounds.rows == 6


def test_failed_points_do_not_stop_the_rest_and_processes_are_reused(job, tmp_path, cli):
    (tmp_path / "source.py").write_text(SOURCE)
    job["data"] = {"source": "source.py:rows"}
    cases = [
        {"name": "crash", "data.options.fault": "crash"},
        {"name": "raise", "data.options.fault": "raise"},
        {"name": "diverge", "optimizer.learning_rate": 1e9},
        {"name": "taken"},
        {"name": "fine"},
    ]
    (tmp_path / "job.toml").write_text(tomli_w.dumps(job | {"sweep": {"cases": cases}}))
    (tmp_path / "job").mkdir()
    (tmp_path / "job/taken.h5").write_text("somebody's notes")
    lines = cli("sweep", "job.toml", "-j", 1, status=1).stdout.splitlines()
    reasons = ["was killed", "the user's own bug", "diverged", "not a run file", "train loss"]
    assert all(reason in line for reason, line in zip(reasons, lines[:5], strict=True)), lines
    assert lines[5] == "job: 4 failed, 1 finished"
    assert (tmp_path / "job/taken.h5").read_text() == "somebody's notes"
    assert len(set((tmp_path / "readers").read_text().split())) == 1


@pytest.mark.mpi
def test_timed_points_run_one_at_a_time_on_the_ranks_asked_for(job, tmp_path):
    timed = job | {"clock": "real", "sweep": {"seed": [0, 1]}}
    outcomes = run_sweep(timed, tmp_path, ranks=2, processes=2)
    first, second = (Run(outcome.path).attributes for outcome in outcomes)
    assert (first["ranks"], second["ranks"], second["status"]) == (2, 2, "finished")
    assert first["ended"] <= second["started"]


@pytest.mark.mpi
def test_one_point_joins_mpiexec_and_a_whole_sweep_refuses_to(job, tmp_path, mpiexec, cli):
    (tmp_path / "job.toml").write_text(tomli_w.dumps(job | {"sweep": {"seed": [4, 5]}}))
    command = ("-m", "mpigc", "sweep", "job.toml", "-o", "out")
    mpiexec(2, *command, "--point", 1)
    assert Run(tmp_path / "out/seed=5.h5").attributes["ranks"] == 2
    assert mpiexec(2, *command, "--point", 1).stdout.count("finished already") == 1
    assert "--point INDEX" in mpiexec(2, *command, status=None).stderr
    assert "0 to 1" in cli(*command[2:], "--point", 2, status=2).stderr
    assert not (tmp_path / "out/seed=4.h5").exists()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_leaves_only_checkpointed_runs(job, tmp_path, ending):
    job |= {"rounds": 10**8, "sweep": {"seed": [0, 1, 2]}}
    (tmp_path / "job.toml").write_text(tomli_w.dumps(job))
    command = [sys.executable, "-m", "mpigc", "sweep", "job.toml", "-j", "2"]
    paths = [tmp_path / f"job/seed={seed}.h5" for seed in (0, 1)]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True) as sweep:
        while sweep.poll() is None and not all(path.exists() for path in paths):
            time.sleep(0.05)
        children = psutil.Process(sweep.pid).children(recursive=True)
        os.killpg(sweep.pid, ending)  # as a terminal does
    assert sweep.returncode == (75 if ending == signal.SIGINT else -ending)
    alive = psutil.wait_procs(children, timeout=0 if ending == signal.SIGINT else 30)[1]
    assert len(children) == 2 and all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert [Run(path).status for path in paths] == ["interrupted"] * 2
    assert len(list((tmp_path / "job").glob("*.h5*"))) == 4


def test_an_interrupted_point_is_resumed_though_its_files_have_moved(job, tmp_path):
    def with_code_in(folder):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "code.csv").write_text("1,0,0\n0,1,1\n")
        return job | {"code": {"kind": "matrix", "path": str(tmp_path / folder / "code.csv")}}

    (point,) = plan(with_code_in("new") | {"rounds": 9}, tmp_path)
    earlier = mpigc.run(with_code_in("old"), point.path, ranks=1).job.replace({"rounds": 9})
    RunWriter.reopen(point.path, earlier, {}, 6).close("interrupted")
    run = Run(run_one([point], 0, ranks=1).path)
    assert (run.status, run.rounds.rows, run.events[0][:2]) == ("finished", 9, (6, "resumed"))
    assert not (tmp_path / "superseded").exists()
