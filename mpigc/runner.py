"""`mpigc.run`: train here, in a launch already made, or on new ranks."""

import gc
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from mpigc.cluster.launch import launch
from mpigc.cluster.rank import launched
from mpigc.cluster.signals import CUT_SHORT, INTERRUPTED, CutShort, StopRequest
from mpigc.cluster.threads import usable_cores
from mpigc.errors import InputError, TrainingError
from mpigc.job import Job, load_job
from mpigc.job.loading import JobLike
from mpigc.training.request import Request

if TYPE_CHECKING:
    from mpigc.record import Run

PathLike = str | os.PathLike[str]


def run(
    job: JobLike,
    output: PathLike | None = None,
    *,
    ranks: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> "Run":
    """Train a job, given as a path, a dict or a `Job`, and return its record.

    Under mpirun or srun every rank calls this. Otherwise it starts `ranks` ranks of its own, and
    `ranks=1` trains in this process without MPI. A run that was signalled returns with the status
    `interrupted`. Bad input raises InputError. A run that fails, or is signalled while its ranks
    are still starting, raises TrainingError.
    """
    from mpigc.record import Run

    request = request_run(load_job(job), output, resume, overwrite, progress)
    execute(request, ranks)
    return Run(request.output)


def request_run(
    job: Job, output: PathLike | None, resume: bool, overwrite: bool, progress: bool
) -> Request:
    if resume and overwrite:
        raise InputError("--resume keeps the output and --overwrite replaces it: choose one.")
    path = Path(f"{job.output_name}.h5" if output is None else output).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the run file, as in {path / 'run.h5'}.")
    return Request(job.replace({"sweep": None}), str(path), resume, overwrite, progress)


def execute(request: Request, ranks: int | None, own_process: bool = False) -> bool:
    """Carry out a request, and return whether the run finished rather than being interrupted."""
    if ranks is not None and ranks < 1:
        raise InputError(f"A job needs at least one rank, not {ranks}.")
    if not launched():
        ranks = ranks or default_ranks(request.job)
        if ranks > 1:
            return _train_on_new_ranks(request, ranks)
    with StopRequest():
        if own_process:
            load_libraries(request.job)
        return train_here(request, ranks, print_error)


def load_libraries(job: Job) -> None:
    """Import what the job needs, and hide it from the garbage collector for good.

    Searching it takes a sixth of a start and most of an exit. Whatever else exists by now is hidden
    too, so call this only in a process of mpigc's own, and before it runs a user's code.
    """
    gc.disable()
    import_module("mpigc.training.session")
    if job.model.uses_torch:
        with suppress(ImportError):  # building the model says how to install it
            import_module("torch")
    gc.freeze()
    gc.enable()


def default_ranks(job: Job) -> int:
    """One for each core that the workers can use, and one more for a server."""
    if job.clock == "virtual" and not job.model.uses_torch:
        return 1  # nothing is timed, and BLAS uses the cores
    return min(job.workers, len(usable_cores())) + (job.mode == "server")


def train_here(request: Request, ranks: int | None, report: Callable[[str], None]) -> bool:
    from mpigc.cluster.world import World, join
    from mpigc.training.session import train

    world = World() if ranks == 1 else join()
    try:
        if ranks not in (None, world.size):
            raise InputError(f"This launch has {world.size} ranks, not {ranks}. Leave out -n.")
        outcome = train(request, world, report)
    finally:
        world.close()
    if outcome.status == "failed":
        raise TrainingError(outcome.reason)
    return outcome.status == "finished"


def _train_on_new_ranks(request: Request, ranks: int) -> bool:
    from mpigc.record.files import temporary_path

    # Beside the output, because other hosts of an allocation do not see this one's /tmp.
    output = Path(request.output).absolute()
    request_path, error_path = temporary_path(output), temporary_path(output)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        request_path.write_text(replace(request, import_paths=tuple(sys.path)).to_json(), "utf-8")
    except OSError as refusal:
        raise InputError(f"Cannot write {request.output}: {refusal.strerror}.") from None
    try:
        arguments = ["-P", "-m", "mpigc.launched", str(request_path), str(error_path)]
        status = launch(ranks, arguments, _environment(), ulfm=request.job.mode == "server")
        message = error_path.read_text("utf-8") if error_path.exists() else ""
    finally:
        request_path.unlink(missing_ok=True)
        error_path.unlink(missing_ok=True)
    if status == InputError.exit_status and message:
        raise InputError(message)
    if status == CUT_SHORT and not message:
        raise CutShort(
            f"Interrupted before the ranks could write a checkpoint of {request.output}. Run the "
            "job again, with --resume if that file exists."
        )
    if message or status not in (0, INTERRUPTED):
        raise TrainingError(
            message
            or f"A rank died, and the job ended with status {status}. --resume goes on from the "
            "last checkpoint."
        )
    return status == 0


def _environment() -> dict[str, str]:
    """Let rank 0 draw for this process's terminal."""
    return {
        "TTY_COMPATIBLE": str(int(sys.stdout.isatty())),
        "COLUMNS": str(shutil.get_terminal_size().columns),
    }


def print_error(text: str) -> None:
    print(f"mpigc: {text}", file=sys.stderr, flush=True)
