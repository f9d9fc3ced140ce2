"""Validation that ends in one message with the file, the key and the mend."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from mpigc.errors import InputError, suggest
from mpigc.job.table import Table

Schema = TypeVar("Schema", bound=Table)


def validate(
    schema: type[Schema], tables: Mapping[str, Any], origin: str, folder: Path | str | None = None
) -> Schema:
    try:
        return schema.model_validate(tables, context={"folder": folder or Path.cwd()})
    except ValidationError as invalid:
        raise InputError(f"{origin}: {_explain(invalid.errors(), schema)}") from None


def known_keys(schema: type[Table]) -> Iterator[str]:
    """Yield the dotted name of every table and setting."""
    for name, field in schema.model_fields.items():
        yield name
        if isinstance(field.annotation, type) and issubclass(field.annotation, Table):
            yield from (f"{name}.{inner}" for inner in known_keys(field.annotation))


def _explain(errors: list[ErrorDetails], schema: type[Table]) -> str:
    keys = list(known_keys(schema))
    # A misspelt key comes first, since it is often why another one is missing.
    error = min(errors, key=lambda error: error["type"] != "extra_forbidden")
    path = [str(part) for part in error["loc"]]
    if error["type"] == "extra_forbidden":
        return f"{'.'.join(path)} is not a key. {_nearest_key(path, keys)}"
    key = ".".join(path[:2]) if ".".join(path[:2]) in keys else "".join(path[:1])
    if error["type"] == "missing":
        return f"{key} is missing. Every job needs workers, data.source and model.kind."
    if error["type"] == "value_error":
        reason = str(error["ctx"]["error"])
        return (f"{key}: " if key else "") + reason + ("" if reason[-1] in ".?" else ".")
    if error["type"] == "model_type":
        return f"{key} must be a table: write [{key}] on a line, with its keys below it."
    # A key with several forms has one error for each.
    demands = dict.fromkeys(
        other["msg"].removeprefix("Input should be ").split(", ")[0]
        for other in errors
        if ".".join(map(str, other["loc"])).startswith(key) and other["input"] is error["input"]
    )
    return f"{key} = {error['input']!r:.80} is not valid. Expected: {', or '.join(demands)}."


def _nearest_key(path: list[str], keys: list[str]) -> str:
    table, name = ".".join(path[:-1]), path[-1]
    if name == "epochs":
        return "Training is counted in 'rounds', each of which takes one batch from every worker."
    siblings = {key.rpartition(".")[2]: key for key in keys if key.rpartition(".")[0] == table}
    elsewhere = {key.rpartition(".")[2]: key for key in reversed(keys)}
    if not (nearest := get_close_matches(name, elsewhere | siblings, n=1)):
        return suggest(name, siblings)
    key = (elsewhere | siblings)[nearest[0]]
    above = " It belongs above the first [table]." if table and "." not in key else ""
    return f"Did you mean {key!r}?{above}"
