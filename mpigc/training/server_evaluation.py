"""Evaluation in server mode: each rank does its share, and the server covers for a silent one."""

import time
from functools import cached_property, partial

import numpy as np

from mpigc.cluster.world import Stalled
from mpigc.data import Dataset
from mpigc.training import evaluation
from mpigc.training.crew import Crew, Link
from mpigc.training.messages import Command, Tag
from mpigc.training.problem import Problem, open_data
from mpigc.training.shard import Shard

_LEAST_WAIT = 1.0


class ServerEvaluation:
    def __init__(self, problem: Problem, crew: Crew) -> None:
        self._problem, self._crew = problem, crew
        self._number = 0  # tells a late answer from a current one
        self._sums: dict[Link, np.ndarray] = {}
        self._given_up: dict[Link, int] = {}  # the model that a silent rank had been sent
        for link in crew.links:
            self._await_answer(link)

    def evaluate(self, state: np.ndarray) -> dict[str, float]:
        crew, started = self._crew, time.perf_counter()
        self._number += 1
        self._sums = {}
        crew.command(Command.EVALUATE, self._number, body=state.view(np.uint8))
        # Answers show how long a share takes. Each next one is awaited a few times as long.
        stall_timeout = self._problem.job.stall_timeout
        if not self._await_next(stall_timeout):
            raise Stalled(stall_timeout, [link.rank for link in self._awaited()])
        while self._awaited() and self._await_next(
            _LEAST_WAIT + 3 * (time.perf_counter() - started)
        ):
            pass
        sums = [
            self._sums[link] if link in self._sums else self._cover_for(host, state)
            for host, link in enumerate(crew.links)
        ]
        return evaluation.metrics(self._problem.model, state, np.sum(sums, axis=0))

    def _await_next(self, seconds: float) -> bool:
        """Wait for one more rank to answer or die, if any is awaited."""
        before = max(1, len(self._awaited()))
        return self._crew.wait(lambda: len(self._awaited()) < before, seconds)

    def _awaited(self) -> list[Link]:
        return [
            link
            for link in self._crew.links
            if link not in self._sums
            and self._crew.is_alive(link)
            and not (link.unacknowledged and self._given_up.get(link) == link.version)
        ]

    def _await_answer(self, link: Link) -> None:
        self._crew.post.receive(np.empty(7), link.rank, Tag.EVALUATION, partial(self._file, link))

    def _file(self, link: Link, answer: np.ndarray) -> None:
        if answer[-1] == self._number:
            self._sums[link] = answer[:-1].reshape(2, 3)
        self._await_answer(link)

    @cached_property
    def _dataset(self) -> Dataset:
        return open_data(self._problem.job, self._problem.code.blocks)

    def _cover_for(self, host: int, state: np.ndarray) -> np.ndarray:
        link, placement = self._crew.links[host], self._crew.placement
        self._given_up[link] = link.version
        model, test = (
            self._problem.model,
            evaluation.share_of_test(self._dataset, host, placement.hosts),
        )
        sums = evaluation.totals(model, state, None, test)
        for block in placement.evaluated_blocks(host):  # one at a time: the server has no room
            shard = Shard(self._problem, self._dataset, np.array([block]))
            sums += evaluation.totals(model, state, shard.evaluated_samples(), None)
        return sums
