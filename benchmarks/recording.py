"""What recording costs a round, and how long a large report takes.

python -m benchmarks.recording
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.timing import print_table
from mpigc.job import Job, load_job
from mpigc.record import RunWriter

ROUND_SECONDS = 0.005
PACED_ROUNDS = 1200


def make_job(mode: str, workers: int, **settings: Any) -> Job:
    job = {"mode": mode, "workers": workers, "data.source": "digits", "model.kind": "softmax"}
    return load_job(job | settings)


def make_row(mode: str, workers: int) -> dict[str, Any]:
    """Return a row with the columns and types that training records."""
    random = np.random.default_rng(0)
    phases = {f"{phase}_seconds": 0.001 for phase in ("compute", "compress", "wait", "decode")}
    row = phases | {"seconds": ROUND_SECONDS, "learning_rate": 0.1}
    row |= {"bytes_up": 10**5, "bytes_down": 10**6, "bytes_mpi": 10**5}
    chosen = random.random(workers) < 0.8
    if mode == "gossip":
        row |= {"transmissions": 3, "deliveries": 2, "collisions": 1}
        return row | {"broadcast": chosen, "heard_from": np.zeros(workers, np.int32)}
    row |= {"decoding_error": 0.01, "deadline": 0.1, "closed_by": 0, "closed_at": 0.004}
    arrays = {name: random.random(workers) for name in ("decoding_weights", "latency")}
    return row | arrays | {"responded": chosen}


def paced(step: Callable[[], None]) -> float:
    """Return the processor seconds, of all threads, that a round of `step` and sleep takes."""
    started = time.process_time()
    for _ in range(PACED_ROUNDS):
        step()
        time.sleep(ROUND_SECONDS)
    return (time.process_time() - started) / PACED_ROUNDS


def round_costs(folder: Path) -> Iterator[tuple[Any, ...]]:
    idle = paced(lambda: None)
    for mode, workers in (("server", 12), ("server", 100), ("server", 6552), ("gossip", 10_000)):
        row = make_row(mode, workers)
        writer = RunWriter.create(folder / "paced.h5", make_job(mode, workers), {}, {})
        seconds = paced(lambda: writer.add_round(row)) - idle  # noqa: B023
        writer.close("finished")
        yield mode, workers, seconds * 1e6, f"{seconds / ROUND_SECONDS:.1%}"


def memory(folder: Path) -> Iterator[tuple[Any, ...]]:
    row = make_row("server", 100)
    writer = RunWriter.create(folder / "long.h5", make_job("server", 100), {}, {})
    for done in range(1, 100_001):
        writer.add_round(row)
        if done in (25_000, 50_000, 100_000):
            yield f"{done:,}", psutil.Process().memory_info().rss / 1e6
    writer.close("finished")


def write_runs(folder: Path) -> None:
    """Write 20 learning rates with 5 seeds each, of 5,000 rounds and 500 evaluations."""
    row = make_row("server", 12)
    random = np.random.default_rng(0)
    for number in range(100):
        rate = (1 + number // 5) / 100
        job = make_job("server", 12, seed=number % 5, optimizer={"learning_rate": rate})
        writer = RunWriter.create(folder / f"{number}.h5", job, {}, {})
        for done in range(1, 5001):
            writer.add_round(row)
            if done % 10 == 0:
                loss = random.uniform(0.9, 1.1) / (1 + rate * done)
                losses = {"train_loss": loss, "test_loss": loss, "test_accuracy": 1 - loss / 2}
                writer.add_evaluation({"round": done, "elapsed": done * ROUND_SECONDS} | losses)
        writer.close("finished")


def report_times(folder: Path) -> Iterator[tuple[Any, ...]]:
    write_runs(folder)
    command = [sys.executable, "-m", "mpigc", "report", ".", "--target", "test_accuracy=0.95"]
    for options in ("", "-o r.png", "-o r.html", "-o r.html --each-seed"):
        started = time.perf_counter()
        subprocess.run([*command, *options.split()], cwd=folder, check=True, capture_output=True)
        yield f"`{options}`" if options else "none", time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as runs:
        print_table(
            "Processor time for recording, the writing thread included",
            ("mode", "workers", "µs a round", "share of a 5 ms round"),
            round_costs(Path(scratch)),
        )
        print_table("Memory in a long run", ("rounds", "resident MB"), memory(Path(scratch)))
        print_table(
            "`mpigc report` over 100 runs of 5,000 rounds",
            ("options", "seconds"),
            report_times(Path(runs)),
        )


if __name__ == "__main__":
    main()
