"""The state that `--resume` starts from, in an HDF5 file beside the run file."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpigc.job import Job
from mpigc.record import hdf5
from mpigc.record.files import publish, temporary_path

CHECKPOINT_SUFFIX = ".checkpoint"  # so that *.h5 matches only run files


class Checkpoint(NamedTuple):
    round: int  # rounds completed
    job: Job
    fingerprint: str  # of the data
    arrays: dict[str, np.ndarray]
    files_fingerprint: str | None = None  # of the files that trained its last round; not in 0.1.0


def checkpoint_path(run_path: str | Path) -> Path:
    return Path(f"{Path(run_path)}{CHECKPOINT_SUFFIX}")


def write_checkpoint(run_path: Path, checkpoint: Checkpoint) -> None:
    """Replace the checkpoint of `run_path`. After any failure the earlier one is still there."""
    attributes = {
        "format_version": hdf5.FORMAT_VERSION,
        "round": checkpoint.round,
        "job": checkpoint.job.to_toml(),
        "data_fingerprint": checkpoint.fingerprint,
        "files_fingerprint": checkpoint.files_fingerprint,
    }
    temporary = temporary_path(run_path)
    try:
        with hdf5.open_for_writing(temporary, "w") as file:
            hdf5.write_attributes(file, attributes)
            hdf5.write_arrays(file, checkpoint.arrays)
        publish(temporary, checkpoint_path(run_path))
    finally:
        temporary.unlink(missing_ok=True)


def read_checkpoint(path: str | Path) -> Checkpoint:
    with hdf5.open_for_reading(Path(path), "checkpoint") as file:
        stored = hdf5.read_attributes(file)
        arrays = hdf5.read_arrays(file)
    job = Job.from_toml(stored["job"])
    files = stored.get("files_fingerprint")
    return Checkpoint(stored["round"], job, stored["data_fingerprint"], arrays, files)
