"""Numbers as people read them."""

import math

MISSING = "–"


def format_bytes(count: float) -> str:
    if math.isnan(count):
        return MISSING
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5 or unit == "TB":
            break
        count /= 1000
    return f"{count:.3g} {unit}"


def format_seconds(seconds: float) -> str:
    if math.isnan(seconds):
        return MISSING
    if 0 < seconds < 0.1:
        return f"{seconds * 1000:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 999.5 else f"{seconds:,.0f} s"


def format_metric(name: str, value: float) -> str:
    if math.isnan(value):
        return MISSING
    return f"{value:.2%}" if name.endswith("accuracy") else f"{value:#.4g}".rstrip(".")


def printable(text: str) -> str:
    """Escape control characters, which would steer a terminal or break a table's row."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
