"""One rank's part in one run, from opening the data to closing the record."""

import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpigc.cluster.signals import StopRequest
from mpigc.cluster.threads import fair_threads, limit_threads
from mpigc.cluster.world import World
from mpigc.data import Dataset
from mpigc.errors import InputError, TrainingError
from mpigc.record.checkpoint import Checkpoint
from mpigc.record.files import claim
from mpigc.record.run import Run
from mpigc.record.writer import RunWriter
from mpigc.training.driver import DRIVER, Driver
from mpigc.training.host import Host
from mpigc.training.journal import Journal
from mpigc.training.memory import refuse_oversized
from mpigc.training.mode import PER_WORKER, Arrays, Mode, Outcome, prefixed, under
from mpigc.training.problem import Problem, open_problem
from mpigc.training.progress import open_progress
from mpigc.training.request import Request
from mpigc.training.resume import (
    AlreadyFinished,
    changed_inputs,
    find_checkpoint,
    protect,
    refuse_edits_in_replay,
)

_LEAST_SET_UP_SECONDS = 1800.0  # reading data and compiling take longer than any round


def train(request: Request, world: World, report: Callable[[str], None]) -> Outcome:
    """Run a job on this rank. Bad input raises InputError on every rank.

    Any other error on one of several ranks ends them all, after `report` has been given its text.
    """
    with ExitStack() as resources:
        session = _Session(request, world, resources)
        try:
            return session.run()
        except BaseException as error:
            if isinstance(error, InputError) and not session.training:
                raise
            session.record_failure(error)
            resources.close()
            world.fail(error, report)


class _Session:
    def __init__(self, request: Request, world: World, resources: ExitStack) -> None:
        self._request, self._job, self._world = request, request.job, world
        self._resources = resources
        self._stop = resources.enter_context(StopRequest())
        self._output = Path(request.output)
        self._journal: Journal | None = None
        self._checkpoint: Checkpoint | None = None  # on rank 0
        self._replayed: Run | None = None
        self._trained_with: str | None = None  # the checkpoint's fingerprint of the job's files
        self.training = False

    def run(self) -> Outcome:
        world = self._world
        world.stall_timeout = max(self._job.stall_timeout, _LEAST_SET_UP_SECONDS)
        world.agree(self._claim_output)
        problem, dataset = world.agree(partial(open_problem, self._job, world))
        if world.share(world.agree(partial(self._is_done_already, problem)))[0]:
            return Outcome("finished")
        refuse_oversized(problem, dataset, world)
        world.broadcast(problem.initial_state)
        world.agree(partial(self._open_replayed, problem))
        launch = {
            "ranks": world.size,
            "threads": self._share_cores(),
            "hosts": sorted(set(world.gather(socket.gethostname()))),
            "mpi": world.library,
        }
        part = world.agree(partial(self._take_part, problem, dataset))
        del dataset  # each rank now holds only its own rows
        world.agree(part.rehearse)
        rounds_done, driver_state = self._restore(part)
        resumed_at = rounds_done if driver_state else None
        world.agree(partial(self._open_journal, problem, part, launch, resumed_at))

        self.training = True
        # Divergence gets one message of its own, in place of NumPy's many.
        self._resources.enter_context(np.errstate(over="ignore", invalid="ignore"))
        world.stall_timeout = self._job.stall_timeout
        world.survives_deaths = self._job.mode == "server"
        if isinstance(part, Host):
            return part.serve(self._stop)
        driver = Driver(self._job, part, self._journal, self._stop_requested)
        if driver_state:
            driver.restore(rounds_done, driver_state)
        outcome = driver.drive(min(self._job.rounds, self._request.last_round or self._job.rounds))
        part.dismiss(outcome)
        part.team.barrier()  # the run file is whole before any rank goes on to read it
        return outcome

    def record_failure(self, error: BaseException) -> None:
        if self._journal:
            status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            explained = isinstance(error, InputError | TrainingError)
            with suppress(TrainingError):  # a full disk must not hide the first error
                self._journal.close(
                    Outcome(status, str(error) if explained else repr(error)), {}, []
                )

    def _stop_requested(self) -> bool:
        return self._stop.requested or self._world.stop_asked

    def _claim_output(self) -> None:
        if self._world.rank == 0:
            self._resources.enter_context(claim(self._output))
            protect(self._output, may_change=self._request.resume or self._request.overwrite)

    def _is_done_already(self, problem: Problem) -> bool:
        if self._world.rank == 0 and self._request.resume:
            try:
                self._checkpoint = find_checkpoint(problem, self._output)
            except AlreadyFinished:
                return True
            if self._checkpoint:
                self._trained_with = self._checkpoint.files_fingerprint
        return False

    def _open_replayed(self, problem: Problem) -> None:
        if self._request.replay is None:
            return
        self._replayed = run = Run(self._request.replay)
        if changes := changed_inputs(run, problem):
            raise InputError(
                f"Cannot replay {run.path}: {'; '.join(changes)}. Point to the original, as in "
                "--set data.source=PATH."
            )
        if self._world.rank == 0:
            refuse_edits_in_replay(self._job, run)

    def _share_cores(self) -> int:
        """Limit this rank's threads, and return the last rank's count, for the record."""
        world = self._world
        serving = self._job.mode == "server" and world.rank == 0 and world.size > 1
        threads = fair_threads(world, computing=not serving)
        if self._replayed:  # BLAS rounds differently on another number of threads
            threads = int(self._replayed.attributes["threads"])
        self._resources.enter_context(limit_threads(threads))
        return world.share(threads)[-1]

    def _take_part(self, problem: Problem, dataset: Dataset) -> Mode | Host:
        world = self._world
        if self._job.mode == "gossip":
            from mpigc.training.gossip import GossipMode

            mode = GossipMode(problem, dataset, world)
            edges = mode.fixed_arrays()["network/edges"]
            if self._replayed and not np.array_equal(np.asarray(self._replayed.edges), edges):
                raise InputError(f"Cannot replay {self._replayed.path}: its graph has changed.")
            return mode
        if self._job.mode == "collective":
            from mpigc.training.collective import CollectiveMode

            return CollectiveMode(problem, dataset, world)
        if world.rank > 0:
            return Host(problem, dataset, world, world.post())
        from mpigc.training.server import ServerMode

        recorded_rounds = self._replayed.rounds if self._replayed else None
        return ServerMode(problem, dataset, world, self._stop_requested, recorded_rounds)

    def _restore(self, part: Mode | Host) -> tuple[int, Arrays]:
        """Give each rank the checkpoint with its own workers' rows. Return the driver's share."""
        checkpoint, self._checkpoint = self._checkpoint, None
        shares = [
            (checkpoint.round, _rows_of(checkpoint.arrays, workers)) if checkpoint else (0, {})
            for workers in self._world.gather(part.workers)
        ]
        rounds_done, arrays = self._world.scatter(shares)
        if arrays:
            self._world.agree(partial(part.restore, arrays))
        return rounds_done, under(DRIVER, arrays)

    def _open_journal(
        self, problem: Problem, part: Mode | Host, launch: dict[str, Any], resumed_at: int | None
    ) -> None:
        if self._world.rank > 0 or isinstance(part, Host):
            return
        clock = self._job.clock
        if self._replayed and self._job.mode == "server":  # its times are copied from the record
            clock = self._replayed.attributes["clock"]
        attributes = launch | {
            "clock": clock,
            "data_fingerprint": problem.fingerprint,
            "model_size": problem.model.size,
        }
        if self._request.replay:
            attributes["replay_of"] = self._request.replay
        if resumed_at is None:
            arrays = part.fixed_arrays() | prefixed("data/", problem.description.to_arrays())
            writer = RunWriter.create(self._output, self._job, attributes, arrays)
        else:
            writer = RunWriter.reopen(self._output, self._job, attributes, resumed_at)
            writer.add_event(
                resumed_at, "resumed", 0, f"from the checkpoint, with -n {self._world.size}"
            )
        progress = open_progress(self._job, resumed_at or 0, self._request.progress, clock)
        if self._request.resume and resumed_at is None:
            progress.say(
                f"{self._output} has no checkpoint, so training starts from the beginning."
            )
        self._journal = Journal(problem, writer, progress, self._trained_with)


def _rows_of(arrays: Arrays, workers: range) -> Arrays:
    rows = slice(workers.start, workers.stop)
    return {
        name: array[rows] if name.startswith(PER_WORKER) else array
        for name, array in arrays.items()
    }
