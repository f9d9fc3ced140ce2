"""Bytes per round, as if each worker had a rank of its own."""

import numpy as np

from mpigc.analysis.findings import Findings, TextTable
from mpigc.compression import build_codec, largest_patch
from mpigc.record import Run
from mpigc.record.units import format_bytes
from mpigc.training.messages import ReplyFormats, order_overhead
from mpigc.training.problem import Problem


def server_traffic(problem: Problem) -> Findings:
    job, model = problem.job, problem.model
    reply = ReplyFormats(job, model).usual.nbytes
    order = order_overhead() + largest_patch(model.size, model.dtype)
    note = "At most: a straggler may not reply, and a model with few changes goes as a patch."
    return _planned(problem, reply, job.workers * reply, job.workers * order, note)


def collective_traffic(problem: Problem) -> Findings:
    workers, model = problem.job.workers, problem.model
    if problem.job.compressed:
        message = ReplyFormats(problem.job, model).usual.nbytes
        up = workers * message
        return _planned(problem, message, up, up * (workers - 1), "By all-gather.")
    message = model.size * model.dtype.itemsize
    moved = 2 * (workers - 1) * message
    return _planned(problem, message, moved, moved, "By all-reduce around a ring.")


def gossip_traffic(problem: Problem, broadcasts_per_slot: float) -> Findings:
    job, model = problem.job, problem.model
    entries = build_codec(job.compression, model.parameters).entries * (1 + job.network.tracking)
    packet = (entries + model.statistics.size) * model.dtype.itemsize
    note = "The expected bytes of a slot. A broadcast counts once, as up."
    return _planned(problem, packet, broadcasts_per_slot * packet, 0, note)


def _planned(problem: Problem, message: int, up: float, down: float, note: str) -> Findings:
    sizes = {
        "dense_model": problem.model.size * problem.model.dtype.itemsize,
        "one_message": message,
        "up_per_round": up,
        "down_per_round": down,
    }
    return _tabulate(sizes, note)


def recorded_traffic(run: Run) -> Findings:
    if not run.rounds.rows:
        return Findings()
    sizes = {
        "up_per_round": np.mean(run.rounds["bytes_up"]),
        "down_per_round": np.mean(run.rounds["bytes_down"]),
    }
    return _tabulate(sizes, f"The mean over the run's {run.rounds.rows:,} rounds.")


def _tabulate(sizes: dict[str, float], note: str) -> Findings:
    rows = [(name.replace("_", " "), format_bytes(count)) for name, count in sizes.items()]
    return Findings({"bytes": sizes}, [TextTable("Bytes", (), rows, note)])
