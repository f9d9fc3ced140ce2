"""Files that are always whole: each is written under a temporary name, then renamed."""

import errno
import fcntl
import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from mpigc.errors import InputError

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def temporary_path(path: Path) -> Path:
    """Return a hidden, unused name beside `path`, which `claim(path)` would clear away."""
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")


def publish(temporary: Path, path: Path) -> None:
    """Rename into place once the content is on disk, so that a power cut leaves a whole file."""
    with temporary.open("rb") as written:
        os.fsync(written.fileno())
    temporary.replace(path)


@contextmanager
def claim(path: str | Path) -> Iterator[None]:
    """Be the only job that writes the run file `path` and its checkpoint."""
    path = Path(path)
    lock_path = path.with_name(f"{path.name}.lock")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = _lock(lock_path)
    except BlockingIOError:
        raise InputError(
            f"Another job is writing {path}. Wait for it to end, or choose another output."
        ) from None
    except OSError as refusal:
        raise InputError(
            f"Cannot write {path}: {refusal.strerror}. Choose another output."
        ) from None
    with lock:
        try:
            for stale in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.tmp"):
                stale.unlink(missing_ok=True)
            yield
        finally:
            lock_path.unlink(missing_ok=True)


def _lock(path: Path) -> IO[bytes]:
    while True:
        file = path.open("ab")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed the file between our opening and locking it.
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return file
        except FileNotFoundError:
            pass
        except OSError as refusal:
            if refusal.errno in _NO_LOCKS:  # some Lustre mounts; renames still keep files whole
                return file
            file.close()
            raise
        file.close()
