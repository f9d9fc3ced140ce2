"""The `[sweep]` table, and the jobs that it stands for."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Mapping
from itertools import product
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError, ValidationInfo

from mpigc.errors import InputError
from mpigc.job.keys import flatten

if TYPE_CHECKING:
    from mpigc.job import Job

MAX_POINTS = 10_000
_LONGEST_NAME = 120  # bytes; leaves room for the suffixes of checkpoints and temporary files
POINT_LIST = "points.txt"  # in a sweep's folder: its run files, in order
_HOUSEKEEPING = {
    "name",
    "label",
    "checkpoint_every",
    "stall_timeout",
    "accept_edits",
    "slurm",
    "sweep",
}


def affects_results(key: str) -> bool:
    return key.partition(".")[0] not in _HOUSEKEEPING


def describe_value(value: Any) -> str:
    """Write a setting's value briefly, for a file name or a label."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    if isinstance(value, list | tuple | Mapping):
        return ",".join(
            map(describe_value, value.values() if isinstance(value, Mapping) else value)
        )
    text = str(value)
    return PurePath(text).name if text.startswith("/") else text


def _anchored(key: str, value: Any, info: ValidationInfo) -> Any:
    """Resolve a path now, while the job file's folder is known. `points` reports bad values."""
    from mpigc.job import Job

    if isinstance(value, Mapping):
        return {name: _anchored(f"{key}.{name}", inner, info) for name, inner in value.items()}
    table_name, _, name = key.partition(".")
    table = getattr(Job.model_fields.get(table_name), "annotation", None)
    field = getattr(table, "model_fields", {}).get(name)
    if field is None or not isinstance(value, str) or not value:
        return value
    try:
        return TypeAdapter(field.rebuild_annotation()).validate_python(value, context=info.context)
    except ValidationError:
        return value


def _check_cases(cases: Any, lists: dict[str, Any], info: ValidationInfo) -> list[dict[str, Any]]:
    if not isinstance(cases, list) or not all(isinstance(case, Mapping) for case in cases):
        raise ValueError("write each case as a [[sweep.cases]] table")
    checked: dict[str, dict[str, Any]] = {}
    for number, case in enumerate((dict(flatten(case)) for case in cases), start=1):
        name = case.get("name")
        if not isinstance(name, str) or not name.strip():
            raise ValueError(f'case {number} needs a name, such as name = "coded"')
        if name in checked:
            raise ValueError(f"two cases are named {name!r}: rename one")
        if twice := (case.keys() - {"name"}) & lists.keys():
            raise ValueError(f"{min(twice)} is both swept and set by the case {name!r}: drop one")
        checked[name] = {key: _anchored(key, value, info) for key, value in case.items()}
    return list(checked.values())


def _check(table: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    given = dict(flatten({key: values for key, values in table.items() if key != "cases"}))
    lists = {key: values for key, values in given.items() if values is not None}
    for key, values in lists.items():
        if not isinstance(values, list) or not values:
            raise ValueError(f'{key} needs a list of one or more values: "{key}" = [...]')
        value, times = Counter(map(repr, values)).most_common(1)[0]
        if times > 1:
            raise ValueError(f"{key} lists {value} {times} times: keep one")
    cases = _check_cases(table.get("cases") or [], lists, info)
    if (count := math.prod(map(len, lists.values())) * max(len(cases), 1)) > MAX_POINTS:
        raise ValueError(f"it has {count:,} points and the limit is {MAX_POINTS:,}: split it")
    lists = {key: [_anchored(key, value, info) for value in lists[key]] for key in lists}
    return lists | ({"cases": cases} if cases else {})


SweepTable = Annotated[dict[str, Any], AfterValidator(_check), Field(default_factory=dict)]


def points(job: "Job") -> list[tuple[str, "Job"]]:
    """Return each point's file name, without a suffix, and its job. The last list turns fastest."""
    lists = dict(job.sweep)
    cases = lists.pop("cases", [{}])
    chosen = [
        (case, dict(zip(lists, values, strict=True)))
        for case in cases
        for values in product(*lists.values())
    ]
    names = [_file_name(case.get("name"), swept, job) for case, swept in chosen]
    # Some file systems ignore letter case.
    uses = Counter(name.casefold() for name in names)
    found = []
    for name, (case, swept) in zip(names, chosen, strict=True):
        if uses[name.casefold()] > 1 or len(name.encode()) > _LONGEST_NAME:
            digest = hashlib.sha256(repr((case.get("name"), swept)).encode()).hexdigest()[:8]
            name = f"{name.encode()[:_LONGEST_NAME].decode(errors='ignore')}-{digest}"
        found.append((name, _point(job, name, case, swept)))
    return found


def _point(job: "Job", name: str, case: dict[str, Any], swept: dict[str, Any]) -> "Job":
    settings = {("label" if key == "name" else key): value for key, value in case.items()}
    # TOML has no null, so an empty text puts a key back to its default, as it does in --set.
    changes = {key: None if value == "" else value for key, value in flatten(settings | swept)}
    try:
        return job.replace(changes | {"sweep": {}})
    except InputError as refusal:
        raise InputError(f"The sweep's point {name} is not a valid job. {refusal}") from None


def _file_name(case: str | None, swept: dict[str, Any], job: "Job") -> str:
    parts = [_safe(case)] if case else []
    parts += [f"{_safe(key)}={_safe_value(value)}" for key, value in swept.items()]
    return ",".join(parts) or _safe(job.name)


def _safe(text: str) -> str:
    return re.sub(r"[^\w.+]+", "-", text).strip(".-") or "_"


def _safe_value(value: Any) -> str:
    text = describe_value(value) or "default"
    return text if isinstance(value, int | float) else _safe(text)
