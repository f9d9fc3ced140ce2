"""The growing tables of a run file: `/rounds`, `/eval` and `/events`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import h5py
import numpy as np

Row = Mapping[str, Any]
CLOSING_REASONS = ("exact", "quorum", "timeout", "all")  # the values of `closed_by`, from 0
_CHUNK_BYTES = 1 << 18
_CHUNK_ROWS = 256


class Column(NamedTuple):
    meaning: str
    units: str = "1"
    dtype: Any = np.float64  # of a column with one value a row; arrays keep their own


_TEXT = h5py.string_dtype()
COLUMNS = {
    "round": Column("rounds completed", dtype=np.int64),
    "seconds": Column("length of the round", "s"),
    "compute_seconds": Column("time spent on gradients", "s"),
    "compress_seconds": Column("time spent packing and compressing messages", "s"),
    "wait_seconds": Column("time spent waiting", "s"),
    "decode_seconds": Column("time spent decoding and updating", "s"),
    "bytes_up": Column("bytes sent by workers, as if each had a rank", "byte", np.int64),
    "bytes_down": Column("bytes sent to workers, as if each had a rank", "byte", np.int64),
    "bytes_mpi": Column("bytes that crossed between ranks", "byte", np.int64),
    "learning_rate": Column("learning rate"),
    "responded": Column("the worker's reply was used"),
    "decoding_weights": Column("the reply's weight in the decode"),
    "latency": Column("arrival of the reply, NaN if after the close", "s"),
    "decoding_error": Column("squared decoding error per block"),
    "deadline": Column("timeout in force, NaN if none", "s"),
    "closed_at": Column("time at which the round closed", "s"),
    "closed_by": Column("why the round closed: 0 exact, 1 quorum, 2 timeout, 3 all", dtype=np.int8),
    "broadcast": Column("the node transmitted"),
    "heard_from": Column("node whose packet was decoded, -1 for none, -2 for every neighbour"),
    "transmissions": Column("nodes that transmitted", dtype=np.int64),
    "deliveries": Column("packets decoded", dtype=np.int64),
    "collisions": Column("listeners with several transmitting neighbours", dtype=np.int64),
    "elapsed": Column("training time without evaluation", "s"),
    "train_loss": Column("training loss"),
    "test_loss": Column("test loss"),
    "test_accuracy": Column("test accuracy"),
    "averaged_train_loss": Column("averaged model's training loss"),
    "averaged_test_loss": Column("averaged model's test loss"),
    "averaged_test_accuracy": Column("averaged model's test accuracy"),
    "consensus_distance": Column("consensus distance"),
    "event": Column("number of the event", dtype=np.int64),
    "kind": Column("what happened", dtype=_TEXT),
    "rank": Column("the rank concerned", dtype=np.int64),
    "text": Column("details", dtype=_TEXT),
}
INDEX = {"rounds": "round", "eval": "round", "events": "event"}
MEMBERS = ("worker", "node")  # the second dimension of `/rounds`


def create_tables(file: h5py.File, member: str, members: int) -> None:
    for name, index in INDEX.items():
        _create_column(file.create_group(name, track_order=True), index, np.empty(0, np.int64))
    file["rounds"].create_dataset(member, data=np.arange(members)).make_scale(member)


def column_names(table: h5py.Group) -> list[str]:
    return [name for name in table if name not in MEMBERS]


def append(table: h5py.Group, rows: Sequence[Row]) -> None:
    """Add rows. A column that a row lacks gets NaN there, or -1 or false where NaN cannot be."""
    index = INDEX[table.name[1:]]
    start = len(table[index])
    stop = start + len(rows)
    names = dict.fromkeys(name for row in rows for name in row)
    blocks = {index: np.arange(start + 1, stop + 1)} | {name: _stack(rows, name) for name in names}
    for name in dict.fromkeys([*column_names(table), *blocks]):
        dataset = table[name] if name in table else _create_column(table, name, blocks[name])
        dataset.resize(stop, axis=0)
        if name in blocks:
            dataset[start:stop] = blocks[name]


def truncate(table: h5py.Group, rounds: int) -> None:
    """Drop the rows that came after `rounds` completed rounds."""
    kept = np.count_nonzero(table["round"][...] <= rounds) if "round" in table else 0
    for name in column_names(table):
        table[name].resize(kept, axis=0)


def _missing(dtype: np.dtype) -> Any:
    return {"f": np.nan, "i": -1, "O": ""}.get(dtype.kind, 0)


def _stack(rows: Sequence[Row], name: str) -> np.ndarray:
    first = next(row[name] for row in rows if name in row)
    dtype = first.dtype if np.ndim(first) else np.dtype(COLUMNS.get(name, Column(name)).dtype)
    missing = np.full(np.shape(first), _missing(dtype), dtype)[()]
    return np.array([row.get(name, missing) for row in rows], dtype)


def _create_column(table: h5py.Group, name: str, like: np.ndarray) -> h5py.Dataset:
    width = like.shape[1:]
    row_bytes = like.itemsize * int(np.prod(width))
    dataset = table.create_dataset(
        name,
        shape=(0, *width),
        maxshape=(None, *width),
        chunks=(max(1, min(_CHUNK_BYTES // row_bytes, _CHUNK_ROWS)), *width),
        dtype=like.dtype,
        fillvalue=_missing(like.dtype) if like.dtype.kind in "fi" else None,
    )
    column = COLUMNS.get(name, Column(name))
    dataset.attrs.update(long_name=column.meaning, units=column.units)
    if name == (index := INDEX[table.name[1:]]):
        dataset.make_scale(name)
        return dataset
    dataset.dims[0].attach_scale(table[index])
    if width:
        dataset.dims[1].attach_scale(next(table[member] for member in MEMBERS if member in table))
    return dataset
