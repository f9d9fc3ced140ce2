"""`mpigc.replay`: training a recorded run again, with the replies that it used."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mpigc.errors import InputError
from mpigc.job import Job
from mpigc.plugins import is_reference
from mpigc.record import Run
from mpigc.record.provenance import named_paths
from mpigc.runner import PathLike, execute, request_run
from mpigc.training.optimizers import learning_rate
from mpigc.training.request import Request

# The record has what these decided, so changing one would silently do nothing.
_RECORDED_KEYS = re.compile(r"mode|workers|clock|server(\..*)?|code\.(normalize|decoder)")


def replay(
    recorded: Run | PathLike,
    output: PathLike,
    *,
    ranks: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Run:
    """Train a recorded run again, with the same replies in each round and no waiting.

    This runs any user code that the run's job names. `overrides` can say where its files are now.
    """
    request = request_replay(recorded, output, overrides or {}, overwrite, progress)
    execute(request, ranks)
    return Run(request.output)


def request_replay(
    recorded: Run | PathLike,
    output: PathLike,
    overrides: Mapping[str, Any],
    overwrite: bool,
    progress: bool,
) -> Request:
    old = recorded if isinstance(recorded, Run) else Run(Path(recorded))
    if Path(output).resolve() == old.path.resolve():
        raise InputError(f"A replay cannot replace {old.path}, which it reads. Choose another -o.")
    if not old.rounds.rows:
        raise InputError(f"{old.path} has no rounds to replay.")
    resumed = {event.round for event in old.events if event.kind == "resumed"}
    for event in old.events:
        if event.kind == "state-missing" and event.round in resumed:
            raise InputError(
                f"{old.path} cannot be replayed: it resumed after round {event.round} without "
                f"rank {event.rank}'s feedback state."
            )
        if event.kind == "edited":
            raise InputError(
                f"{old.path} cannot be replayed: its files were edited before round {event.round}."
            )
    repeated = old.job.replace(
        {"clock": "virtual", "checkpoint_every": 0, "eval_every": old.job.evaluation_interval}
        | {"accept_edits": None}
    )
    job = repeated.replace(overrides)
    before, after = _recorded_settings(repeated), _recorded_settings(job)
    if moot := [key for key in before | after if before.get(key) != after.get(key)]:
        raise InputError(f"A replay takes {moot[0]} from the record. Leave it out.")
    _require_files(job)
    rates = [learning_rate(job.optimizer, round, job.rounds) for round in range(old.rounds.rows)]
    if not np.allclose(rates, old.rounds["learning_rate"], rtol=1e-9, atol=0):
        raise InputError(
            f"{old.path} cannot be replayed: its learning rates are not its job's. Raising rounds "
            "stretches a schedule unless optimizer.decay_rounds is set."
        )
    request = request_run(job, output, False, overwrite, progress)
    return replace(request, replay=str(old.path.absolute()), last_round=old.rounds.rows)


def _require_files(job: Job) -> None:
    settings = job.flat()
    for key, path in named_paths(job).items():
        is_idle = key.endswith(".path") and settings[key.replace(".path", ".kind")] == "none"
        if not is_idle and not path.exists():
            function = settings[key].removeprefix(str(path))
            raise InputError(
                f"{path} does not exist. Say where it is now, with --set {key}=PATH{function}."
            )


def _recorded_settings(job: Job) -> dict[str, Any]:
    """A user's decoder counts by its function's name, since its file may have moved."""
    settings = {key: value for key, value in job.flat().items() if _RECORDED_KEYS.fullmatch(key)}
    if is_reference(job.code.decoder):
        settings["code.decoder"] = job.code.decoder[job.code.decoder.rindex(":") :]
    return settings
