import os
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import suppress

import psutil
import pytest
import tomli_w

from mpigc.cluster.library import find_library
from mpigc.job import load_job
from mpigc.record import checkpoint_path, read_checkpoint

ENDLESS = 10**6


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up after {seconds} s"
        time.sleep(0.05)
    return result


class Started:
    """A command in the background. A mark in the environment tells its processes from others."""

    def __init__(self, command, folder, env):
        self._mark = uuid.uuid4().hex
        self._log = folder / f"{self._mark}.log"
        self.folder = folder
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)),
                cwd=folder,
                env=os.environ | env | {"TEST_MARK": self._mark},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text()

    def processes(self):
        everyone = psutil.process_iter(["environ"])
        return [p for p in everyone if (p.info["environ"] or {}).get("TEST_MARK") == self._mark]

    def rank(self, number):
        def is_it(process):
            env = process.info["environ"]
            return env.get("OMPI_COMM_WORLD_RANK", env.get("PMI_RANK")) == str(number)

        return self.wait_until(lambda: next(filter(is_it, self.processes()), None))

    def wait_until(self, condition):
        def holds():
            has_ended, result = self.process.poll() is not None, condition()
            assert result or not has_ended, self.output
            return result

        return wait_until(holds)

    def training(self, output="run.h5"):
        self.wait_until(checkpoint_path(self.folder / output).exists)
        return self

    def ends_with(self, *statuses, within=90):
        """Check the exit status, and that no process is left. Return what was printed."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(within)
        assert self.process.returncode in statuses, self.output
        wait_until(lambda: not self.processes(), 15)
        return self.output

    def kill(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


@pytest.fixture
def start(tmp_path):
    """Start `mpigc` in the background, after the words in `under`."""
    started = []

    def begin(*arguments, under=(), env=None, program=("-m", "mpigc")):
        command = [*under, sys.executable, *program, *arguments]
        started.append(Started(command, tmp_path, env or {}))
        return started[-1]

    yield begin
    for each in started:
        each.kill()


@pytest.fixture
def job_file(tmp_path):
    """Write a small job that does not end by itself, with dotted keys changed."""

    def write(changes=None, name="run.toml"):
        settings = {
            "workers": 4,
            "rounds": ENDLESS,
            "eval_every": 100,
            "checkpoint_every": 20,
            "data.source": "gaussian-regression",
            "data.options": {"rows": 240, "features": 12},
            "model.kind": "least-squares",
            "optimizer.learning_rate": 0.002,
        }
        path = tmp_path / name
        path.write_text(tomli_w.dumps(settings | (changes or {})))
        return path

    return write


@pytest.fixture
def resumes(tmp_path):
    """Check that a stopped run goes on from its checkpoint to a whole record, and return that."""

    def check(job, output="run.h5"):
        import mpigc

        saved = read_checkpoint(checkpoint_path(tmp_path / output)).round
        job = load_job(job, {"rounds": saved + 5})
        run = mpigc.run(job, tmp_path / output, ranks=1, resume=True, progress=False)
        assert run.status == "finished"
        assert [(event.round, event.kind) for event in run.events][-1] == (saved, "resumed")
        numbers = run.rounds["round"]
        assert list(numbers - numbers[0]) == list(range(saved + 5))
        return run

    return check


@pytest.fixture(scope="session")
def until():
    return wait_until


@pytest.fixture(scope="session")
def library():
    return find_library()


@pytest.fixture(scope="session")
def require():
    """Skip where root or a program is missing, except in CI, which must run every test."""

    def check(*programs, trial=("true",)):
        path = os.environ["PATH"] + ":/usr/sbin"
        missing = [program for program in programs if not shutil.which(program, path=path)]
        if os.geteuid() != 0:
            missing.append("root")
        if not missing and subprocess.run(trial, capture_output=True).returncode:
            missing.append(f"the right to run `{' '.join(trial)}`")
        if missing:
            give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            give_up(f"needs {', '.join(missing)}")

    return check
