"""A table or a figure may replace an older one, but never a run or what a job reads."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import h5py

from mpigc.errors import InputError
from mpigc.record.provenance import is_path


def protect_inputs(output: Path, jobs: Iterable[Mapping[str, Any]]) -> None:
    """Refuse an output that is an HDF5 file, or that any of the flat `jobs` names."""
    if not (os.access(output, os.R_OK) and output.is_file()):
        return
    mend = "so it is left alone. Choose another output with -o."
    if h5py.is_hdf5(output):
        raise InputError(f"{output} is a run file or other HDF5 data, {mend}")
    for key, value in (setting for job in jobs for setting in job.items()):
        may_be_path = is_path(key, value) or (".options." in key and isinstance(value, str))
        if may_be_path and _names(value, output):
            raise InputError(f"{output} is the job's {key}, {mend}")


def _names(given: str, file: Path) -> bool:
    """A run may have been moved with its inputs. Then only their names still agree."""
    return file.samefile(given) if os.access(given, os.F_OK) else Path(given).name == file.name
