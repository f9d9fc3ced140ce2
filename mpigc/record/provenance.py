"""The attributes that say where a run came from."""

import hashlib
import platform
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mpigc.job import Job
from mpigc.record.hdf5 import FORMAT_VERSION

_DATA_KEYS = ("data.source", "data.test")  # these have a fingerprint of their own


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
    is_known = key.startswith(
        ("data.", "model.", "code.", "stragglers.", "compression.", "network.")
    )
    return is_known and ".options." not in key and isinstance(value, str) and value.startswith("/")


def files_fingerprint(job: Job) -> str:
    """Digest the user's code, matrices, graphs and traces that the job names."""
    digest = hashlib.sha256()
    for key, value in job.flat().items():
        if is_path(key, value) and key not in _DATA_KEYS:
            path = Path(value.rpartition(":")[0] if ".py:" in value else value)
            if path.is_file():
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
