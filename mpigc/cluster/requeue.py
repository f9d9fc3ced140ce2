"""The last line of a batch script: `exec python -m mpigc.cluster.requeue LIMIT COMMAND...`.

It passes SLURM's warning on to COMMAND, and requeues the job, at most LIMIT times, if that stopped.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress

from mpigc.cluster.signals import INTERRUPTED

# The last two are those of a command that was warned before it could handle the signal.
_STOPPED = (INTERRUPTED, -signal.SIGUSR1, 128 + signal.SIGUSR1)


def run_or_requeue(limit: int, command: list[str]) -> int:
    status, was_terminated = _run(command)
    if status not in _STOPPED:
        return status if status >= 0 else 128 - status
    job, requeues = _job_id(), int(os.environ.get("SLURM_RESTART_COUNT", 0))
    if was_terminated or _is_ending(job):
        _say("SLURM has ended the job. Submit it again with --resume to go on.")
    elif requeues >= limit:
        _say(f"Not requeued: the limit is {limit}. Submit the job again with --resume to go on.")
    else:
        _say(f"Requeueing job {job} ({requeues + 1} of at most {limit}).")
        subprocess.run(["scontrol", "requeue", job])
    return INTERRUPTED


def _run(command: list[str]) -> tuple[int, bool]:
    """Return the command's exit status, and whether SIGTERM came, as it does from `scancel`."""
    received: list[int] = []
    for number in (signal.SIGUSR1, signal.SIGTERM):
        signal.signal(number, lambda number, _: received.append(number))
    process, passed_on = subprocess.Popen(command), 0
    while process.returncode is None:
        if passed_on < len(received):
            passed_on = len(received)
            process.send_signal(signal.SIGUSR1)  # srun would answer SIGTERM by killing the ranks
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.1)
    return process.returncode, signal.SIGTERM in received


def _job_id() -> str:
    """One task of an array has the id of the whole array, so a task goes by its index."""
    if task := os.environ.get("SLURM_ARRAY_TASK_ID"):
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task}"
    return os.environ["SLURM_JOB_ID"]


def _is_ending(job: str) -> bool:
    """`scancel` signals the ranks of an srun first, and they may be gone before it comes here."""
    query = ["scontrol", "--oneliner", "show", "job", job]
    description = subprocess.run(query, capture_output=True, errors="replace").stdout
    return any(f" JobState={state} " in description for state in ("COMPLETING", "CANCELLED"))


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(run_or_requeue(int(sys.argv[1]), sys.argv[2:]))
