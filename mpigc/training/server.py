"""Server mode: θ ← θ − γ Σⱼ wⱼ gⱼ, over the workers j that reply in time."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mpigc.cluster.world import World
from mpigc.coding import build_decoder, decoding_error
from mpigc.compression import ChangeLog, Combiner
from mpigc.data import Dataset
from mpigc.training.clocks import Clock, RealClock, RecordedClock, VirtualClock
from mpigc.training.crew import Crew
from mpigc.training.delays import build_delays
from mpigc.training.downlink import CompressedDownlink, rehearse_patches
from mpigc.training.gathering import StateGathering
from mpigc.training.host import Host
from mpigc.training.mode import (
    PER_WORKER,
    Arrays,
    Diverged,
    Event,
    Interrupted,
    Mode,
    Outcome,
    Row,
    prefixed,
    under,
)
from mpigc.training.problem import Problem
from mpigc.training.server_evaluation import ServerEvaluation
from mpigc.training.straggling import expected_straggling
from mpigc.training.update import GlobalModel

_LONG_SILENCE = 20  # rounds


class ServerMode(Mode):
    """Rank 0's part. It drives alone: the other ranks are `Host`s, which obey its orders."""

    def __init__(
        self,
        problem: Problem,
        dataset: Dataset,
        world: World,
        stop_requested: Callable[[], bool],
        recorded_rounds: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        job = problem.job
        super().__init__(World(), range(job.workers))
        self._problem, self._job = problem, job
        post = world.post()
        self._host = Host(problem, dataset, world, post) if world.size == 1 else None
        self._crew = crew = Crew(problem, world, post, self._host, self.events)
        self._evaluation = ServerEvaluation(problem, crew)
        self._gathering = StateGathering(problem, crew, self.events)
        self._global = GlobalModel(problem)
        self._combiner = Combiner(crew.formats.usual.codec, job.feedback, job.workers)
        self._sent_state = problem.initial_state  # in the last round that was not given up
        self._silent_rounds = 0
        self._downlink = None
        if job.compressed and job.compression.downlink == "compressed":
            self._downlink = CompressedDownlink(problem, crew.formats)

        delays = build_delays(job.stragglers, problem.code, job.seed)
        self._decoder = build_decoder(
            job.code,
            problem.code,
            lossy=job.compressed or problem.model.dtype != np.float64,
            straggle_probability=expected_straggling(job, delays),
        )
        self._clock: Clock
        if recorded_rounds is not None:
            self._clock = RecordedClock(problem, crew, self._decoder, delays, recorded_rounds)
        elif job.clock == "virtual":
            self._clock = VirtualClock(problem, crew, self._decoder, delays)
        else:
            self._clock = RealClock(problem, crew, self._decoder, delays, stop_requested)

    def run_round(self, round: int) -> Row:
        crew, started = self._crew, time.perf_counter()
        sent_state = self._state_to_send(round)
        crew.open_round(round, sent_state)
        row = self._clock.collect(round)
        self._require_every_block()
        crew.close_round(row["responded"])
        self._sent_state = sent_state if self._downlink else crew.sent.vector
        if not crew.finite:
            raise Diverged(round + 1, "a gradient is not finite")
        if "decoding_weights" not in row:  # a replay has them
            row["decoding_weights"] = self._decoder.weights(row["responded"])
        weights = row["decoding_weights"]
        if len(responders := row["responded"].nonzero()[0]):
            self._step(round, responders, weights)
        self._note_silence(round, len(responders))
        row["decoding_error"] = decoding_error(self._problem.code.assignment, weights)
        row.setdefault("decode_seconds", time.perf_counter() - started - row["closed_at"])
        self._gathering.publish_if_ready()
        return row

    def _state_to_send(self, round: int) -> np.ndarray:
        if self._downlink is None:
            return self._global.state
        return self._downlink.approach(round, self._sent_state, self._global.state)

    def _require_every_block(self) -> None:
        """Stop if deaths have left a block with no holder, in a job that tolerates no loss."""
        crew, server = self._crew, self._job.server
        if not crew.deaths:
            return
        holders = abs(self._problem.code.assignment)
        orphaned = np.count_nonzero((holders @ crew.living == 0) & (holders.sum(axis=1) > 0))
        if not crew.living.any() or (orphaned and server.timeout is None and not server.quorum):
            raise Interrupted(
                f"Ranks died, and {orphaned} of the blocks have no holder left. A server.timeout "
                "or server.quorum lets training go on without some blocks."
            )

    def _note_silence(self, round: int, replies: int) -> None:
        self._silent_rounds = 0 if replies else self._silent_rounds + 1
        if self._silent_rounds == min(_LONG_SILENCE, self._job.rounds):
            text = (
                f"no reply came in time for {self._silent_rounds} rounds, so nothing was learned "
                'in them. Raise server.timeout, or set it to "auto"'
            )
            self.events.append(Event(round + 1, "no-replies", 0, text))

    def _step(self, round: int, responders: np.ndarray, weights: np.ndarray) -> None:
        format, inbox = self._crew.formats.of(round), self._crew.inbox
        payloads, chosen = format.payloads(inbox), weights[responders]

        def add_messages(target: np.ndarray, scale: float) -> None:
            self._combiner.add(target, payloads, responders, scale * chosen, codec=format.codec)

        self._global.step(round, add_messages)
        if self._problem.model.statistics.size:
            # Dividing by the share of the data that was recovered keeps them a weighted mean.
            recovered = self._problem.block_shares @ (self._problem.code.assignment @ weights)
            if recovered > 0:
                total = chosen @ format.statistics(inbox)[responders]
                self._global.set_statistics(total / recovered)

    def rehearse(self) -> None:
        if self._job.clock == "virtual":
            return
        if self._host:
            self._host.rehearse()
        rehearse_patches(self._problem.model, tracked=self._job.compressed)
        crew, first = self._crew, np.zeros(1, np.int64)
        combiner = Combiner(crew.formats.usual.codec, self._job.feedback, 1)
        for format in (crew.formats.first, crew.formats.usual):
            payloads = format.payloads(np.empty((2, format.nbytes), np.uint8))
            format.codec.mark_nonfinite(payloads, np.ones(2, bool))  # so nothing is decoded
            combiner.add(self._global.parameters, payloads, first, np.zeros(1), format.codec)
        self._state_to_send(self._job.rounds)
        crew.rehearse()
        self._clock.rehearse()
        for alive in (crew.living, np.arange(self._job.workers) > 0):
            decoding_error(self._problem.code.assignment, self._decoder.weights(alive))

    def fixed_arrays(self) -> dict[str, Any]:
        return {"code/assignment": self._problem.code.assignment}

    def evaluate(self) -> dict[str, float]:
        return self._evaluation.evaluate(self._global.state)

    def final_arrays(self) -> Arrays:
        return self._global.export()

    def snapshot(self) -> Arrays:
        return (
            self._global.snapshot()
            | {"sent_state": self._sent_state.copy()}
            | prefixed("deadline/", self._clock.deadline.state())
            | prefixed(PER_WORKER, self._combiner.state())
        )

    def restore(self, arrays: Arrays) -> None:
        self._global.restore(arrays)
        self._sent_state = arrays["sent_state"]
        self._crew.sent = ChangeLog(self._sent_state, tracked=self._job.compressed)
        self._clock.deadline.restore(under("deadline/", arrays))
        rows = under(PER_WORKER, arrays)
        self._combiner.restore({name: rows[name] for name in rows.keys() & {"estimate"}})
        if self._host:
            self._host.restore(arrays)

    def save(self, rounds_done: int, publish: Callable[[Arrays], None]) -> None:
        self._gathering.start(rounds_done, self.snapshot(), publish)

    def settle(self) -> None:
        self._gathering.settle()

    def dismiss(self, outcome: Outcome) -> None:
        self._crew.dismiss(outcome)
