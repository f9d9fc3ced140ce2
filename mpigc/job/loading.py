"""From a job file or dict, and overrides, to a `Job`."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mpigc.errors import InputError
from mpigc.job.keys import assign
from mpigc.job.schema import Job
from mpigc.job.validation import validate

JobLike = Job | Mapping[str, Any] | str | os.PathLike[str]

_LARGEST_FILE = 64 << 20


def load_job(source: JobLike, overrides: Mapping[str, Any] | None = None) -> Job:
    """Validate a job. Its paths are relative to its file or, for a dict, the working folder."""
    if isinstance(source, Job):
        return source.replace(overrides) if overrides else source
    if isinstance(source, Mapping):
        origin, folder, given = "job", Path.cwd(), source
    else:
        path = Path(source)
        origin, folder, given = str(path), path.absolute().parent, {"name": path.stem} | _read(path)
    tables: dict[str, Any] = {}
    for key, value in [*given.items(), *(overrides or {}).items()]:
        assign(tables, key, value)
    return validate(Job, tables, origin, folder)


def parse_overrides(assignments: Iterable[str] | None) -> dict[str, Any]:
    """Read `KEY=VALUE` texts. A value is TOML or else plain text, and an empty one unsets."""
    overrides: dict[str, Any] = {}
    for assignment in assignments or ():
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment} has no value. Write KEY=VALUE, as in rounds=200.")
        try:
            overrides[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[key] = text.strip() or None
    return overrides


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError(f"{path} is over {_LARGEST_FILE >> 20} MiB, so it is no job file.")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the job file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. A job file is TOML, saved as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, numbers a decimal "
            "point, and true and false lower case."
        ) from None
