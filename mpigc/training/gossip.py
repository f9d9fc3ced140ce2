"""Decentralized SGD over a broadcast channel. A round is one slot."""

import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any
from zlib import crc32

import numpy as np

from mpigc.cluster.world import World
from mpigc.data import Dataset
from mpigc.errors import InputError
from mpigc.network import Slot, build_network
from mpigc.training.batches import batch_sizes
from mpigc.training.costs import simulated_phases
from mpigc.training.evaluation import share_of_test
from mpigc.training.gossip_evaluation import Jury
from mpigc.training.gossip_nodes import Nodes
from mpigc.training.gossip_radio import Radio
from mpigc.training.mode import Arrays, Event, Mode, Row, prefixed
from mpigc.training.optimizers import learning_rate
from mpigc.training.problem import Problem


class GossipMode(Mode):
    def __init__(self, problem: Problem, dataset: Dataset, team: World) -> None:
        job = self._job = problem.job
        self._model, self._rows = problem.model, problem.block_sizes
        self._channel, weights = build_network(job.network, job.workers, job.seed, self._rows)
        self._radio = radio = Radio(team, self._channel.links)
        super().__init__(team, radio.nodes)
        self._nodes = Nodes(problem, dataset, radio.nodes, self._channel, weights)
        test = share_of_test(dataset, team.rank, team.size)
        self._jury = Jury(problem, team, radio.nodes, self._nodes.shard.evaluated_samples(), test)
        samples = job.optimizer.local_steps * int(batch_sizes(job, self._rows).max())
        self._virtual_compute_seconds = samples * job.virtual.seconds_per_sample

    def rehearse(self) -> None:
        """Also make sure that all ranks draw the same slots, or they would wait for ever."""
        if len(set(self.team.share(crc32(self._channel.links.edges.tobytes())))) > 1:
            raise InputError(
                f"network.topology {self._job.network.topology!r} gave different graphs on "
                "different ranks. Take all of its randomness from the seed that it is given."
            )
        self.team.broadcast(self._channel.probabilities)  # an optimum's last bits vary by host
        nothing, columns = self._channel.draw(0, 0).delivered[:0], self._nodes.columns(sys.maxsize)
        self._nodes.rehearse(
            self._radio.transmit(nothing, columns, partial(self._nodes.pack, columns=columns))
        )

    def run_round(self, round: int) -> Row:
        """xᵢ ← Σⱼ W̄ᵢⱼ xⱼ − η g(xᵢ), and then any further local steps."""
        nodes, steps = self._nodes, self._job.optimizer.local_steps
        rate = learning_rate(self._job.optimizer, round, self._job.rounds)
        if round == 0:
            self._note_silence()
        watch = _Stopwatch()

        slot = self._channel.draw(self._job.seed, round)
        watch.lap("wait_seconds")
        columns = nodes.columns(round)
        inbox = self._radio.transmit(slot.delivered, columns, partial(nodes.pack, columns=columns))
        watch.lap("compress_seconds")
        nodes.compute_gradients(round * steps)
        watch.lap("compute_seconds")
        self._radio.finish()
        watch.lap("wait_seconds")
        nodes.hear(inbox)
        nodes.descend(rate)
        watch.lap("decode_seconds")
        for step in range(round * steps + 1, (round + 1) * steps):
            nodes.compute_gradients(step)
            nodes.descend(rate)
            watch.lap("compute_seconds")

        packet_bytes = inbox.packets.shape[1] * inbox.packets.itemsize
        return self._row(slot, packet_bytes, watch.seconds)

    def evaluate(self) -> dict[str, float]:
        return self._jury.evaluate(self._nodes.states)

    def fixed_arrays(self) -> dict[str, Any]:
        links = self._channel.links
        arrays = {
            "edges": links.edges,
            "labels": list(map(str, links.labels)),
            "access": self._channel.probabilities,
            "rows": self._rows,
            "evaluated": self._jury.evaluated,
        }
        return prefixed("network/", arrays)

    def final_arrays(self) -> Arrays:
        if not (parts := self.team.gather(self._nodes.states)):
            return {}
        states, model = np.concatenate(parts), self._model
        mean = states.mean(axis=0, dtype=np.float64).astype(model.dtype)
        parameters, statistics = np.hsplit(states, [model.parameters.size])
        each = model.parameters.split(parameters) | model.statistics.split(statistics)
        return prefixed("model/", model.export(mean)) | prefixed("nodes/", each)

    def snapshot(self) -> Arrays:
        return self._nodes.snapshot() | {"edges": self._channel.links.edges}

    def save(self, rounds_done: int, publish: Callable[[Arrays], None]) -> None:
        tracker, by_link = self._nodes.tracker, {}
        if tracker and (parts := self.team.gather(tracker.terms)):
            by_link["tracking/terms"] = np.concatenate(parts)
        super().save(rounds_done, lambda arrays: publish(arrays | by_link))

    def restore(self, arrays: Arrays) -> None:
        if not np.array_equal(arrays["edges"], self._channel.links.edges):
            raise InputError(
                f"Cannot resume: network.topology {self._job.network.topology!r} gives other links "
                "than when the run began. Put the graph back, or choose another output."
            )
        self._nodes.restore(arrays)
        if tracker := self._nodes.tracker:
            tracker.terms[...] = arrays["tracking/terms"][self._radio.incoming]

    def _note_silence(self) -> None:
        if len(self._channel.links) and not self._channel.success.any():
            text = (
                "no packet can be delivered, so each node learns from its own rows alone. Set "
                'network.access to "per-node", or to a probability above 0 and below 1'
            )
            self.events.append(Event(0, "no-replies", 0, text))

    def _row(self, slot: Slot, packet_bytes: int, seconds: dict[str, float]) -> Row:
        if self._job.clock == "virtual":  # a slot has room for a packet, whether or not one is sent
            computing = self._virtual_compute_seconds
            waiting = packet_bytes / self._job.virtual.bandwidth
            seconds = simulated_phases(computing + waiting, computing)
        transmissions = np.count_nonzero(slot.broadcast)
        return seconds | {
            "broadcast": slot.broadcast,
            "heard_from": slot.heard_from,
            "transmissions": transmissions,
            "deliveries": len(slot.delivered),
            "collisions": slot.collisions,
            "bytes_up": transmissions * packet_bytes,
            "bytes_down": 0,
            "bytes_mpi": self._radio.crossings * packet_bytes,
        }


class _Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._latest = perf_counter()

    def lap(self, phase: str) -> None:
        earlier, self._latest = self._latest, perf_counter()
        self.seconds[phase] = self.seconds.get(phase, 0) + self._latest - earlier
