"""Dotted keys, such as `optimizer.momentum`, over the nested tables of a job."""

from collections.abc import Iterator, Mapping
from typing import Any

from mpigc.errors import InputError

# Below these the keys are the user's own words, and are kept as typed.
_VERBATIM = ("options", "decoder_options", "sweep")


def assign(tables: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key, in any letter case. A mapping is merged in; None or {} unsets."""
    first, _, rest = key.partition(".")
    name = first.strip().casefold().replace("-", "_")
    if not rest and (value is None or (isinstance(value, Mapping) and not value)):
        tables.pop(name, None)
        return
    if not rest and not isinstance(value, Mapping):
        tables[name] = value
        return
    table = tables.setdefault(name, {})
    if not isinstance(table, dict):
        raise InputError(f"{key}: {name} is a single value, not a table.")
    for inner_key, inner_value in ({rest: value} if rest else value).items():
        if name in _VERBATIM:
            table[inner_key] = inner_value
        else:
            assign(table, inner_key, inner_value)


def flatten(tables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tables.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
