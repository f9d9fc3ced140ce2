"""Side-by-side timing, and the tables that show it."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence


def race(
    contenders: Mapping[str, Callable[[], object]], *, turns: int = 7, seconds: float = 0.03
) -> dict[str, float]:
    """Return each contender's median seconds a call.

    They take turns, so that a noisy machine slows all alike. A turn lasts about `seconds`, and
    begins with an untimed call that brings the contender's data back into the cache.
    """
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(turns):
        for name, call in contenders.items():
            call()
            calls, started = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - started) < seconds or not calls:
                call()
                calls += 1
            samples[name].append(elapsed / calls)
    return {name: statistics.median(times) for name, times in samples.items()}


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, a row at a time. Floats get three significant digits."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        cells = (f"{float(f'{c:.3g}'):g}" if isinstance(c, float) else str(c) for c in row)
        print(f"| {' | '.join(cells)} |", flush=True)
