"""Gossip's speed: the paper's classification sweep, and slots a second as the network grows."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import mpigc
from benchmarks.timing import print_table
from mpigc.job import load_job

JOBS = Path(__file__).parents[1] / "jobs"


def command_seconds(*arguments: object) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-m", "mpigc", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def growth(nodes: int, folder: Path) -> tuple[object, ...]:
    job = load_job(JOBS / "gossip-large.toml", {"workers": nodes, "rounds": 400})
    run = mpigc.run(job, folder / f"{nodes}.h5", ranks=1, progress=False)
    seconds = np.mean(run.rounds["seconds"])
    return nodes, len(run.edges), round(1 / seconds), 1e9 * seconds / nodes


def main() -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        print_table(
            "Gossip regression on a geometric graph, one rank",
            ["nodes", "edges", "slots a second", "ns a node and slot"],
            (growth(nodes, folder) for nodes in (100, 1000, 10_000)),
        )
        commands = {
            "sweep: 2 graphs × 11 probabilities × 5,000 slots": (
                *("sweep", JOBS / "gossip-classification.toml", "-o", folder / "sweep"),
            ),
            "analyze: 10,000 nodes": ("analyze", JOBS / "gossip-large.toml"),
        }
        print_table(
            "Whole gossip commands",
            ["command", "seconds"],
            ((title, command_seconds(*arguments)) for title, arguments in commands.items()),
        )


if __name__ == "__main__":
    main()
