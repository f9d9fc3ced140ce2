"""Whether a run may use its output path, and what it goes on from."""

from pathlib import Path

from mpigc.data.fingerprint import is_same_data
from mpigc.errors import InputError
from mpigc.job import Job
from mpigc.record.checkpoint import Checkpoint, checkpoint_path, read_checkpoint
from mpigc.record.provenance import changed_settings, digested_files, files_fingerprint
from mpigc.record.run import Run
from mpigc.training.problem import Problem

# These do not change what has been trained. The data may move: its fingerprint stands for it.
_FREE_KEYS = ("rounds", "eval_every", "model.device", "data.source", "data.test")


def differences(old: Job, new: Job) -> list[str]:
    """Describe each setting that keeps `new` from going on with `old`'s run."""
    return [
        f"{key} was {before} and is now {after}"
        for key, (before, after) in changed_settings(old, new).items()
        if key not in _FREE_KEYS
    ]


def protect(output: Path, may_change: bool) -> None:
    """Refuse an output that exists. Even if asked, replace only a run file, and never data."""
    if output.exists() and output.stat().st_size:
        try:
            Run(output)
        except InputError:
            raise InputError(
                f"{output} exists, and is not a run file that this mpigc reads, so it is left "
                "alone. Choose another output with -o."
            ) from None
    for path in () if may_change else (output, checkpoint_path(output)):
        if path.exists():
            raise InputError(
                f"{path} exists already. Choose another output with -o, go on with --resume, or "
                "replace it with --overwrite."
            )


def changed_inputs(run: Run, problem: Problem) -> list[str]:
    """Describe the files and user code that have changed since `run`, under the same job."""
    job, ours, theirs = problem.job, problem.code.assignment, run.assignment
    changes = []
    if not is_same_data(run.attributes["data_fingerprint"], problem.fingerprint):
        changes.append(f"the data in {job.data.source} is not what it was trained on")
    if run.attributes["model_size"] != problem.model.size:
        changes.append(f"the model {job.model.kind} has another number of parameters")
    if theirs is not None and (theirs.shape != ours.shape or abs(theirs - ours).max() > 1e-9):
        changes.append(f"the code {job.code.path or job.code.kind} has another matrix")
    return changes


def describe_edit(job: Job) -> str:
    """All files share one fingerprint, so any of them may be the one."""
    return f"{' or '.join(dict.fromkeys(map(str, digested_files(job))))} has been edited"


def _refuse_edits(job: Job, trained_with: str, run: Run) -> None:
    """Refuse files whose fingerprint is not `trained_with`, unless the job accepts edits."""
    if trained_with != files_fingerprint(job) and not job.accept_edits:
        raise InputError(
            f"{describe_edit(job)} since {run.path} was trained. Undo that or, to train with the "
            "new version, add --set accept_edits=true."
        )


def refuse_edits_in_replay(job: Job, run: Run) -> None:
    files = digested_files(job)  # a replay may do without one, such as a compressor
    if len(files) == len(digested_files(run.job)) and all(map(Path.is_file, files)):
        _refuse_edits(job, run.attributes["files_fingerprint"], run)


def find_checkpoint(problem: Problem, output: Path) -> Checkpoint | None:
    """Return the checkpoint to go on from, or None where starting afresh loses no result."""
    job, path = problem.job, checkpoint_path(output)
    if not output.exists():
        if path.exists():
            raise InputError(
                f"{path} exists, but its run file {output} does not. Put that back, or start "
                "again with --overwrite."
            )
        return None
    run = Run(output)
    if changes := differences(run.job, job) or changed_inputs(run, problem):
        raise InputError(
            f"Cannot resume {output}: {'; '.join(changes)}. Undo that, or use another -o."
        )
    first_files = run.attributes["files_fingerprint"]
    if run.status == "finished" and job.rounds == run.rounds.rows:
        if not any(event.kind == "edited" for event in run.events):
            _refuse_edits(job, first_files, run)
        raise AlreadyFinished
    checkpoint = read_checkpoint(path) if path.exists() else None
    if checkpoint and (
        differences(checkpoint.job, job)
        or not is_same_data(checkpoint.fingerprint, problem.fingerprint)
        or checkpoint.round > run.rounds.rows
    ):
        raise InputError(f"Cannot resume {output}: {path} is another run's. Put its own back.")
    done = checkpoint.round if checkpoint else 0
    if run.status != "failed" and run.model and done != run.rounds.rows:
        raise InputError(
            f"Cannot resume {output}: {path} for its round {run.rounds.rows} is missing. Put that "
            "back, or train again with another -o or with --overwrite."
        )
    if job.rounds < done:
        raise InputError(
            f"Cannot resume {output}: it has done {done} rounds. Ask for as many or more."
        )
    if checkpoint is None:
        return None
    trained_with = checkpoint.files_fingerprint or first_files
    _refuse_edits(job, trained_with, run)
    return checkpoint._replace(files_fingerprint=trained_with)


class AlreadyFinished(Exception):
    """`--resume` has nothing left to do."""
