"""What mpigc itself costs: an empty round, and starting up.

python -m benchmarks.overhead        # about 2 minutes
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import ranks
from benchmarks.timing import print_table
from mpigc.cluster.rank import launched_size

JOBS = Path(__file__).parents[1] / "jobs"
ROUNDS = 1500


def bare_round_seconds(order_bytes: int, reply_bytes: int) -> float:
    """Send the server's messages with nothing but blocking mpi4py calls."""
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    order, replies = np.zeros(order_bytes, np.uint8), np.zeros((comm.size, reply_bytes), np.uint8)
    others = range(1, comm.size)
    comm.Barrier()
    started = time.perf_counter()
    for _ in range(ROUNDS):
        if comm.rank == 0:
            receives = [comm.Irecv(replies[rank], rank) for rank in others]
            MPI.Request.Waitall(receives + [comm.Issend(order, rank) for rank in others])
        else:
            comm.Recv(order, 0)
            comm.Send(replies[0], 0)
    return (time.perf_counter() - started) / ROUNDS


def empty_job(workers: int) -> dict:
    """Each worker has one row of one feature."""
    data = {"source": "gaussian-regression", "options": {"rows": workers, "features": 1}}
    model = {"kind": "least-squares"}
    return {
        "workers": workers,
        "rounds": ROUNDS,
        "eval_every": ROUNDS,
        "data": data,
        "model": model,
    }


def empty_rounds() -> None:
    workers = launched_size() - 1
    ours, bare = [], []
    for _ in range(5):
        rounds = ranks.train(empty_job(workers)).rounds
        ours.append(rounds["seconds"][10:].mean())
        bare.append(
            bare_round_seconds(*(rounds[f"bytes_{way}"][-1] // workers for way in ("down", "up")))
        )
    ranks.answer([statistics.median(ours), statistics.median(bare)])


def empty_round_row(size: int) -> tuple:
    ours, bare = ranks.start(size, "benchmarks.overhead", "--rank")
    return size, 1e3 * ours, 1e3 * bare, 1e3 * (2 * bare + 2e-4)


def start_up_seconds(folder: Path) -> list[tuple[str, float]]:
    command = [str(Path(sys.executable).with_name("mpigc"))]

    def show_help() -> float:
        started = time.perf_counter()
        subprocess.run([*command, "--help"], check=True, capture_output=True)
        return time.perf_counter() - started

    def launch() -> float:
        words = [
            "run",
            str(JOBS / "quickstart.toml"),
            "-n",
            "5",
            "--overwrite",
            "--set",
            "rounds=1",
        ]
        started = time.perf_counter()
        with subprocess.Popen(command + words, cwd=folder, stdout=subprocess.PIPE) as process:
            next(line for line in process.stdout if line.startswith(b"round 1/1"))
            seconds = time.perf_counter() - started
            process.stdout.read()
        return seconds

    return [
        (name, statistics.median(timed() for _ in range(5)))
        for name, timed in (
            ("`mpigc --help`", show_help),
            ("5 ranks, to the end of round 1", launch),
        )
    ]


def main() -> None:
    header = ("ranks", "mpigc, ms", "bare mpi4py, ms", "2 × bare + 0.2 ms")
    print_table("An empty round", header, map(empty_round_row, (2, 9, 25)))
    with TemporaryDirectory() as name:
        print_table("Starting up", ("", "seconds"), start_up_seconds(Path(name)))


if __name__ == "__main__":
    empty_rounds() if "--rank" in sys.argv else main()
