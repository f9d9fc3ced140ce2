"""Twelve workers with injected delays, on real ranks and the real clock.

python -m benchmarks.stragglers        # about 10 minutes
"""

import math
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import mpigc
from benchmarks import ranks
from benchmarks.timing import print_table
from mpigc.cluster.rank import launched_rank
from mpigc.training.delays import build_delays
from mpigc.training.problem import open_problem

MNIST = Path(__file__).parents[1] / "jobs/mnist-stragglers.toml"
UNCODED = {"code": None, "compression": None}
MNIST_CASES = {
    "uncoded, waiting for all": UNCODED | {"server": None, "rounds": 260},
    "uncoded, with the timeout": UNCODED,
    "graph code, MaxPool 5, timeout": {},
}

FROZEN_RANK = 5

REGRESSION = {
    "workers": 12,
    "rounds": 120,
    "eval_every": 1,
    "data": {"source": "gaussian-regression", "options": {"rows": 2400, "features": 400}},
    "model.kind": "least-squares",
    "optimizer.learning_rate": 0.25,
}
DELAYS = {
    "bernoulli": {"kind": "bernoulli", "probability": 0.2, "delay": 0.2},
    "pareto": {"kind": "pareto", "delay": 0.05},
}
AUTO = {"server.timeout": "auto"}
REGRESSION_CASES = {
    "exact cyclic code": {"code.kind": "cyclic", "rounds": 40},
    "dropping stragglers": AUTO,
    "graph code": AUTO | {"code.kind": "graph"},
    "graph code, no timeout": {"code.kind": "graph"},
}
SHORT_RUNS = ("DDP", "exact cyclic code")  # exact but slow, so stopped soon after the target
TARGET_EXCESS = 0.01  # the target loss is this share above the optimum
SEEDS = range(8)


def seconds_until(reached: np.ndarray, elapsed: np.ndarray) -> float:
    return float(elapsed[reached][0]) if reached.any() else math.inf


def mnist_case(changes: dict) -> list:
    run = ranks.train(mpigc.load_job(MNIST, changes))
    found, rounds = run.evaluations, run.rounds
    reached = found["test_accuracy"] >= 0.95
    # How long after its closing rule was met a round ended: after the reply, or the deadline.
    last_reply = np.fmax.reduce(rounds["latency"], axis=1)
    met = np.where(rounds["closed_by"] == 2, rounds["deadline"], last_reply)
    return [
        seconds_until(reached, found["elapsed"]),
        seconds_until(reached, found["round"]),
        float(rounds["bytes_up"].mean()) / 1e6,
        1e3 * float(np.median(rounds["seconds"] - met)),
    ]


def frozen_case() -> list:
    """Stop one rank for 5 s, soon after training starts. Only that rank's worker is affected."""
    if launched_rank() == FROZEN_RANK:
        script = (
            'until [ -e "$1" ]; do sleep 0.1; done; sleep 1; kill -STOP $2; sleep 5; kill -CONT $2'
        )
        (ranks.scratch() / "run.h5").unlink()
        subprocess.Popen(["sh", "-c", script, "sh", ranks.scratch() / "run.h5", str(os.getpid())])
    rounds = ranks.train(mpigc.load_job(MNIST, {"rounds": 1500, "eval_every": 1500})).rounds
    heard = np.flatnonzero(rounds["responded"][:, FROZEN_RANK - 1])
    gap = np.diff(heard).argmax()
    away = rounds["seconds"][heard[gap] + 1 : heard[gap + 1]]
    return [
        float(away.sum()),
        len(away),
        1e3 * away.max(),
        1e3 * rounds["deadline"][0],
        int(len(heard) - gap - 1),
    ]


def regression_job(delays: str, seed: int, changes: dict) -> mpigc.Job:
    return mpigc.load_job(REGRESSION | {"seed": seed, "stragglers": DELAYS[delays]}, changes)


def score(job: mpigc.Job, losses: np.ndarray, elapsed: np.ndarray) -> list[float]:
    """Return the seconds to the target, and the mean excess loss of the run's second half."""
    features, targets = open_problem(job)[1].train.batch(slice(None))
    squares = np.linalg.lstsq(np.c_[features, np.ones(len(targets))], targets)[1].item()
    excess = losses / (squares / len(targets)) - 1
    return [
        seconds_until(excess <= TARGET_EXCESS, elapsed),
        float(excess[len(excess) // 2 :].mean()),
    ]


def mpigc_case(job: mpigc.Job) -> list[float]:
    found = ranks.train(job).evaluations
    return score(job, found["train_loss"], found["elapsed"])


def ddp_case(job: mpigc.Job) -> list[float]:
    """Train the same blocks with DDP, each rank sleeping its worker's delays."""
    import torch

    rank, (problem, dataset) = torch.distributed.get_rank(), open_problem(job)
    features, targets = map(torch.from_numpy, dataset.train.batch(problem.block_rows[rank]))
    delays = build_delays(job.stragglers, problem.code, job.seed)
    module = torch.nn.Linear(features.shape[1], 1, dtype=torch.float64)
    for parameter in module.parameters():
        parameter.data.zero_()
    model = torch.nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters(), job.optimizer.learning_rate)
    losses, elapsed = torch.zeros(job.rounds, dtype=torch.float64), np.zeros(job.rounds)
    torch.distributed.barrier()
    started = time.perf_counter()
    for round in range(job.rounds):
        elapsed[round] = time.perf_counter() - started
        time.sleep(delays.draw(round)[rank])
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(features), targets)
        loss.backward()
        optimizer.step()
        losses[round] = loss.detach() / job.workers
    torch.distributed.all_reduce(losses)
    return score(job, losses.numpy(), elapsed)


def on_ranks(task: str) -> dict:
    from mpi4py import MPI

    if task == "mnist":
        cases = {name: mnist_case(changes) for name, changes in MNIST_CASES.items()}
        MPI.COMM_WORLD.Barrier()  # every rank has read the last run file
        return cases | {"frozen": frozen_case()}
    if task == "ddp":
        ranks.join_gloo()
    jobs = {"DDP": {"rounds": 40}} if task == "ddp" else REGRESSION_CASES
    train = ddp_case if task == "ddp" else mpigc_case
    return {
        f"{delays}/{name}": [train(regression_job(delays, seed, changes)) for seed in SEEDS]
        for delays in DELAYS
        for name, changes in jobs.items()
    }


def measure(size: int, task: str) -> dict:
    return ranks.start(size, "benchmarks.stragglers", "--rank", task)


def main() -> None:
    found = measure(13, "mnist")
    header = (
        "seconds away",
        "rounds",
        "longest of them, ms",
        "timeout, ms",
        "replies used afterwards",
    )
    print_table("A rank stopped with SIGSTOP", header, [found.pop("frozen")])
    slowest = next(iter(found.values()))[0]
    print_table(
        "MNIST to 95% on 13 ranks",
        (
            "",
            "seconds",
            "× sooner",
            "rounds",
            "MB up a round",
            "ms from the rule to the round's end",
        ),
        ((name, row[0], slowest / row[0], *row[1:]) for name, row in found.items()),
    )
    found = measure(12, "ddp") | measure(13, "regression")
    # A code waits in few rounds, and a median over seeds would hide them.
    means = {key: [*map(statistics.fmean, zip(*runs, strict=True))] for key, runs in found.items()}
    print_table(
        "Full-batch least squares to 1% above the optimal loss",
        ("delays", "", "seconds", "× the graph code's", "final excess loss"),
        (
            (
                delays,
                name,
                seconds,
                seconds / means[f"{delays}/graph code"][0],
                excess if name not in SHORT_RUNS else "",
            )
            for delays in DELAYS
            for name in ("DDP", *REGRESSION_CASES)
            for seconds, excess in [means[f"{delays}/{name}"]]
        ),
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--rank"]:
        ranks.answer(on_ranks(sys.argv[2]))
        ranks.leave_gloo()
    else:
        main()
