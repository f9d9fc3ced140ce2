"""One point of a sweep: decide what it still needs, and do that."""

import math
import shutil
from itertools import count
from pathlib import Path
from typing import NamedTuple

from mpigc import runner
from mpigc.cluster.signals import CutShort
from mpigc.cluster.world import join
from mpigc.job import Job
from mpigc.record import Run, checkpoint_path, claim
from mpigc.record.provenance import changed_settings, files_fingerprint
from mpigc.record.summary import print_summary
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
    try:
        run = runner.run(point.job, point.path, ranks=ranks, resume=True, progress=progress)
    except CutShort:
        return Outcome(point.path, "interrupted", note)
    if progress and world.rank == 0:
        print_summary(run)
    return Outcome(point.path, run.status, "; ".join(filter(None, (_result(run), note))))


def _prepare(point: Point) -> tuple[bool, str]:
    """Say whether the point is done, with a note. A result that is out of date is kept aside."""
    job, path = point
    if not path.exists():
        return False, ""
    with claim(path):
        run = Run(path)
        changes = _changes(job, run)
        if not changes:
            return (True, _result(run)) if run.status == "finished" else (False, "")
        kept = _unused_name(path)
        if changes == ["rounds"] and _can_extend(run, job):
            shutil.copyfile(path, kept)
        else:
            # The checkpoint goes first: left behind by a kill, it would pass for the new job's.
            if checkpoint_path(path).exists():
                checkpoint_path(path).rename(checkpoint_path(kept))
            path.rename(kept)
    reason = ", ".join(changes)
    return False, f"{reason} changed, and the earlier run is kept as {SUPERSEDED}/{kept.name}"


def _changes(job: Job, run: Run) -> list[str]:
    changes = list(changed_settings(run.job, job))
    if changes not in ([], ["rounds"]):
        return changes
    if run.attributes["files_fingerprint"] != files_fingerprint(job):
        changes.append("a file that the job names")
    if not _has_same_data(job, run):
        changes.append("the data")
    return changes


def _can_extend(run: Run, job: Job) -> bool:
    """Going on must give what a fresh run would, and some schedules depend on the last round."""
    same_rates = job.optimizer.schedule not in ("cosine", "linear")
    return job.rounds > run.job.rounds and same_rates and checkpoint_path(run.path).exists()


def _has_same_data(job: Job, run: Run) -> bool:
    from mpigc.coding import build_code
    from mpigc.data.fingerprint import is_same_data
    from mpigc.training.problem import open_data

    dataset = open_data(job, build_code(job.code, job.workers, job.seed).blocks)
    return is_same_data(run.attributes["data_fingerprint"], dataset.fingerprint)


def _unused_name(path: Path) -> Path:
    folder = path.parent / SUPERSEDED
    folder.mkdir(exist_ok=True)
    names = (folder / f"{path.stem}.{number}.h5" for number in count(1))
    return next(name for name in names if not name.exists())


def _result(run: Run) -> str:
    if run.status != "finished":
        return run.error or f"stopped after round {run.rounds.rows:,}"
    last = run.evaluations.read(("train_loss", "test_accuracy"), slice(-1, None))
    return ", ".join(
        f"{name.replace('_', ' ')} {format_metric(name, value)}"
        for name, (value,) in last.items()
        if not math.isnan(value)
    )
