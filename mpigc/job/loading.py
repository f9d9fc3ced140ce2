"""From a job file or dict, and overrides, to a `Job`."""

import os
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mpigc.errors import InputError
from mpigc.job.keys import assign
from mpigc.job.schema import Job
from mpigc.job.validation import validate

JobLike = Job | Mapping[str, Any] | str | os.PathLike[str]

_LARGEST_FILE = 64 << 20

# What web pages and word processors put in place of TOML's own characters, and the mend.
_LOOK_ALIKES = {
    "\u00a0\u2002\u2003\u2007\u2009\u200a\u202f\u3000": "Type a plain space in its place",
    "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff": "It is invisible: type the line again",
    "“”„«»": 'Type a straight " in its place',
    "‘’‚": "Type a straight ' in its place",
    "‐‑–—−": "Type a plain - in its place",
}
_MENDS = {character: mend for characters, mend in _LOOK_ALIKES.items() for character in characters}
# Strings and comments may hold any character, so they are matched only to be passed over.
_STRING_OR_COMMENT = r"""(?s:"{3}.*?"{3}|'{3}.*?'{3})|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|#.*"""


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
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read the job file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. A job file is TOML, saved as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        _refuse_look_alikes(path, text)
        raise InputError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, numbers a decimal "
            "point, and true and false lower case."
        ) from None


def _refuse_look_alikes(path: Path, text: str) -> None:
    for match in re.finditer(f"{_STRING_OR_COMMENT}|([{''.join(_MENDS)}])", text):
        if character := match[1]:
            lines = text[: match.end()].split("\n")
            raise InputError(
                f"{path}, line {len(lines)}, column {len(lines[-1])}: TOML does not allow a "
                f"{unicodedata.name(character).lower()} (U+{ord(character):04X}), which often "
                f"comes with pasted text. {_MENDS[character]}."
            ) from None
