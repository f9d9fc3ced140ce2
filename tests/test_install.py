"""mpigc works as users install it: from a wheel or from git, away from its checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from mpigc import Run

ROOT = Path(__file__).parents[1]
JOB = """
workers = 2
rounds = 3
data.source = "gaussian-regression"
model.kind = "least-squares"
"""


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    if os.environ.get("CI") != "true":
        pytest.skip("installs the last commit and compiles it afresh; set CI=true to run it")
    folder = tmp_path_factory.mktemp("clone")
    call("git", "clone", "--quiet", ROOT, folder)
    return folder


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_runs_a_job(clone, tmp_path, way):
    pip, site = [sys.executable, "-m", "pip"], tmp_path / "site"
    source = f"git+file://{clone}"
    if way == "wheel":
        call(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, clone)
        (source,) = tmp_path.glob("*.whl")
    # The dependencies are this environment's, which came from the same metadata.
    call(*pip, "install", "--no-deps", "--target", site, source)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in call(sys.executable, "-c", "import mpigc; print(mpigc)", **options)

    (tmp_path / "job.toml").write_text(JOB)
    call(site / "bin/mpigc", "run", "job.toml", "-n", 2, **options)
    call(site / "bin/mpigc", "report", "job.h5", "-o", "report.html", **options)
    assert Run(tmp_path / "job.h5").status == "finished"
    packaged = {path.relative_to(site) for path in site.rglob("*")}
    assert set(map(Path, call("git", "ls-files", "mpigc", cwd=clone).splitlines())) <= packaged
