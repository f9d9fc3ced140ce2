"""Runs every point of a job's `[sweep]`, each into its own run file."""

from collections import Counter
from collections.abc import Generator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from mpigc.cluster.rank import launched
from mpigc.cluster.signals import StopRequest
from mpigc.cluster.threads import usable_cores
from mpigc.errors import InputError
from mpigc.job import Job, load_job
from mpigc.job.loading import JobLike
from mpigc.job.sweep import POINT_LIST, points
from mpigc.record.units import printable
from mpigc.sweep.point import Outcome, Point, run_point
from mpigc.sweep.pool import run_in_pool

__all__ = ["Outcome", "plan", "run_one", "run_sweep"]


def plan(
    job: JobLike, output: str | Path | None = None, overrides: Mapping[str, Any] | None = None
) -> list[Point]:
    """Return each point's job and run file. The folder defaults to the job's name."""
    job = load_job(job, overrides)
    _refuse_idle_overrides(job, overrides or {})
    folder = Path(job.output_name if output is None else output).expanduser()
    if folder.is_file():
        raise InputError(f"{folder} is a file. A sweep's output is a folder.")
    return [Point(point, folder / f"{name}.h5") for name, point in points(job)]


def run_sweep(
    job: JobLike,
    output: str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    ranks: int | None = None,
    processes: int | None = None,
    progress: bool = True,
) -> list[Outcome]:
    """Run the points that are missing, unfinished or changed, and return every point's outcome.

    Virtual-clock points run `processes` at a time. Timed ones run alone, on `ranks` ranks.
    """
    if launched():
        raise InputError(
            "A sweep starts its own ranks. Run it without mpirun or srun, with -n RANKS, or "
            "choose one point with --point INDEX."
        )
    planned = plan(job, output, overrides)
    _list_points(planned)
    outcomes = {point.path: Outcome(point.path, "interrupted", "not started") for point in planned}
    with StopRequest() as stop, closing(_run_all(planned, ranks, processes, stop)) as running:
        for done, outcome in enumerate(running, start=1):
            outcomes[outcome.path] = outcome
            if progress:
                print(
                    f"[{done:{len(str(len(planned)))}}/{len(planned)}]",
                    _describe(outcome),
                    flush=True,
                )
    if progress:
        _print_ending(list(outcomes.values()))
    return list(outcomes.values())


def run_one(planned: list[Point], index: int, ranks: int | None) -> Outcome:
    """Run one point here, as a task of a job array does. It joins mpirun or srun."""
    if index >= len(planned):
        raise InputError(f"--point {index}: this sweep's points are 0 to {len(planned) - 1}.")
    _list_points(planned)
    return run_point(planned[index], ranks, progress=True)


def _list_points(planned: list[Point]) -> None:
    """Note the points' order, which reports follow. The tasks of an array all write the same."""
    folder = planned[0].path.parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / POINT_LIST).write_text("".join(f"{p.path.name}\n" for p in planned), "utf-8")
    except OSError as refusal:
        raise InputError(f"Cannot write in {folder}: {refusal.strerror}.") from None


def _describe(outcome: Outcome) -> str:
    return printable(f"{outcome.status:<8} {outcome.path.stem}: {outcome.note}".removesuffix(": "))


def _run_all(
    planned: list[Point], ranks: int | None, processes: int | None, stop: StopRequest
) -> Generator[Outcome, None, None]:
    virtual = [point for point in planned if point.job.clock == "virtual"]
    timed = [point for point in planned if point.job.clock != "virtual"]
    yield from run_in_pool(virtual, processes or len(usable_cores()), 1, stop)
    yield from run_in_pool(timed, 1, ranks, stop)


def _refuse_idle_overrides(job: Job, overrides: Mapping[str, Any]) -> None:
    sweep = job.sweep
    cases = sweep.get("cases", [])
    for key in overrides:
        if key in sweep:
            raise InputError(f"--set {key}: that key is swept. Use --set 'sweep.{key}=[...]'.")
        if key != "name" and cases and all(key in case for case in cases):
            raise InputError(f"--set {key} has no effect: every case sets that key itself.")


def _print_ending(outcomes: list[Outcome]) -> None:
    folder = outcomes[0].path.parent
    counts = Counter(outcome.status for outcome in outcomes)
    print(f"{folder}: " + ", ".join(f"{count} {status}" for status, count in counts.items()))
    if counts["interrupted"]:
        print("Run the same command again to go on.")
    if others := set(folder.glob("*.h5")) - {outcome.path for outcome in outcomes}:
        print(
            f"Also there, from no point of this sweep: {len(others)}, such as {min(others).name}."
        )
