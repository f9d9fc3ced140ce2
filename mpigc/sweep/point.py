"""One point of a sweep: decide what it still needs, and do that."""

import math
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import mpigc
from mpigc.cluster.world import join
from mpigc.job import Job
from mpigc.job.sweep import affects_results
from mpigc.record import Run, checkpoint_path, claim
from mpigc.record.provenance import files_fingerprint, is_path
from mpigc.record.units import format_metric

SUPERSEDED = "superseded"  # the subfolder for results that a changed job or data has replaced


class Point(NamedTuple):
    job: Job
    path: Path


class Outcome(NamedTuple):
    path: Path
    status: str  # finished, skipped, interrupted or failed
    note: str = ""


def run_point(point: Point, ranks: int | None, progress: bool = False) -> Outcome:
    """Under mpirun or srun every rank calls this, and rank 0 decides."""
    world = join()
    decision = world.agree(lambda: _prepare(point) if world.rank == 0 else None)
    is_done, note = world.share(decision)[0] or (False, "")
    world.close()
    if progress and note and world.rank == 0:
        print(f"{point.path}{' is finished already' * is_done}: {note}", flush=True)
    if is_done:
        return Outcome(point.path, "skipped", note)
    run = mpigc.run(point.job, point.path, ranks=ranks, resume=True, progress=progress)
    return Outcome(point.path, run.status, "; ".join(filter(None, (_result(run), note))))


def _prepare(point: Point) -> tuple[bool, str]:
    """Say whether the point is done, with a note. A result that is out of date is moved aside."""
    if not point.path.exists():
        return False, ""
    with claim(point.path):
        run = Run(point.path)
        change = _change(point.job, run)
        if change is None:
            return (True, _result(run)) if run.status == "finished" else (False, "")
        kept = _move_aside(point.path)
    return False, f"{change} changed, and the earlier run is now {SUPERSEDED}/{kept.name}"


def _change(job: Job, run: Run) -> str | None:
    before, after = _comparable(run.job), _comparable(job)
    if keys := [key for key in before | after if before.get(key) != after.get(key)]:
        return ", ".join(keys)
    if run.attributes.get("files_fingerprint") != files_fingerprint(job):
        return "a file that the job names"
    if run.attributes.get("data_fingerprint") != _data_fingerprint(job):
        return "the data"
    return None


def _comparable(job: Job) -> dict[str, Any]:
    """Files are compared by content, so a project may move to another folder."""
    return {
        key: Path(value).name if is_path(key, value) else value
        for key, value in job.flat().items()
        if affects_results(key)
    }


def _data_fingerprint(job: Job) -> str:
    from mpigc.coding import build_code
    from mpigc.training.problem import open_data

    return open_data(job, build_code(job.code, job.workers, job.seed).blocks).fingerprint


def _move_aside(path: Path) -> Path:
    folder = path.parent / SUPERSEDED
    folder.mkdir(exist_ok=True)
    names = (folder / f"{path.stem}.{number}.h5" for number in count(1))
    kept = next(name for name in names if not name.exists())
    # The checkpoint goes first: left behind by a kill, it would be taken for the new job's.
    if checkpoint_path(path).exists():
        checkpoint_path(path).rename(checkpoint_path(kept))
    return path.rename(kept)


def _result(run: Run) -> str:
    if run.status != "finished":
        return run.error or f"stopped after round {run.rounds.rows:,}"
    last = run.evaluations.read(("train_loss", "test_accuracy"), slice(-1, None))
    return ", ".join(
        f"{name.replace('_', ' ')} {format_metric(name, value)}"
        for name, (value,) in last.items()
        if not math.isnan(value)
    )
