"""Peak memory of each rank while training from an HDF5 file that none of them holds.

python -m benchmarks.large_file [--gigabytes 4] [--ranks 9]
"""

import argparse
import json
import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np

import mpigc
from benchmarks.timing import print_table
from mpigc.cluster.launch import launch
from mpigc.cluster.world import join

FEATURES = 1024
SLAB_ROWS = 4096


def write_file(path: Path, rows: int) -> None:
    """Write float32 features whose class is the largest of the first four."""
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        features = file.create_dataset("x", (rows, FEATURES), np.float32)
        labels = file.create_dataset("y", (rows,), np.int8)
        for start in range(0, rows, SLAB_ROWS):
            slab = random.random((min(SLAB_ROWS, rows - start), FEATURES), np.float32)
            features[start : start + SLAB_ROWS] = slab
            labels[start : start + SLAB_ROWS] = slab[:, :4].argmax(axis=1)


def train_as_rank(folder: Path, workers: int) -> None:
    job = {
        "workers": workers,
        "rounds": 50,
        "eval_every": 50,
        "data": {"source": str(folder / "data.h5"), "standardize": True, "test_fraction": 0.05},
        "model": {"kind": "mlp"},
        "optimizer": {"batch_size": 64},
    }
    mpigc.run(job, folder / "run.h5", overwrite=True, progress=False)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    world = join(60)
    peaks = world.gather(peak)
    if world.rank == 0:
        (folder / "peaks.json").write_text(json.dumps(peaks))
    world.close()


def measure(folder: Path, rows: int, ranks: int) -> list[object]:
    write_file(folder / "data.h5", rows)
    started = time.perf_counter()
    arguments = ["-m", __spec__.name, "--ranks", str(ranks), "--train-in", str(folder)]
    if launch(ranks, arguments):
        sys.exit("The run failed.")
    seconds = time.perf_counter() - started
    server, *workers = json.loads((folder / "peaks.json").read_text())
    size = (folder / "data.h5").stat().st_size
    megabytes = [round(nbytes / 1e6) for nbytes in (size, size / (ranks - 1), max(workers), server)]
    return [*megabytes, seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--ranks", type=int, default=9, help="a server, and one for each worker")
    parser.add_argument("--train-in", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train_in:
        return train_as_rank(options.train_in, options.ranks - 1)
    with TemporaryDirectory() as folder:
        # The small file shows what a rank needs without data.
        counts = (1000, round(options.gigabytes * 1e9 / (4 * FEATURES)))
        print_table(
            f"Peak resident memory of {options.ranks} ranks, in MB",
            ["file", "a worker's share", "largest worker rank", "server rank", "seconds in all"],
            (measure(Path(folder), rows, options.ranks) for rows in counts),
        )


if __name__ == "__main__":
    main()
