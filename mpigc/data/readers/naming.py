"""Columns and arrays are found by name, whatever their case and spacing."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from mpigc.errors import InputError, suggest


def fold(name: str) -> str:
    plain = unicodedata.normalize("NFKC", name).casefold()
    # In "#a" or "% a", the sign may be part of the name or mark the header as a comment.
    return "".join(plain.replace("_", " ").split()).lstrip("#%") or plain.strip()


def find(wanted: Sequence[str], names: Sequence[str], where: str, what: str) -> list[int]:
    """Return the position of each wanted name. `what` says what it was to be, for a message."""
    places = defaultdict(list)
    for place, name in enumerate(names):
        places[fold(name)].append(place)
    found = []
    for name in wanted:
        alike = places[fold(name)]
        matches = [place for place in alike if names[place] == name] or alike
        if not matches:
            several = 'Give several as a list: ["a", "b"].' if "," in name else ""
            raise InputError(
                f"{where} has no {what} {name!r}. {several or suggest(name, names[:200])}"
            )
        if len(matches) > 1:
            raise InputError(f"{where} has more than one {what} {name!r}. Rename one.")
        found += matches
    return found
