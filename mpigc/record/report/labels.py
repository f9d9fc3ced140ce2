"""Names for runs, made from the settings in which they differ."""

from collections.abc import Mapping, Sequence
from typing import Any

from mpigc.job.sweep import describe_value
from mpigc.record.units import printable

Settings = Mapping[str, Any]
_MOST_REDUNDANT_KEYS = 3


def differing_keys(everyone: Sequence[Settings]) -> list[str]:
    """List the keys that have several values, those that choose a method first."""
    keys = dict.fromkeys(key for settings in everyone for key in settings)
    differing = [key for key in keys if _variety(everyone, [key]) > 1]
    return sorted(differing, key=lambda key: (key != "mode", not key.endswith(".kind")))


def make_labels(everyone: Sequence[Settings], *, brief: bool = False) -> list[str]:
    """Label each set of settings. A sweep's case name stands for all that the case sets."""
    by_case: dict[str | None, list[Settings]] = {}
    for settings in everyone:
        by_case.setdefault(settings.get("label"), []).append(settings)
    labels = {}
    for case, peers in by_case.items():
        keys = _telling_keys(peers)
        names = _brief_names(keys) if brief else {key: key for key in keys}
        for settings in peers:
            parts = [
                f"{names[key]}={describe_value(settings[key])}" for key in keys if key in settings
            ]
            if not parts and keys:
                parts = [f"no {names[keys[0]]}"]
            labels[id(settings)] = printable(", ".join([case, *parts] if case else parts))
    return [labels[id(settings)] for settings in everyone]


def brief_name(key: str) -> str:
    """Shorten `compression.kind` to `compression`, and `compression.stride` to `stride`."""
    return key.removesuffix(".kind").rpartition(".")[2]


def _brief_names(keys: list[str]) -> dict[str, str]:
    brief = [brief_name(key) for key in keys]
    return {
        key: name if brief.count(name) == 1 else key for key, name in zip(keys, brief, strict=True)
    }


def _telling_keys(peers: Sequence[Settings]) -> list[str]:
    """Leave out what follows from a table's kind and, in a long label, all that adds nothing."""
    keys: list[str] = []
    for key in differing_keys(peers):
        kind = f"{key.partition('.')[0]}.kind"
        causes = keys if len(keys) >= _MOST_REDUNDANT_KEYS else [kind] * (kind in keys)
        if _variety(peers, [*causes, key]) > _variety(peers, causes):
            keys.append(key)
    return keys


def _variety(everyone: Sequence[Settings], keys: list[str]) -> int:
    return len({tuple(repr(settings.get(key)) for key in keys) for settings in everyone})
