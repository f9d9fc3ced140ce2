"""SIGKILL a whole job at random moments, and check that nothing is lost.

    python -m benchmarks.kills --kills 50

After each kill, `mpigc report` must read the run, and `--resume` must finish it with the parameters
of a run that was never killed. Every other kill is aimed at a moment when a file is being written.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

from benchmarks.timing import print_table
from mpigc import Run
from mpigc.cluster.reaper import is_alive, kill

MODES = ("server", "collective", "gossip")
ROUNDS = 400
JOB = f"""
workers = 6
rounds = {ROUNDS}
checkpoint_every = 7
clock = "virtual"
data = {{ source = "gaussian-regression", options = {{ rows = 600, features = 40 }} }}
model.kind = "least-squares"
optimizer = {{ learning_rate = 0.002, momentum = 0.5, batch_size = 8 }}
compression = {{ kind = "randpool", stride = 2 }}
"""
MPIGC = [sys.executable, "-m", "mpigc"]


def start(job: Path, mode: str, output: Path) -> psutil.Popen:
    """Start or resume a run, and return once it has a run file."""
    command = [*MPIGC, "run", job, "-n", "3", "-o", output, "--resume", "--set", f"mode={mode}"]
    launcher = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while not output.exists() and launcher.poll() is None:
        time.sleep(0.002)
    return launcher


def finish(job: Path, mode: str, output: Path) -> tuple[Run, float]:
    """Return the finished run, and the seconds for which its file was being written."""
    launcher, started = start(job, mode, output), time.perf_counter()
    while Run(output).status != "finished" and launcher.poll() is None:
        time.sleep(0.02)
    seconds = time.perf_counter() - started
    assert launcher.wait() == 0, f"{output} did not finish"
    return Run(output), seconds


def is_being_written(output: Path) -> bool:
    return any(output.parent.glob(f".{output.name}.*.tmp"))


def kill_job(launcher: psutil.Popen, output: Path, delay: float, aim_at_write: bool) -> None:
    processes = [*launcher.children(recursive=True), launcher]
    time.sleep(delay)
    while aim_at_write and launcher.poll() is None and not is_being_written(output):
        time.sleep(0.0002)
    kill(processes[::-1])
    launcher.wait()
    while any(map(is_alive, processes)):
        time.sleep(0.01)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=6)
    kills, rng, tally = parser.parse_args().kills, random.Random(0), Counter[tuple[str, str]]()
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job.toml")
        job.write_text(JOB)
        whole = {mode: finish(job, mode, Path(folder, f"{mode}.h5")) for mode in MODES}
        for number in range(kills):
            mode, output = MODES[number % len(MODES)], Path(folder, f"{number}.h5")
            expected, seconds = whole[mode]
            kill_job(start(job, mode, output), output, rng.uniform(0, seconds), number % 2 == 0)
            tally[mode, "kills"] += 1
            tally[mode, "unfinished"] += Run(output).status == "running"
            tally[mode, "during a write"] += is_being_written(output)
            subprocess.run([*MPIGC, "report", output], check=True, stdout=subprocess.DEVNULL)
            run, _ = finish(job, mode, output)
            np.testing.assert_equal(run.model, expected.model)
            np.testing.assert_equal(run.rounds["round"], expected.rounds["round"])
            np.testing.assert_equal(dict(run.evaluations), dict(expected.evaluations))
            tally[mode, "recovered"] += 1
    columns = ("kills", "unfinished", "during a write", "recovered")
    rows = [[mode, *(tally[mode, column] for column in columns)] for mode in MODES]
    print_table("SIGKILL of the whole job, on 3 ranks", ["mode", *columns], rows)


if __name__ == "__main__":
    main()
