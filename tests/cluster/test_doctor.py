import os

import pytest

pytestmark = pytest.mark.mpi


def test_a_sound_installation_passes(cli, library):
    report = cli("doctor").stdout
    assert f"{library.vendor} {library.version}" in report
    assert "2 ranks found each other" in report and "problem" not in report


def test_a_foreign_mpirun_and_too_many_threads_are_found(cli, tmp_path):
    (tmp_path / "mpirun").touch(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "OMP_NUM_THREADS": "4096"}
    report = cli("doctor", env=env).stdout
    assert f"{tmp_path}/mpirun, belongs to another MPI" in report
    assert "OMP_NUM_THREADS=4096 oversubscribes" in report


def test_under_mpiexec_one_report_covers_that_launch(mpiexec):
    assert mpiexec(3, "-m", "mpigc", "doctor").stdout.count("3 ranks found each other") == 1


def test_a_missing_library_is_a_problem(cli):
    report = cli("doctor", env={"MPI4PY_LIBMPI": "/nowhere/libmpi.so"}, status=1).stdout
    assert "problem no MPI library" in report
