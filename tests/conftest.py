import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from mpigc.cluster.launch import SESSION_FOLDER, mpiexec_command

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_session_folder(request, monkeypatch, tmp_path_factory):
    """Keep what a killed mpiexec leaves behind out of other tests' way."""
    if request.node.get_closest_marker("mpi"):
        monkeypatch.setenv(SESSION_FOLDER, str(tmp_path_factory.mktemp("mpi")))


@pytest.fixture
def cli(tmp_path):
    """Run the `mpigc` command in the test's folder, and check its exit status."""

    def run(*arguments, status=0, env=None, timeout=120):
        done = subprocess.run(
            [sys.executable, "-m", "mpigc", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def mpiexec(tmp_path):
    """Run Python with the given arguments on real ranks, and check the exit status."""

    def run(ranks, *arguments, status=0, env=None, timeout=120):
        done = subprocess.run(
            [*mpiexec_command(ranks), sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert status is None or done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def real_data():
    """Return a path under $MPIGC_DATA, or skip the test where it is missing."""

    def find(name):
        path = Path(os.environ.get("MPIGC_DATA", ""), name)
        if "MPIGC_DATA" not in os.environ or not path.exists():
            pytest.skip(f"needs {name} under $MPIGC_DATA")
        return path

    return find
