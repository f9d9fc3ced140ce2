"""Jobs under a real SLURM, which these tests start on loopback."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from mpigc import Run
from mpigc.record import checkpoint_path, read_checkpoint

pytestmark = pytest.mark.mpi

ROOT = Path(__file__).parents[2]
MORE_TIME_ONCE_REQUEUED = (
    '[ -z "$SLURM_RESTART_COUNT" ] || scontrol update job=$SLURM_JOB_ID timelimit=60'
)
SLOW_UNTIL_REQUEUED = """
import os, time

def decoder(assignment):
    def weights(alive):
        time.sleep(0 if "SLURM_RESTART_COUNT" in os.environ else 0.5)
        return alive * 1.0
    return weights
"""


@pytest.fixture(scope="module", autouse=True)
def cluster(require):
    require("slurmctld", "slurmd", "sbatch", "munged")
    script = ROOT / "scripts/private-slurm"
    # A socket's path must be short, so the folder is not one of pytest's.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
            patch.delenv(name)
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        try:
            subprocess.run([script, "start", folder], check=True)
            yield
        finally:
            subprocess.run([script, "stop", folder], check=True)


def slurm(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture
def submit(cli):
    return lambda *arguments: re.search(r"job (\d+)", cli("submit", *arguments).stdout)[1]


@pytest.fixture
def final_states(until, tmp_path):
    def wait(job):
        until(lambda: not slurm("squeue", "-h", "-j", job), 150)
        for log in tmp_path.rglob("*.log"):
            print(log.read_text())
        return slurm("squeue", "-h", "-r", "-j", job, "--states=all", "--format=%T").split()

    return wait


def test_a_job_is_warned_requeued_and_finished(submit, job_file, final_states, tmp_path):
    name = 'it\'s "a" $(touch harmed) #1 50%'
    folder = tmp_path / name
    (tmp_path / "slow.py").write_text(SLOW_UNTIL_REQUEUED)
    # SLURM looks at time limits every 30 s, so the warning comes at its next look.
    limits = {"slurm.time": "10", "slurm.warning": 590, "slurm.ranks": 3}
    limits["slurm.setup"] = MORE_TIME_ONCE_REQUEUED
    settings = {"name": name, "rounds": 200, "code.decoder": "slow.py:decoder"}
    job = submit(job_file(settings | limits), "-o", folder / "run.h5")
    assert slurm("squeue", "-h", "-j", job, "--format=%j") == name + "\n"
    assert final_states(job) == ["COMPLETED"]
    assert "Requeueing" in (folder / f"run-{job}.log").read_text()
    run = Run(folder / "run.h5")
    assert (run.status, run.rounds.rows, run.attributes["ranks"]) == ("finished", 200, 3)
    assert not list(tmp_path.rglob("harmed"))


def test_an_srun_job_resumes_after_a_warning_but_not_after_scancel(
    submit, job_file, final_states, until, library, tmp_path
):
    output = tmp_path / "run.h5"
    job = submit(job_file({"slurm.ranks": 3, "slurm.srun_mpi": library.srun_plugin}))
    until(checkpoint_path(output).exists)
    slurm("scancel", "--batch", "--signal=USR1", job)
    until(lambda: "resumed" in [event.kind for event in Run(output).events])
    slurm("scancel", job)
    assert final_states(job) == ["CANCELLED"]
    run = Run(output)
    assert (run.status, run.attributes["ranks"]) == ("interrupted", 3)
    assert read_checkpoint(checkpoint_path(output)).round == run.rounds.rows


def test_a_sweep_runs_as_an_array(submit, job_file, final_states, tmp_path):
    job = submit(job_file({"rounds": 5, "slurm.ranks": 2, "sweep": {"seed": [3, 4]}}), "-o", "a b")
    assert final_states(job) == ["COMPLETED"] * 2
    runs = [Run(tmp_path / "a b" / f"seed={seed}.h5") for seed in (3, 4)]
    assert [(run.status, run.job.seed) for run in runs] == [("finished", 3), ("finished", 4)]


@pytest.mark.parametrize("name", ["server", "collective", "gossip", "sweep"])
def test_the_scripts_to_copy_work(job_file, final_states, tmp_path, name):
    is_sweep = name == "sweep"
    path = job_file({"rounds": 5} | ({"sweep": {"seed": [3]}} if is_sweep else {}))
    flags = ["--parsable", "--output=job.log", "--array=0" if is_sweep else "--ntasks=2"]
    script, output = ROOT / f"slurm/{name}.sbatch", "out" if is_sweep else "out.h5"
    job = slurm("sbatch", *flags, script, path, output, cwd=tmp_path).strip()
    assert final_states(job) == ["COMPLETED"]
    run = Run(tmp_path / ("out/seed=3.h5" if is_sweep else output))
    assert (run.status, run.job.mode) == ("finished", "server" if is_sweep else name)


def test_a_plain_srun_is_refused_with_the_right_flag(start, job_file, library, tmp_path):
    flag, srun = f"srun --mpi={library.srun_plugin}", ["srun", "-n", "2"]
    assert flag in start("run", job_file(), under=srun).ends_with(2)
    assert not list(tmp_path.glob("*.h5*"))
    assert flag in start("doctor", under=srun).ends_with(1)
    assert "2 ranks found each other" in start("doctor", under=[*flag.split(), "-n2"]).ends_with(0)


def test_slurms_refusal_is_passed_on(cli, job_file):
    refusal = cli("submit", job_file({"slurm.partition": "nowhere"}), status=2).stderr
    assert "[slurm]" in refusal and "nowhere" in refusal
