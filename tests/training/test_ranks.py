"""Server and collective mode on real MPI ranks."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import mpigc

pytestmark = pytest.mark.mpi

CODED = {
    "code.kind": "graph",
    "stragglers": {"kind": "bernoulli", "probability": 0.3, "delay": 1.0},
    "server.timeout": 0.5,
    "compression": {"kind": "topk", "ratio": 0.2},
    "optimizer.batch_size": 4,
    "optimizer.learning_rate": 0.02,
}

MEDDLER = """
import os, signal, time
from pathlib import Path
import numpy as np

class Meddler:
    '''Sends values whole, and misbehaves on one rank.'''
    def __init__(self, rank, call=0, error=False, freeze=False, pause=0.0):
        from mpigc.cluster.rank import launched_rank
        self.active, self.calls = launched_rank() == rank, 0
        self.call, self.error, self.freeze, self.pause = call, error, freeze, pause

    def nbytes(self, shape, dtype):
        return int(np.prod(shape)) * 8

    def encode(self, array, key):
        self.calls += 1
        if self.active and self.calls == self.call:
            Path("meddled").write_text(f"{os.getpid()} {time.time()}")
            if self.error:
                raise LookupError("the disk is on fire")
            if self.freeze:
                os.kill(os.getpid(), signal.SIGSTOP)
        if self.active:
            time.sleep(self.pause)
        return array.tobytes()

    def decode(self, payload, shape, dtype):
        return np.frombuffer(payload, dtype).reshape(shape)
"""


@pytest.fixture
def meddler(tmp_path, monkeypatch):
    (tmp_path / "meddler.py").write_text(MEDDLER)
    monkeypatch.chdir(tmp_path)
    return lambda **options: {"compression": {"kind": "meddler.py:Meddler", "options": options}}


@pytest.fixture
def start(tmp_path, make_job):
    """Start `mpigc run` in the background."""
    started = []

    def run(*changes, ranks):
        (tmp_path / "job.toml").write_text(make_job(*changes).to_toml())
        command = [sys.executable, "-m", "mpigc", "run", "job.toml", "-n", str(ranks), "-q"]
        started.append(subprocess.Popen(command, cwd=tmp_path))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.wait()


def wait_for(condition, seconds=90):
    until = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < until
        time.sleep(0.05)
    return result


@pytest.mark.parametrize("ranks", [2, 7])
def test_the_rank_count_does_not_change_a_virtual_run(train, assert_same_model, ranks):
    alone, spread = train(CODED), train(CODED, ranks=ranks)
    assert_same_model(spread, alone)
    for name in ("responded", "seconds", "bytes_up", "bytes_down"):
        np.testing.assert_array_equal(spread.rounds[name], alone.rounds[name])
    np.testing.assert_allclose(spread.evaluations["train_loss"], alone.evaluations["train_loss"])
    assert spread.attributes["ranks"] == ranks
    assert spread.rounds["bytes_mpi"].all()


@pytest.mark.parametrize(
    "changes",
    [
        {"mode": "server"},
        {"mode": "collective"},
        {"mode": "collective", "compression": {"kind": "maxpool", "warmup_rounds": 2}},
    ],
    ids=["server", "all-reduce", "all-gather"],
)
def test_there_may_be_more_ranks_than_workers(train, assert_same_model, changes):
    changes = changes | {"workers": 2, "clock": "real"}
    assert_same_model(train(changes, ranks=4), train(changes), 1e-12)


def test_a_slow_rank_skips_rounds_and_its_late_replies_are_dropped(
    train, meddler, assert_same_model, tmp_path
):
    changes = {"workers": 3, "clock": "real", "rounds": 300, "eval_every": 300, "server.quorum": 2}
    run = train(changes, meddler(rank=3, pause=0.02), {"optimizer.batch_size": 4}, ranks=4)
    responded, reply_bytes = run.rounds["responded"], 24 + 31 * 8
    late_replies = run.rounds["bytes_up"].sum() // reply_bytes - responded.sum()
    assert responded[:, 2].mean() < 0.5
    assert 0 < late_replies < 150
    assert_same_model(mpigc.replay(run, tmp_path / "again.h5", progress=False), run)


def test_replay_repeats_a_compressed_real_run(train, assert_same_model, tmp_path):
    changes = {"clock": "real", "data.source": "digits", "model.kind": "mlp", "rounds": 60}
    changes |= {"stragglers": {"kind": "exponential", "delay": 0.003}, "server.timeout": 0.004}
    run = train(CODED, {"stragglers": None}, changes, {"optimizer.momentum": 0.5}, ranks=4)
    replayed = mpigc.replay(run, tmp_path / "again.h5", progress=False)
    assert 0 < run.rounds["responded"].mean() < 1
    assert_same_model(replayed, run)


def test_a_frozen_rank_holds_up_nobody_and_rejoins(start, meddler, assert_same_model, tmp_path):
    changes = {"workers": 3, "clock": "real", "rounds": 10**6, "server.timeout": 0.05}
    changes |= {"eval_every": 20, "optimizer.learning_rate": 1e-4}
    job = start(changes, meddler(rank=2, call=50, freeze=True), ranks=4)
    marker, path = tmp_path / "meddled", tmp_path / "run.h5"
    frozen = int(wait_for(lambda: marker.exists() and marker.read_text()).split()[0])
    wait_for(lambda: mpigc.Run(path).rounds.rows > 70)
    thawed_at = mpigc.Run(path).rounds.rows
    os.kill(frozen, signal.SIGCONT)
    wait_for(lambda: mpigc.Run(path).rounds["responded"][thawed_at:, 1].any())
    job.terminate()
    assert job.wait(60) == 75
    run = mpigc.Run(path)
    assert not run.rounds["responded"][40:70, 1].any()
    replayed = mpigc.replay(run, tmp_path / "again.h5", progress=False)
    assert_same_model(replayed, run)
    # The server evaluated the frozen rank's rows itself.
    np.testing.assert_allclose(
        replayed.evaluations["train_loss"][:4], run.evaluations["train_loss"][:4]
    )


@pytest.mark.parametrize(("mode", "rank"), [("server", 2), ("collective", 0), ("collective", 2)])
def test_an_exception_on_one_rank_ends_the_job(train, meddler, tmp_path, mode, rank):
    changes = {"mode": mode, "clock": "real", "rounds": 10**6}
    with pytest.raises(mpigc.TrainingError, match=rf"(?s)Rank {rank} failed.*the disk is on fire"):
        train(changes, meddler(rank=rank, call=200, error=True), ranks=3, output="run.h5")
    assert time.time() - float((tmp_path / "meddled").read_text().split()[1]) < 10
    run = mpigc.Run(tmp_path / "run.h5")
    assert run.status == "failed"
    assert "the disk is on fire" in run.error
    assert run.rounds.rows > 0


def test_waiting_ranks_leave_the_cpu_free(start, tmp_path):
    late = {"stragglers": {"kind": "bernoulli", "probability": 1, "delay": 600}, "clock": "real"}
    job = start(late, ranks=3)
    wait_for((tmp_path / "run.h5").exists)
    time.sleep(0.5)
    processes = psutil.Process(job.pid).children(recursive=True)
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(1)
    assert sum(sum(process.cpu_times()[:2]) for process in processes) - before < 0.3
    job.terminate()
    assert job.wait(60) == 75


def test_a_script_under_mpiexec_may_train_again_after_a_failure(mpiexec, make_job, tmp_path):
    (tmp_path / "job.toml").write_text(make_job(CODED).to_toml())
    script = """
import mpigc
for rate, name in ((1e3, "wild.h5"), (0.01, "wild.h5"), (0.01, "tame.h5")):
    job = mpigc.load_job("job.toml", {"optimizer.learning_rate": rate})
    try:
        ending = mpigc.run(job, name, progress=False).status
    except (mpigc.InputError, mpigc.TrainingError) as error:
        ending = type(error).__name__
    print(f"<{ending}>", flush=True)
"""
    output = mpiexec(3, "-c", script).stdout
    assert [output.count(f"<{end}>") for end in ("TrainingError", "InputError", "finished")] == [
        3
    ] * 3


def test_bad_input_under_mpiexec_gets_one_message(mpiexec, make_job, tmp_path):
    (tmp_path / "job.toml").write_text(make_job({"code.kind": "graph", "workers": 13}).to_toml())
    done = mpiexec(3, "-m", "mpigc", "run", "job.toml", status=2)
    assert done.stderr.count("mpigc: ") == 1
    assert "12" in done.stderr
    assert not (tmp_path / "run.h5").exists()


def test_a_rank_drops_its_queue_at_the_next_order(train, meddler):
    """MPI completes a send as small as these at once, which must not pass for looking."""
    data = {"source": "gaussian-regression", "options": {"rows": 40, "features": 1}}
    changes = {"workers": 40, "clock": "real", "eval_every": 20, "server.quorum": 3, "data": data}
    rounds = train(changes, meddler(rank=1, pause=0.003), ranks=2).rounds
    assert rounds["bytes_up"].mean() < 20 * (24 + 24)
