"""What run files and checkpoints share: the format's version, and named arrays in groups."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tomllib import TOMLDecodeError
from typing import Any

import h5py
import numpy as np

from mpigc.errors import InputError

FORMAT_VERSION = 1


def open_for_writing(path: Path, mode: str) -> h5py.File:
    # Nobody else opens a temporary file, and HDF5's locks fail on some cluster file systems.
    return h5py.File(path, mode, locking=False, libver=("v108", "v110"), rdcc_nbytes=0)


@contextmanager
def open_for_reading(path: Path, kind: str) -> Iterator[h5py.File]:
    """Open a "run file" or a "checkpoint", and say in plain words when `path` is not one."""
    try:
        # Through a Python file HDF5 takes no lock, and cannot clash with the user's own handle.
        with path.open("rb") as stream, h5py.File(stream, "r") as file:
            _check_format(file, path, kind)
            yield file
    except (OSError, KeyError, RuntimeError, TOMLDecodeError) as failure:
        if isinstance(failure, OSError) and failure.errno:
            raise InputError(f"Cannot read {path}: {failure.strerror}.") from None
        raise InputError(f"{path} is not a {kind} of mpigc, or is damaged: {failure}") from None


def _check_format(file: h5py.File, path: Path, kind: str) -> None:
    version = file.attrs.get("format_version")
    if not isinstance(version, np.integer) or (
        version <= FORMAT_VERSION and "job" not in file.attrs
    ):
        raise InputError(f"{path} is an HDF5 file, but not a {kind} of mpigc.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this mpigc reads up to format {FORMAT_VERSION}. "
            "Upgrade mpigc."
        )
    if (found := "run file" if "status" in file.attrs else "checkpoint") != kind:
        raise InputError(f"{path} is a {found}, not a {kind}.")


def storable(text: str) -> str:
    """Escape what HDF5 strings cannot hold: NUL, and the undecodable bytes of a file name."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")


def _as_stored(value: Any) -> Any:
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "UO":
        value = value.tolist()
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return np.array([storable(item) for item in value], dtype=h5py.string_dtype())
    return value


def write_attributes(file: h5py.File, attributes: Mapping[str, Any]) -> None:
    file.attrs.update(
        {name: _as_stored(value) for name, value in attributes.items() if value is not None}
    )


def read_attributes(file: h5py.File) -> dict[str, Any]:
    return {
        name: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        for name, value in file.attrs.items()
    }


def write_arrays(root: h5py.Group, arrays: Mapping[str, Any]) -> None:
    """Store arrays, lists of text and sparse matrices. A slash in a name makes a group."""
    for path, value in arrays.items():
        *parents, name = path.split("/")
        group = root
        for parent in parents:
            exists = parent in group
            group = group[parent] if exists else group.create_group(parent, track_order=True)
        if name in group:
            del group[name]
        if hasattr(value, "tocsr"):
            matrix = value.tocsr()
            parts = {part: getattr(matrix, part) for part in ("data", "indices", "indptr")}
            write_arrays(group.create_group(name), parts)
            group[name].attrs["shape"] = matrix.shape
        else:
            group[name] = _as_stored(value)


def read_arrays(group: h5py.Group, prefix: str = "") -> dict[str, Any]:
    """Read everything below `group`, in the order written."""
    arrays = {}
    for name, item in group.items():
        if isinstance(item, h5py.Group):
            arrays.update(read_arrays(item, f"{prefix}{name}/"))
        else:
            arrays[prefix + name] = read_dataset(item)
    return arrays


def read_dataset(dataset: h5py.Dataset) -> Any:
    return dataset.asstr()[...].tolist() if dataset.dtype.kind == "O" else dataset[...]
