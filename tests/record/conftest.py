import numpy as np
import pytest

from mpigc.job import load_job
from mpigc.record import RunWriter

SMALL_JOB = {"workers": 4, "data": {"source": "digits"}, "model": {"kind": "softmax"}}


@pytest.fixture
def job():
    return load_job(SMALL_JOB)


@pytest.fixture
def record(tmp_path):
    """Write a run whose numbers are known: rounds of 0.5 s, 100 bytes up and 10 down, and an
    evaluation every two rounds at which the loss is scale / (1 + round)."""

    def write(name, settings=None, *, rounds=10, scale=1.0, status="finished", error=None):
        job = load_job(SMALL_JOB, settings)
        path = tmp_path / f"{name}.h5"
        path.parent.mkdir(exist_ok=True)
        writer = RunWriter.create(path, job, {"ranks": 1}, {})
        for done in range(1, rounds + 1):
            row = {"seconds": 0.5, "bytes_up": 100, "bytes_down": 10}
            row |= {"compute_seconds": 0.375, "wait_seconds": 0.125}
            metrics = {"round": done, "elapsed": done / 2, "train_loss": scale / (1 + done)}
            metrics |= {"test_loss": 2 * metrics["train_loss"], "test_accuracy": done / 10 / scale}
            if job.mode == "gossip":
                row |= {"transmissions": 2, "deliveries": 1, "collisions": done % 2}
                metrics |= {"consensus_distance": 1 / done, "averaged_test_accuracy": 0.75}
            else:
                row |= {"responded": np.arange(job.workers) != done % job.workers}
                row |= {"decoding_error": 0.25 * (done % 2), "closed_by": 2 * (done % 2)}
            writer.add_round(row)
            if done % 2 == 0:
                writer.add_evaluation(metrics)
        writer.close(status, error=error)
        return path

    return write
