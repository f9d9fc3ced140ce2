"""The few lines that close `mpigc run`."""

import math

import numpy as np

from mpigc.record.columns import CLOSING_REASONS, COLUMNS
from mpigc.record.run import Run
from mpigc.record.units import format_bytes, format_metric, format_seconds, printable

PHASES = ("compute", "compress", "wait", "decode")
CHANNEL_COUNTS = ("transmissions", "deliveries", "collisions")
_COLUMNS = ("seconds", "bytes_up", "bytes_down", "bytes_mpi", "closed_by", "decoding_error")
_MOST_EVENTS = 5


def print_summary(run: Run) -> None:
    rounds = run.rounds.read([*_COLUMNS, *CHANNEL_COUNTS, *(f"{p}_seconds" for p in PHASES)])
    recorded = " of recorded time" if "replay_of" in run.attributes else ""
    clock = " of simulated time" if run.simulated else recorded
    seconds = format_seconds(np.nansum(rounds.get("seconds", 0.0)))
    print(f"{run.status.capitalize()}: {run.rounds.rows:,} rounds in {seconds}{clock}")
    lines = _metrics(run) + (_costs(rounds) if run.rounds.rows else []) + _events(run)
    lines.append(("run file", str(run.path)))
    width = max(len(title) for title, _ in lines)
    for title, text in lines:
        print(f"  {title:<{width}}  {printable(text)}", flush=True)


def _metrics(run: Run) -> list[tuple[str, str]]:
    if not run.evaluations.rows:
        return []
    last = run.evaluations.read(run.evaluations, slice(-1, None))
    evaluated = int(last["round"][0])
    stale = f" (last evaluated after round {evaluated:,})" * (evaluated < run.rounds.rows)
    return [
        (COLUMNS[name].meaning if name in COLUMNS else name, format_metric(name, values[0]) + stale)
        for name, values in last.items()
        if name not in ("round", "elapsed") and not math.isnan(values[0])
    ]


def _costs(rounds: dict[str, np.ndarray]) -> list[tuple[str, str]]:
    totals = {name: np.nansum(values) for name, values in rounds.items()}
    directions = {"bytes_up": "up", "bytes_down": "down", "bytes_mpi": "between ranks"}
    phases = {phase: totals.get(f"{phase}_seconds", 0) for phase in PHASES}
    closings = np.bincount(rounds.get("closed_by", np.zeros(0, int)).clip(0))
    parts = {
        "traffic": [
            f"{format_bytes(totals[c])} {w}" for c, w in directions.items() if totals.get(c)
        ],
        "time": [f"{s / sum(phases.values()):.0%} {phase}" for phase, s in phases.items() if s],
        "closed by": [
            f"{why} {n:,}" for why, n in zip(CLOSING_REASONS, closings, strict=False) if n
        ],
        "channel": [f"{totals[name]:,} {name}" for name in CHANNEL_COUNTS if name in totals],
    }
    if (error := totals.get("decoding_error", 0) / len(rounds["seconds"])) > 1e-15:
        parts["decoding error"] = [f"{error:.3g} per block, on average"]
    return [(title, ", ".join(texts)) for title, texts in parts.items() if texts]


def _events(run: Run) -> list[tuple[str, str]]:
    lines = [(event.kind, f"after round {event.round}: {event.text}") for event in run.events]
    if len(lines) > _MOST_EVENTS:
        lines[:-_MOST_EVENTS] = [("events", f"{len(lines) - _MOST_EVENTS} earlier, in /events")]
    return lines
