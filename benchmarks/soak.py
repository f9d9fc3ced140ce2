"""Watch memory and open MPI requests through a long run with stragglers.

    python -m benchmarks.soak --rounds 100000

Each cell is the most that the server, or any worker rank, had in that fifth of the run.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import mpigc
from benchmarks.timing import print_table
from mpigc.cluster.launch import launch, launched
from mpigc.cluster.rank import as_rank
from mpigc.cluster.world import join

RANKS = 4
JOB = {
    "workers": 12,
    "data": {"source": "gaussian-regression", "options": {"rows": 480, "features": 100}},
    "model.kind": "least-squares",
    "optimizer.learning_rate": 0.002,
    "code.kind": "graph",
    "compression": {"kind": "maxpool", "stride": 4},
    "stragglers": {"kind": "bernoulli", "probability": 0.2, "delay": 0.002},
    "server.quorum": 8,
    "checkpoint_every": 5000,
}


def watch_polls() -> list[list[float]]:
    """Return a list that gains [open requests, MiB] ten times a second while rounds run."""
    from mpigc.cluster.mpi_post import MpiPost

    samples: list[list[float]] = []
    poll, process, due = MpiPost.poll, psutil.Process(), 0.0

    def watched(post: MpiPost, idle: bool = False) -> bool:
        nonlocal due
        if time.monotonic() > due:
            samples.append([0, process.memory_info().rss / 2**20])
            due = time.monotonic() + 0.1
        samples[-1][0] = max(samples[-1][0], post.open_requests())
        return poll(post, idle)

    MpiPost.poll = watched
    return samples


def train(rounds: int, output: Path) -> None:
    world, samples = join(), watch_polls()
    run = mpigc.run(JOB | {"rounds": rounds}, output, progress=False)
    peaks = world.gather([fifth.max(axis=0) for fifth in np.array_split(samples, 5)])
    if world.rank == 0:
        server, workers = np.array(peaks[0]), np.max(peaks[1:], axis=0)
        late = 1 - run.rounds["responded"].mean()
        print_table(
            f"{run.rounds.rows:,} rounds on {RANKS} ranks, with {late:.0%} of replies too late",
            ["fifth", "server requests", "server MiB", "worker requests", "worker MiB"],
            [[n + 1, *map(round, (*server[n], *workers[n]))] for n in range(5)],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20_000)
    parser.add_argument("--output", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if launched():
        with as_rank():
            return train(arguments.rounds, arguments.output)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(launch(RANKS, ["-m", __spec__.name, *sys.argv[1:], f"--output={folder}/run.h5"]))


if __name__ == "__main__":
    main()
