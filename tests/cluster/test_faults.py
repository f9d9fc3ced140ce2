"""Real jobs on real ranks, which are signalled, killed, frozen, or left without disk."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from mpigc import Run
from mpigc.cluster.launch import mpiexec_command
from mpigc.record import checkpoint_path, read_checkpoint

pytestmark = pytest.mark.mpi

COMPRESSED = {"compression.kind": "randpool", "compression.stride": 2}


def assert_saved_where_it_stopped(path):
    run = Run(path)
    assert run.status == "interrupted"
    assert read_checkpoint(checkpoint_path(path)).round == run.rounds.rows


def paced(tmp_path, workers):
    """Settings for a job whose rounds take 10 ms, so that there is time to harm it."""
    (tmp_path / "delays.csv").write_text(",".join(["0.01"] * workers) + "\n")
    return {"workers": workers, "stragglers.kind": "trace", "stragglers.path": "delays.csv"}


@pytest.mark.parametrize(
    ("mode", "number"),
    [("server", signal.SIGINT), ("collective", signal.SIGTERM), ("gossip", signal.SIGUSR1)],
)
def test_a_signal_leads_to_a_checkpoint(start, job_file, resumes, tmp_path, mode, number):
    path = job_file({"mode": mode} | COMPRESSED)
    job = start("run", path, "-n", 3).training()
    os.killpg(job.process.pid, number)
    assert "Traceback" not in job.ends_with(75)
    assert_saved_where_it_stopped(tmp_path / "run.h5")
    resumes(path)


def test_sigterm_to_every_process_as_a_scheduler_sends_it(start, job_file, tmp_path):
    job = start("run", job_file(COMPRESSED), "-n", 3).training()
    for process in job.processes():
        process.terminate()
    job.ends_with(75)
    assert_saved_where_it_stopped(tmp_path / "run.h5")


def test_a_users_own_mpiexec_passes_on_the_warning(start, job_file, tmp_path):
    job = start("run", job_file(COMPRESSED), under=mpiexec_command(3, ulfm=False)).training()
    job.process.send_signal(signal.SIGUSR1)
    job.ends_with(75)
    assert_saved_where_it_stopped(tmp_path / "run.h5")


def test_training_outlives_2_of_8_killed_ranks(start, job_file, library, tmp_path):
    if not library.ulfm:
        pytest.skip(f"{library.vendor} ends the job when a rank dies")
    settings = {"rounds": 300, "code.kind": "cyclic", "code.replication": 3}
    job = start("run", job_file(settings | paced(tmp_path, 8)), "-n", 9).training()
    for rank in (job.rank(3), job.rank(7)):
        rank.kill()
    job.ends_with(0)
    run = Run(tmp_path / "run.h5")
    deaths = {event.rank: event.round for event in run.events if event.kind == "rank-died"}
    assert (run.status, deaths.keys()) == ("finished", {3, 7})
    for rank, round in deaths.items():
        responded = run.rounds["responded"][:, rank - 1]
        assert responded[:round].any() and not responded[round + 1 :].any()
    assert run.rounds["decoding_error"].max() < 1e-18


@pytest.mark.parametrize(("mode", "victim"), [("server", 0), ("server", 2), ("collective", 1)])
def test_a_death_that_cannot_be_borne_ends_the_job(start, job_file, resumes, mode, victim):
    path = job_file({"mode": mode})
    job = start("run", path, "-n", 3).training()
    job.rank(victim).kill()
    assert "--resume" in job.ends_with(1, 75, within=30)
    resumes(path)


@pytest.mark.parametrize("mode", ["server", "collective", "gossip"])
def test_a_wait_for_a_frozen_rank_is_reported(start, job_file, resumes, mode):
    path = job_file({"mode": mode, "stall_timeout": 4})
    job = start("run", path, "-n", 3).training()
    job.rank(2).suspend()
    # On a loaded machine another rank may be too slow to answer the roll call as well.
    assert re.search(r"Waited 4 s for (rank|ranks [01],) 2,", job.ends_with(1, 75))
    resumes(path)


def test_a_frozen_rank_does_not_keep_a_finished_job(start, job_file, tmp_path):
    settings = {"rounds": 200, "eval_every": 200, "code.kind": "cyclic", "code.replication": 2}
    job = start("run", job_file(settings | paced(tmp_path, 3)), under=mpiexec_command(4))
    job.training().rank(2).suspend()
    job.ends_with(0)
    run = Run(tmp_path / "run.h5")
    assert run.status == "finished" and not run.rounds["responded"][-1, 1]


def test_a_second_job_cannot_touch_the_firsts_output(start, job_file, resumes, tmp_path):
    path = job_file()
    first = start("run", path, "-n", 1).training()
    for flag in ("--resume", "--overwrite"):
        assert "another" in start("run", path, "-n", 2, flag).ends_with(2).lower()
    first.process.terminate()
    first.ends_with(75)
    assert_saved_where_it_stopped(tmp_path / "run.h5")
    resumes(path)


def test_a_full_disk_is_explained_and_spares_the_checkpoint(start, job_file, resumes, require):
    require("unshare", "mount", trial=("unshare", "--mount", "true"))
    path = job_file()
    on_a_small_disk = (
        'mkdir disk && mount -t tmpfs -o size=600k none disk && "$@"; status=$?; '
        "cp disk/run.h5* . && exit $status"
    )
    under = ["unshare", "--mount", "sh", "-c", on_a_small_disk, "sh"]
    output = start("run", path, "-n", 2, "-o", "disk/run.h5", under=under).ends_with(1)
    assert "No space left" in output and "Traceback" not in output
    resumes(path)


@pytest.mark.timeout(600)
def test_the_whole_job_can_be_killed_at_any_moment():
    command = [sys.executable, "-m", "benchmarks.kills", "--kills", "3"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
