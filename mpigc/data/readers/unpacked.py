"""Binary files mapped into memory, so that the ranks of a host share one copy."""

import os
from hashlib import sha256
from pathlib import Path

import numpy as np

from mpigc.data.downloads import cache_folder
from mpigc.textfiles import DECOMPRESSORS, read_bytes

SMALL_BYTES = 1 << 20


def map_bytes(path: Path) -> np.ndarray:
    """Map a file. A large compressed one is unpacked once into the cache, not by every rank."""
    try:
        if path.stat().st_size >= SMALL_BYTES:
            is_packed = path.suffix.lower() in DECOMPRESSORS
            return np.asarray(np.memmap(_unpack(path) if is_packed else path, mode="r"))
    except OSError:
        pass  # a read-only or full cache only costs time; `read_bytes` explains other failures
    return np.frombuffer(read_bytes(path), np.uint8)


def _unpack(path: Path) -> Path:
    copy = cache_folder() / "unpacked" / sha256(path.read_bytes()).hexdigest()
    if not copy.exists():
        from filelock import FileLock

        copy.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(copy.with_suffix(".lock")):
            if not copy.exists():
                _write_whole(copy, read_bytes(path))
    return copy


def _write_whole(path: Path, content: bytes) -> None:
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
