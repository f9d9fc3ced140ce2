"""Named arrays in .npz and HDF5 files. HDF5 features stay on disk."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from mpigc.data.raw import LazyArray, RawData, as_features, as_labels
from mpigc.data.readers.naming import find, fold
from mpigc.errors import InputError
from mpigc.job.data import DataTable

SUFFIXES = (".npz", ".h5", ".hdf5", ".hdf", ".he5")
SLAB_BYTES = 1 << 22
LARGEST_SLAB_BYTES = 1 << 26
SEEK_BYTES = 1 << 14  # a smaller gap between rows is quicker to read through than to skip


class Hdf5Array(LazyArray):
    """One array of a file, which is open only while it is being read."""

    def __init__(self, path: Path, name: str, array: Any) -> None:
        self.path, self.name, self.shape = path, name, array.shape
        row_bytes = max(1, prod(self.shape[1:]) * array.dtype.itemsize)
        chunk_rows = array.chunks[0] if array.chunks else 1
        # Whole chunks, so that none is decompressed twice.
        whole_chunks = max(1, SLAB_BYTES // (row_bytes * chunk_rows)) * chunk_rows
        self.slab_rows = min(whole_chunks, max(1, LARGEST_SLAB_BYTES // row_bytes))
        is_packed = array.compression is not None
        self.skipped_rows = max(chunk_rows, 1 if is_packed else SEEK_BYTES // row_bytes)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        span = int(rows[-1] - rows[0]) + 1
        with _open_hdf5(self.path) as file:
            if span > len(rows) * self.skipped_rows:
                return file[self.name][rows]
            values = file[self.name][rows[0] : rows[0] + span]
        return values if span == len(rows) else values[rows - rows[0]]


@dataclass
class ArrayFile:
    path: Path
    names: list[str]
    read: Callable[[str], Any]

    def __contains__(self, name: str) -> bool:
        return fold(name) in map(fold, self.names)

    def load(self, name: str, key: str) -> Any:
        [place] = find([name.lstrip("/")], self.names, f"data.{key}: {self.path}", "array")
        return self.read(self.names[place])


def read_arrays(path: Path, table: DataTable) -> RawData:
    if len(table.feature_names) > 1 or len(table.target_names) > 1:
        raise InputError(f"For {path}, data.features and data.target each name one array.")
    with open_arrays(path, lazily=not table.tokens) as file:
        if table.features or table.target or "x" in file or "x_train" not in file:
            features, target = [*table.feature_names, "x"][0], [*table.target_names, "y"][0]
            return _read_split(file, features, target, table.group)
        train = _read_split(file, "x_train", "y_train", table.group)
        if "x_test" in file:
            train.test = _read_split(file, "x_test", "y_test", None)
        return train


def _read_split(file: ArrayFile, features: str, target: str, group: str | None) -> RawData:
    return RawData(
        str(file.path),
        as_features(file.load(features, "features"), f"{file.path}: {features}"),
        as_labels(file.load(target, "target"), f"{file.path}: {target}"),
        as_labels(file.load(group, "group"), f"{file.path}: {group}") if group else None,
    )


@contextmanager
def open_arrays(path: Path, *, lazily: bool) -> Iterator[ArrayFile]:
    if path.suffix.lower() != ".npz":
        with _open_hdf5(path) as file:
            yield ArrayFile(path, _hdf5_names(file), partial(_read_hdf5, path, file, lazily))
        return
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
            yield ArrayFile(path, archive.files, partial(_read_npz, path, archive))
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a whole .npz file: {error}.") from None


def _read_npz(path: Path, archive: Any, name: str) -> np.ndarray:
    try:
        return archive[name]
    except ValueError:
        raise InputError(
            f"{path}: the array {name!r} is damaged, or holds Python objects, which are never "
            "unpickled. Save it after .astype(float) or .astype(str)."
        ) from None


def _hdf5_names(file: Any) -> list[str]:
    links: list[str] = []
    file.visit_links(links.append)
    return [name for name in links if hasattr(file.get(name), "shape")]


def _read_hdf5(path: Path, file: Any, lazily: bool, name: str) -> Any:
    from h5py import check_string_dtype

    array = file[name]
    if check_string_dtype(array.dtype):
        return array.asstr("utf-8")[()]
    is_wide = array.dtype.kind in "biuf" and array.ndim > 1 and prod(array.shape[1:]) > 1
    return Hdf5Array(path, name, array) if lazily and is_wide else array[()]


@contextmanager
def _open_hdf5(path: Path) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} cannot be read as HDF5: {error}. Is it whole, and closed by its writer?"
        ) from None
