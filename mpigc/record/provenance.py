"""The attributes that say where a run came from."""

import hashlib
import platform
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mpigc.job import Job
from mpigc.job.sweep import affects_results
from mpigc.record.hdf5 import FORMAT_VERSION

_DATA_KEYS = ("data.source", "data.test")  # these have a fingerprint of their own
_TABLES_WITH_FILES = ("model", "code", "stragglers", "compression", "network")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def at_start(job: Job) -> dict[str, Any]:
    return while_running(job) | {"started": now(), "files_fingerprint": files_fingerprint(job)}


def while_running(job: Job) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "job": job.to_toml(),
        "status": "running",
        "clock": job.clock,
        "python_version": platform.python_version(),
        **{f"{package}_version": version(package) for package in ("mpigc", "numpy", "numba")},
    }


def is_path(key: str, value: Any) -> bool:
    """Validation makes every path absolute. What a user's options hold is unknown."""
    is_known = key in _DATA_KEYS or key.partition(".")[0] in _TABLES_WITH_FILES
    return is_known and ".options." not in key and isinstance(value, str) and value.startswith("/")


def changed_settings(old: Job, new: Job) -> dict[str, tuple[Any, Any]]:
    """Return both values of each setting that differs, if it affects results."""
    before, after = _portable_settings(old), _portable_settings(new)
    pairs = {key: (before.get(key, "unset"), after.get(key, "unset")) for key in before | after}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _portable_settings(job: Job) -> dict[str, Any]:
    """Leave out the folders, since a project may move. Its files are compared by content."""
    return {
        key: Path(value).name if is_path(key, value) else value
        for key, value in job.flat().items()
        if affects_results(key)
    }


def named_paths(job: Job) -> dict[str, Path]:
    return {
        key: Path(value.rpartition(":")[0] if ".py:" in value else value)
        for key, value in job.flat().items()
        if is_path(key, value)
    }


def digested_files(job: Job) -> list[Path]:
    """Return the user's code, matrices, graphs and traces that the job names."""
    return [path for key, path in named_paths(job).items() if key not in _DATA_KEYS]


def files_fingerprint(job: Job) -> str:
    """Digest the contents of `digested_files`, whatever their names."""
    digest = hashlib.sha256()
    for path in filter(Path.is_file, digested_files(job)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
