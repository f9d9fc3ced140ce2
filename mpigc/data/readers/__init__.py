"""One reader for each file format, chosen by the file's name and imported only when needed."""

import re
from pathlib import Path

from mpigc.data.raw import RawData
from mpigc.data.readers import arrays, images
from mpigc.errors import InputError, suggest
from mpigc.job.data import NAMES, DataTable
from mpigc.textfiles import DECOMPRESSORS, lines, read_text

_UNREAD_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".json", ".jsonl", ".zip", ".tar", ".npy")
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".pt", ".pth")
_LIBSVM_LINE = re.compile(r"\s*[^\s;]+(\s+(qid|\d+):[^\s:;]+)+\s*(#.*)?\s*")


def read_path(path: Path, table: DataTable, classification: bool) -> RawData:
    _require_existing(path)
    suffix = plain_suffix(path)
    if suffix in arrays.SUFFIXES:
        _refuse_keys(path, table, "ignore", "header", "decimal")
        return arrays.read_arrays(path, table)
    if suffix in _UNREAD_SUFFIXES + _PICKLE_SUFFIXES:
        raise InputError(
            f"{path}: {suffix} files are not read. Save it as CSV, .npz or HDF5, or load it in a "
            "function of your own and set data.source = 'file.py:function'."
        )
    if path.is_dir():
        raw = read_folder(path)
    elif suffix == ".conllu":
        raw = _read_conllu(path)
    elif suffix == ".bin":
        raw = images.read_cifar([path])
    elif images.is_idx(path):
        raw = images.read_idx(path)
    elif is_libsvm(path, text := read_text(path)):
        from mpigc.data.readers.libsvm import read_libsvm

        raw = read_libsvm(path, text)
    else:
        from mpigc.data.readers.columns import read_columns

        return read_columns(path, text, table, classification)
    _refuse_keys(path, table, "target", "features", "ignore", "group", "header", "decimal")
    return raw


def read_folder(folder: Path) -> RawData:
    """Read the training and test files of an IDX, CIFAR-10 or CoNLL-U data set."""
    if batches := _matching(folder, r"data_batch_\d+\.bin"):
        train = images.read_cifar(batches)
        if batches := _matching(folder, r"test_batch\.bin"):
            train.test = images.read_cifar(batches)
        return train
    for pattern, read in (
        (r".*{}.images.idx\d.ubyte", images.read_idx),
        (r".*{}\.conllu", _read_conllu),
    ):
        if path := _only(folder, pattern.format("train")):
            train = read(path)
            if path := _only(folder, pattern.format("(t10k|test)")):
                train.test = read(path)
            return train
    raise InputError(
        f"{folder} is a folder with no train-images-idx3-ubyte, data_batch_1.bin or "
        "*train.conllu in it. Name the data file itself."
    )


def plain_suffix(path: Path) -> str:
    return Path(_plain_name(path)).suffix.lower()


def is_libsvm(path: Path, text: str) -> bool:
    if plain_suffix(path) in (".csv", ".tsv"):
        return False
    content = (line for line in lines(text[: 1 << 22]) if not line.startswith("#"))
    first = next((line for line in content if len(line.split(maxsplit=1)) > 1), "")
    is_named = plain_suffix(path) in (".libsvm", ".svm", ".svmlight")
    return is_named or _LIBSVM_LINE.fullmatch(first) is not None


def _plain_name(path: Path) -> str:
    return path.stem if path.suffix.lower() in DECOMPRESSORS else path.name


def _matching(folder: Path, pattern: str) -> list[Path]:
    """List the files that match, preferring an unpacked file to its compressed twin."""
    paths = {_plain_name(path): path for path in sorted(folder.iterdir(), reverse=True)}
    return [
        paths[name]
        for name in sorted(paths)
        if re.fullmatch(pattern, name) and not name.startswith(".")
    ]


def _only(folder: Path, pattern: str) -> Path | None:
    paths = _matching(folder, pattern)
    if len(paths) > 1:
        raise InputError(
            f"{folder} holds both {paths[0].name} and {paths[1].name}. Name the files themselves "
            "in data.source and data.test."
        )
    return paths[0] if paths else None


def _read_conllu(path: Path) -> RawData:
    from mpigc.data.readers.treebank import read_conllu

    return read_conllu(path)


def _require_existing(path: Path) -> None:
    if path.exists():
        return
    if not path.suffix:
        raise InputError(
            f"{path} does not exist, and {path.name!r} is no named data set. "
            + suggest(path.name, NAMES)
        )
    raise InputError(f"{path} does not exist. Paths are relative to the job file.")


def _refuse_keys(path: Path, table: DataTable, *keys: str) -> None:
    for key in keys:
        if getattr(table, key) is not None:
            raise InputError(f"data.{key} has no meaning for {path}. Remove the key.")
