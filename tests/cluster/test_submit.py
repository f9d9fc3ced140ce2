"""`mpigc submit` without SLURM: the script's text, and what it does when bash runs it."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpigc import InputError, Run
from mpigc.cluster.slurm import Batch
from mpigc.job import load_job
from mpigc.job.slurm import SlurmTable, seconds_of
from mpigc.submit import prepare

FULL = Batch(
    name='it\'s "50%" $HOME',
    job_toml='workers = 12\nlabel = "it\'s"\n',
    output=Path("/scratch/my runs/50%.h5"),
    table=SlurmTable(
        nodes=2,
        cpus_per_rank=4,
        gpus_per_node=1,
        time="4:00:00",
        partition="gpu",
        account="lab",
        setup=["module load openmpi"],
        options=["--mem=8G", "--exclusive", "--comment=a # b", "-C a100"],
    ),
    ranks=13,
    python="/opt/my env/bin/python",
)
ARRAY = Batch(
    "sweep", "workers = 4\n", Path("/scratch/sweep"), SlurmTable(srun_mpi="pmix"), 5, "python", 6
)


@pytest.mark.parametrize(("batch", "name"), [(FULL, "run"), (ARRAY, "sweep")])
def test_the_script_is_the_golden_file(batch, name):
    assert batch.script() == (Path(__file__).parent / "golden" / f"{name}.sbatch").read_text()


@pytest.mark.parametrize(
    ("time", "seconds"),
    [("30", 1800), ("2:30", 150), ("4:00:00", 14400), ("1-2", 93600), ("1-0:30", 88200)],
)
def test_time_limits_are_read_as_slurm_reads_them(time, seconds):
    assert seconds_of(time) == seconds


def test_bare_toml_times_are_accepted_and_short_jobs_are_warned_late(job_file):
    path = job_file()
    path.write_text("slurm.time = 00:04:00\n" + path.read_text())
    assert load_job(path).slurm.warning_seconds == 60
    assert load_job(path, {"slurm.time": 600}).slurm.warning_seconds == 120


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"slurm.time": "4h"}, "4:00:00"),
        ({"slurm.time": "1", "slurm.warning": 60}, "below the time limit"),
        ({"slurm.nodes": 4, "slurm.ranks": 2}, "idle"),
        ({"slurm.partition": "a\nrm -r ~"}, "one line"),
        ({"slurm.options": ["--mem=1G\nrm -r ~"]}, "one line"),
        ({"slurm.options": ["mem=1G"]}, "--mem=8G"),
        ({"name": "two\nlines"}, "one printable line"),
        ({"data.source": "missing.csv", "data.options": {}}, "missing.csv"),
        ({"code.kind": "fractional", "code.replication": 3}, "workers"),
        ({"sweep": {"workers": [6, 4]}, "code.kind": "fractional"}, "workers"),
        ({"sweep": {"slurm.ranks": [1, 2]}}, "cannot set slurm"),
    ],
)
def test_a_bad_job_is_refused_before_it_is_queued(job_file, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        prepare(job_file(changes), tmp_path / "out").script()


@pytest.mark.parametrize("name", ["a\nb.h5", "a\\b.h5", "a\rb.h5"])
def test_an_output_that_slurm_would_misread_is_refused(job_file, tmp_path, name):
    with pytest.raises(InputError, match="no backslash"):
        prepare(job_file(), tmp_path / name).script()


def test_an_existing_run_needs_resume(job_file, tmp_path):
    (tmp_path / "run.h5").touch()
    with pytest.raises(InputError, match="--resume"):
        prepare(job_file(), tmp_path / "run.h5")
    assert prepare(job_file(), tmp_path / "run.h5", resume=True).ranks == 5


def test_the_output_is_where_run_would_put_it(job_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert prepare(job_file({"name": "../lab/trial"})).output == tmp_path / "trial.h5"
    assert prepare(job_file(), "~/run.h5").output == tmp_path / "home/run.h5"


@given(text=st.text(" '\"$`(){}\\\n#;*!%&|<>~xé", min_size=1))
def test_any_text_reaches_the_program_unchanged(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("text")
    output = folder / ("x" + text.replace("\\", "").replace("\n", "")[:50] + ".h5")
    echo = folder / "echo"
    echo.write_text('#!/bin/sh\ncat "${10}"; printf %s "${12}"')
    echo.chmod(0o755)
    batch = replace(FULL, job_toml=text, output=output, python=str(echo), table=SlurmTable())
    done = subprocess.run(
        ["bash", "-c", batch.script()], cwd=folder, capture_output=True, text=True
    )
    assert done.stdout == text + str(output)


def test_a_queued_job_does_not_change_with_its_file(cli, job_file, tmp_path):
    path = job_file({"rounds": 3, "slurm.ranks": 1})
    script = cli("submit", path, "--set", "seed=7", "--dry-run").stdout
    assert list(tmp_path.iterdir()) == [path]
    path.write_text("not a job any more")
    subprocess.run(["bash", "-c", script], env=os.environ | {"SLURM_JOB_ID": "1"}, check=True)
    run = Run(tmp_path / "run.h5")
    assert (run.status, run.rounds.rows, run.job.seed) == ("finished", 3, 7)


def test_without_sbatch_nothing_is_written(cli, job_file, tmp_path):
    path = job_file()
    assert "--dry-run" in cli("submit", path, env={"PATH": ""}, status=2).stderr
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("command", "env", "status", "requeued"),
    [
        ("exit 75", {}, 75, "7"),
        ("exit 75", {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "0"}, 75, "7_0"),
        ("exit 75", {"SLURM_RESTART_COUNT": "2"}, 75, None),
        ("exit 75", {"STATE": "COMPLETING"}, 75, None),
        ("kill -USR1 $PPID; exec sleep 60", {}, 75, "7"),
        ("kill -TERM $PPID; exec sleep 60", {}, 75, None),
        ("exit 0", {}, 0, None),
        ("exit 1", {}, 1, None),
    ],
)
def test_only_a_warned_job_is_requeued_and_not_for_ever(tmp_path, command, env, status, requeued):
    scontrol = tmp_path / "scontrol"
    scontrol.write_text('#!/bin/sh\n[ $1 = requeue ] && printf $2 || echo " JobState=$STATE "')
    scontrol.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"} | env
    done = subprocess.run(
        [sys.executable, "-m", "mpigc.cluster.requeue", "2", "sh", "-c", command],
        env=os.environ | env,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert (done.returncode, done.stdout or None) == (status, requeued)
