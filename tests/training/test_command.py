"""What a user's code may count on in the processes that the command starts."""

import pytest

SOURCE = """
import gc
import os

import numpy as np

log = open(f"{os.getpid()}.log", "w")


def load():
    log.write(f"collecting: {gc.isenabled()}")
    return np.eye(8), np.arange(8.0)
"""
JOB = """
workers = 2
rounds = 2
data.source = "source.py:load"
model.kind = "least-squares"
"""


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.mpi)])
def test_garbage_is_collected_and_open_files_are_flushed(cli, tmp_path, ranks):
    (tmp_path / "source.py").write_text(SOURCE)
    (tmp_path / "job.toml").write_text(JOB)
    cli("run", "job.toml", "-n", ranks)
    assert [log.read_text() for log in tmp_path.glob("*.log")] == ["collecting: True"] * ranks
