"""Whether a run may use its output path, and what it goes on from."""

from pathlib import Path

from mpigc.errors import InputError
from mpigc.job import Job
from mpigc.job.sweep import affects_results
from mpigc.record.checkpoint import Checkpoint, checkpoint_path, read_checkpoint
from mpigc.record.run import Run

# These do not change what has been trained. The data may move: its fingerprint stands for it.
_FREE_KEYS = ("rounds", "eval_every", "model.device", "data.source", "data.test")


def differences(old: Job, new: Job) -> list[str]:
    """Describe each setting that keeps `new` from going on with `old`'s run."""
    before, after = old.flat(), new.flat()
    return [
        f"{key} was {before.get(key, 'unset')} and is now {after.get(key, 'unset')}"
        for key in before | after
        if before.get(key) != after.get(key) and key not in _FREE_KEYS and affects_results(key)
    ]


def refuse_to_overwrite(output: Path) -> None:
    for path in (output, checkpoint_path(output)):
        if path.exists():
            raise InputError(
                f"{path} exists already. Choose another output with -o, go on with --resume, or "
                "replace it with --overwrite."
            )


def find_checkpoint(job: Job, fingerprint: str, output: Path) -> Checkpoint | None:
    """Return the checkpoint to go on from, or None where starting afresh loses no result."""
    if not output.exists():
        if checkpoint_path(output).exists():
            raise InputError(
                f"{checkpoint_path(output)} exists, but its run file {output} does not. Put that "
                "back, or start again with --overwrite."
            )
        return None
    run = Run(output)
    found = differences(run.job, job)
    if run.attributes["data_fingerprint"] != fingerprint:
        found.append(f"the data in {job.data.source} is not what it was trained on")
    if found:
        raise InputError(
            f"Cannot resume {output}: {'; '.join(found)}. Undo that, or use another -o."
        )
    checkpoint = (
        read_checkpoint(checkpoint_path(output)) if checkpoint_path(output).exists() else None
    )
    done = run.job.rounds if run.status == "finished" else checkpoint.round if checkpoint else 0
    if job.rounds < done:
        raise InputError(
            f"Cannot resume {output}: it has done {done} rounds. Ask for as many or more."
        )
    if run.status == "finished" and job.rounds == done:
        raise AlreadyFinished
    if run.status == "finished" and checkpoint is None:
        raise InputError(
            f"Cannot add rounds to {output}: {checkpoint_path(output)} is missing. Train again "
            "with another -o, or with --overwrite."
        )
    return checkpoint


class AlreadyFinished(Exception):
    """`--resume` has nothing left to do."""
