import random
import shutil
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.sparse
import xarray
from hypothesis import given
from hypothesis import strategies as st

from mpigc.errors import InputError
from mpigc.job import Job
from mpigc.record import Checkpoint, Run, RunWriter, checkpoint_path, claim, read_checkpoint
from mpigc.record import writer as writer_module

ENDLESS_WRITER = """
import resource, signal, sys
import numpy as np
from mpigc.errors import TrainingError
from mpigc.job import load_job
from mpigc.record import Checkpoint, RunWriter, claim, writer

writer.SHORTEST_INTERVAL = 0.002
path, growing, file_limit = sys.argv[1], sys.argv[2], int(sys.argv[3])
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
job = load_job({"workers": 50, "data": {"source": "digits"}, "model": {"kind": "softmax"}})
with claim(path):
    recorder = RunWriter.create(path, job, {}, {})
    print("started", flush=True)
    try:
        for done in range(1, 10**9):
            recorder.add_round({"seconds": done, "latency": np.full(50, float(done))})
            if done % 20 == 0:
                size = 100 * done if growing == "checkpoint" else 1000
                recorder.save_checkpoint(Checkpoint(done, job, "", {"x": np.full(size, done)}))
                writer.time.sleep(0.003)
    except TrainingError as failure:
        sys.exit(str(failure))
"""


def assert_whole(path):
    """Check the files that ENDLESS_WRITER left, and return the checkpoint's round."""
    with h5py.File(path) as file:
        rounds = file["rounds/round"][:]
        assert np.array_equal(rounds, np.arange(1, len(rounds) + 1))
        if len(rounds):
            assert np.array_equal(file["rounds/seconds"][:], rounds)
            assert np.array_equal(file["rounds/latency"][:], np.tile(rounds[:, None], 50))
    if not checkpoint_path(path).exists():
        return 0
    checkpoint = read_checkpoint(checkpoint_path(path))
    assert checkpoint.round <= len(rounds) and (checkpoint.arrays["x"] == checkpoint.round).all()
    return checkpoint.round


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_h5py_alone_reads_the_documented_names(tmp_path, job):
    assignment = scipy.sparse.csr_array([[1.0, 0, 2, 0], [0, 3, 0, 4]])
    arrays = {"code/assignment": assignment, "data/classes": ["cat", "<é>"]}
    writer = RunWriter.create(tmp_path / "a.h5", job, {"ranks": 3, "hosts": ["a", "b"]}, arrays)
    latency = np.zeros(4)
    for done in range(3):
        latency[:] = done  # the writer must have copied the last round's
        writer.add_round({"seconds": done or 0, "bytes_up": 2**40 + 1, "latency": latency})
    writer.add_evaluation({"round": 3.0, "elapsed": 3.5, "train_loss": 0.25})
    writer.close("finished", {"model/weight": np.eye(2)})

    with h5py.File(tmp_path / "a.h5") as file:
        assert (file.attrs["format_version"], file.attrs["status"]) == (1, "finished")
        assert Job.from_toml(file.attrs["job"]).flat() == job.flat()
        assert list(file.attrs["hosts"]) == ["a", "b"]
        assert (
            file["rounds/seconds"].dtype == float and file["rounds/seconds"].attrs["units"] == "s"
        )
        assert file["rounds/bytes_up"][0] == 2**40 + 1
        assert file["rounds/latency"][:, 0].tolist() == [0, 1, 2]
        assert file["eval/round"][:].tolist() == [3] and file["eval/round"].dtype.kind == "i"
        assert file["code/assignment"].attrs["shape"].tolist() == [2, 4]
        assert file["code/assignment/indices"][:].tolist() == [0, 2, 1, 3]
        assert file["data/classes"].asstr()[:].tolist() == ["cat", "<é>"]
    assert np.array_equal(Run(tmp_path / "a.h5").assignment.toarray(), assignment.toarray())
    assert [path.name for path in tmp_path.iterdir()] == ["a.h5"]


@pytest.mark.filterwarnings("error")
def test_plain_xarray_opens_the_groups(record):
    path = record("a")
    with xarray.open_dataset(path, group="rounds", engine="h5netcdf") as rounds:
        assert rounds.responded.dims == ("round", "worker")
        assert rounds.responded.sel(round=2).values.tolist() == [1, 1, 0, 1]
        assert rounds.seconds.sum() == 5 and rounds.bytes_up.units == "byte"
    with xarray.open_dataset(path, group="eval", engine="h5netcdf") as evaluations:
        assert evaluations.train_loss.sel(round=4) == 0.2


@given(
    st.lists(st.dictionaries(st.sampled_from("abc"), st.floats()), max_size=8), st.integers(0, 8)
)
def test_rows_come_back_with_nan_where_a_value_was_missing(tmp_path_factory, rows, cut):
    from mpigc.job import load_job

    job = load_job({"workers": 1, "data": {"source": "digits"}, "model": {"kind": "softmax"}})
    path, cut = tmp_path_factory.mktemp("rows") / "a.h5", min(cut, len(rows))
    writer = RunWriter.create(path, job, {}, {})
    for row in rows[:cut]:
        writer.add_round(row)
    writer.close("interrupted")
    writer = RunWriter.reopen(path, job, {}, cut)
    for row in rows[cut:]:
        writer.add_round(row)
    writer.close("finished")
    run = Run(path)
    assert set(run.rounds) == {"round"}.union(*rows)
    for name in set().union(*rows):
        np.testing.assert_array_equal(run.rounds[name], [row.get(name, np.nan) for row in rows])


def test_reopening_drops_what_came_after_the_checkpoint(tmp_path, job):
    path = tmp_path / "a.h5"
    writer = RunWriter.create(path, job, {}, {})
    for done in range(1, 7):
        writer.add_round({"seconds": done, "responded": np.ones(4, bool)})
        writer.add_evaluation({"round": done, "train_loss": 1.0})
        writer.add_event(done, "rank-died", 2, f"in {done}")
    writer.close("failed", {"model/weight": np.ones(2)}, error="nul \0 and \udcff")
    assert Run(path).error == "nul \\0 and \\udcff"

    writer = RunWriter.reopen(path, job.replace({"rounds": 999}), {}, 2)
    run = Run(path)
    assert (run.status, run.error, run.model, run.job.rounds) == ("running", None, {}, 999)
    writer.add_round({"seconds": 30, "responded": np.zeros(4, bool)})
    writer.close("finished")
    run = Run(path)
    assert run.rounds["round"].tolist() == [1, 2, 3]
    assert run.rounds["seconds"].tolist() == [1, 2, 30]
    assert run.evaluations["round"].tolist() == [1, 2]
    assert run.events == [(1, "rank-died", 2, "in 1"), (2, "rank-died", 2, "in 2")]
    with pytest.raises(InputError, match="records 3 rounds, but its checkpoint is at round 4"):
        RunWriter.reopen(path, job, {}, 4)


def test_checkpoints_keep_their_arrays_and_never_outlive_their_run(tmp_path, job):
    arrays = {"state": np.arange(3, dtype="f4"), "workers/a.b/c": np.eye(2), "step": np.array(7)}
    writer = RunWriter.create(tmp_path / "a.h5", job, {}, {})
    writer.save_checkpoint(Checkpoint(0, job, "abc", {}))
    writer.save_checkpoint(Checkpoint(5, job, "abc", arrays))
    writer.close("interrupted")
    checkpoint = read_checkpoint(tmp_path / "a.h5.checkpoint")
    assert (checkpoint.round, checkpoint.fingerprint) == (5, "abc")
    assert checkpoint.job.flat() == job.flat() and checkpoint.arrays.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(checkpoint.arrays[name], array, strict=True)

    RunWriter.create(tmp_path / "a.h5", job, {}, {}).close("finished")
    assert not (tmp_path / "a.h5.checkpoint").exists()


def test_a_running_job_can_be_read_and_a_reader_keeps_its_view(tmp_path, job, monkeypatch):
    monkeypatch.setattr(writer_module, "SHORTEST_INTERVAL", 0.01)
    path = tmp_path / "a.h5"
    writer = RunWriter.create(path, job, {}, {})
    writer.add_round({"seconds": 1.0})
    wait_until(lambda: Run(path).rounds.rows == 1)
    early = Run(path)
    with h5py.File(path) as held_open:
        writer.add_round({"seconds": 2.0})
        writer.close("finished")
        assert held_open["rounds/seconds"][:].tolist() == [1]
    assert (early.status, early.rounds["seconds"].tolist()) == ("running", [1])
    assert Run(path).rounds["seconds"].tolist() == [1, 2]


def test_memory_stays_flat_when_the_disk_is_slow(tmp_path, job, monkeypatch):
    copy = shutil.copyfile
    monkeypatch.setattr(shutil, "copyfile", lambda *paths: (time.sleep(0.5), copy(*paths)))
    monkeypatch.setattr(writer_module, "_BATCH_BYTES", 1 << 19)
    writer = RunWriter.create(tmp_path / "a.h5", job.replace({"workers": 10_000}), {}, {})
    latency = np.zeros(10_000)
    tracemalloc.start()
    for _ in range(400):  # 32 MB
        writer.add_round({"latency": latency})
    writer.close("finished")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6
    assert Run(tmp_path / "a.h5").rounds.rows == 400
    assert "record" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("seed", range(4))
def test_a_kill_at_any_moment_leaves_whole_files_and_no_lock(tmp_path, seed):
    path = tmp_path / "a.h5"
    command = [sys.executable, "-c", ENDLESS_WRITER, path, "run", "-1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            with pytest.raises(InputError, match="Another job is writing"), claim(path):
                pass
            time.sleep(random.Random(seed).uniform(0, 0.3))
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    assert_whole(path)
    with claim(path):
        pass
    assert {path.name for path in tmp_path.iterdir()} <= {"a.h5", "a.h5.checkpoint"}


@pytest.mark.parametrize("growing", ["run", "checkpoint"])
def test_a_full_disk_is_explained_and_leaves_whole_files(tmp_path, growing):
    command = [sys.executable, "-c", ENDLESS_WRITER, tmp_path / "a.h5", growing, "900000"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert done.stderr.startswith(f"Cannot write {tmp_path / 'a.h5'}: File too large.")
    assert done.stderr.count("\n") == 1
    assert assert_whole(tmp_path / "a.h5") > 0
    assert {path.name for path in tmp_path.iterdir()} == {"a.h5", "a.h5.checkpoint"}


def test_a_claim_clears_only_its_own_temporaries(tmp_path):
    own, other = tmp_path / ".a[1].h5.0123abcd.tmp", tmp_path / ".a1.h5.0123abcd.tmp"
    own.touch()
    other.touch()
    with claim(tmp_path / "a[1].h5"):
        assert (own.exists(), other.exists()) == (False, True)
    with pytest.raises(InputError, match="Cannot write"), claim(other / "a.h5"):
        pass
