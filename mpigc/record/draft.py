"""The hidden copy of a run file that is being written."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py

from mpigc.errors import TrainingError
from mpigc.record import hdf5
from mpigc.record.files import publish, temporary_path


class Draft:
    """The next version of a run file, copied from the last one when it is first needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._temporary = temporary_path(path)
        self._file: h5py.File | None = None
        self.cost = 0.0  # processor seconds for the latest copy

    @property
    def started(self) -> bool:
        return self._file is not None

    def start_empty(self) -> h5py.File:
        self._file = hdf5.open_for_writing(self._temporary, "w")
        return self._file

    @property
    def file(self) -> h5py.File:
        if self._file is None:
            started = time.thread_time()
            shutil.copyfile(self.path, self._temporary)
            self.cost = time.thread_time() - started
            self._file = hdf5.open_for_writing(self._temporary, "r+")
        return self._file

    def publish(self) -> None:
        self.file.close()
        self._file = None
        publish(self._temporary, self.path)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """On failure, drop the draft and explain. The published files are untouched."""
        try:
            yield
        except (OSError, RuntimeError) as failure:  # h5py raises either for a failed write
            if self._file is not None:
                with suppress(OSError, RuntimeError):
                    self._file.close()
            self._temporary.unlink(missing_ok=True)
            raise TrainingError(
                f"Cannot write {self.path}: {_reason(failure)}. The last run file and checkpoint "
                "are whole: make room or mend the fault, then run again with --resume."
            ) from failure


def _reason(failure: BaseException) -> str:
    """Find the system's own words: closing after a failed write raises a second, vaguer error."""
    if isinstance(failure, OSError) and failure.errno:
        return os.strerror(failure.errno)
    return _reason(failure.__context__) if failure.__context__ else str(failure)
