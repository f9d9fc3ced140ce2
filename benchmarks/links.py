"""mpigc against PyTorch DDP on two ranks: an MLP 784-2048-1024-10, with batches of 32 from MNIST.

    python -m benchmarks.links            # a step's time, about 2 minutes
    python -m benchmarks.links accuracy   # time to 97%, about 10 minutes
    python -m benchmarks.links tune       # the search that gave RATES, about 10 minutes

All contenders take turns in the same two processes, with one thread each.
"""

import math
import statistics
import sys
import time
from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook

import mpigc
from benchmarks import ranks
from benchmarks.timing import print_table

BATCH, HIDDEN, TARGET, EVAL_EVERY = 32, [2048, 1024], 0.97, 50
SEEDS, TUNING_SEED, MOST_STEPS = (0, 1, 2), 3, 1600
ALONE, NUMPY_ALONE = "no communication", "no communication, NumPy model"
PEERS = ("DDP dense", "DDP fp16", "DDP PowerSGD 1", "DDP PowerSGD 4")
OURS = ("wrapper", "collective, NumPy model", "collective, PyTorch model")
RATES = dict.fromkeys(PEERS + OURS, 0.45)
RATE_GRID = (0.1, 0.2, 0.3, 0.45, 0.65)


def network(input_shape: tuple[int, ...] = (784,), outputs: int = 10) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(input_shape), HIDDEN[0]),
        nn.ReLU(),
        nn.Linear(*HIDDEN),
        nn.ReLU(),
        nn.Linear(HIDDEN[1], outputs),
    )


@cache
def mnist() -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Return this rank's half of the training and the test set."""
    from mpigc.data import open_dataset
    from mpigc.job.data import DataTable

    dataset = open_dataset(DataTable(source="mnist"), classification=True, dtype=np.float32)
    rank = torch.distributed.get_rank()
    halves = [part.batch(np.arange(rank, len(part), 2)) for part in (dataset.train, dataset.test)]
    return [(torch.from_numpy(x), torch.from_numpy(y)) for x, y in halves]


class Loop:
    """A user's own training loop, under one of the contenders."""

    def __init__(self, name: str, compressed: bool, rate: float, seed: int = 0) -> None:
        torch.manual_seed(seed)
        self.module = self.model = network()
        if name.startswith("DDP"):
            self.model = _ddp(self.module, name)
        self.optimizer = torch.optim.SGD(self.model.parameters(), rate)
        if name == "wrapper":
            compressor = mpigc.compression.MaxPool(10) if compressed else None
            self.optimizer = mpigc.torch.DistributedOptimizer(
                self.optimizer, self.model, compressor
            )
        rows = len(mnist()[0][1])
        self._batches = (batch for _ in count() for batch in torch.randperm(rows).split(BATCH))

    def train(self, steps: int) -> float:
        """Return the seconds that these steps took."""
        features, targets = mnist()[0]
        torch.distributed.barrier()
        started = time.perf_counter()
        for _, rows in zip(range(steps), self._batches, strict=False):
            self.optimizer.zero_grad()
            nn.functional.cross_entropy(self.model(features[rows]), targets[rows]).backward()
            self.optimizer.step()
        return time.perf_counter() - started

    @torch.no_grad()
    def accuracy(self) -> float:
        features, targets = mnist()[1]
        share = (self.module(features).argmax(1) == targets).float().mean()
        torch.distributed.all_reduce(share)
        return share.item() / 2


def _ddp(module: nn.Module, name: str) -> nn.Module:
    # Small buckets let sending overlap the backward pass. PowerSGD over gloo needs a single one.
    bucket = 200 if "PowerSGD" in name else 4
    model = nn.parallel.DistributedDataParallel(
        module, bucket_cap_mb=bucket, gradient_as_bucket_view=True
    )
    if "fp16" in name:
        model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    if "PowerSGD" in name:
        state = powerSGD_hook.PowerSGDState(None, int(name[-1]), start_powerSGD_iter=2)
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return model


def collective_job(name: str, compressed: bool, rate: float, **more: object) -> dict:
    model = (
        {"kind": "mlp", "hidden": HIDDEN} if "NumPy" in name else {"kind": f"{__file__}:network"}
    )
    return more | {
        "mode": "collective",
        "workers": 2,
        "eval_rows": 100,
        "data.source": "mnist",
        "model": model,
        "optimizer": {"learning_rate": rate, "batch_size": BATCH},
        "compression": {"kind": "maxpool" if compressed else "none", "stride": 10},
    }


def step_seconds(names: list[str], compressed: bool, turns: int = 9) -> dict[str, float]:
    def contender(name: str) -> Callable[[], float]:
        if name == NUMPY_ALONE:
            job = collective_job(name, False, 0.1, rounds=45, eval_every=45) | {"workers": 1}
            return lambda: ranks.train(job, alone=True).rounds["seconds"][5:].mean()
        if name.startswith("collective"):
            job = collective_job(name, compressed, 0.1, rounds=45, eval_every=45)
            return lambda: ranks.train(job).rounds["seconds"][5:].mean()
        loop = Loop(name, compressed, 0.1)
        steps = max(8, round(0.4 / (loop.train(5) / 5)))
        agreed = torch.tensor(steps)
        torch.distributed.broadcast(agreed, 0)
        return lambda: loop.train(3) and loop.train(int(agreed)) / int(agreed)

    contenders = [contender(name) for name in names]
    times = torch.tensor([[turn() for turn in contenders] for _ in range(turns)])
    # Two ranks are done when the slower is, whether or not they communicate.
    torch.distributed.all_reduce(times, torch.distributed.ReduceOp.MAX)
    return dict(zip(names, times.median(0).values.tolist(), strict=True))


def to_target(name: str, rate: float, seed: int, most_steps: int) -> tuple[float, float]:
    """Return the steps and the seconds of training, without evaluation, to the target."""
    if name.startswith("collective"):
        job = collective_job(name, True, rate, seed=seed, rounds=most_steps, eval_every=EVAL_EVERY)
        try:
            found = ranks.train(job).evaluations
        except mpigc.TrainingError:
            return math.inf, math.inf
        reached = np.flatnonzero(found["test_accuracy"] >= TARGET)[:1]
        return next(
            ((float(found["round"][i]), found["elapsed"][i]) for i in reached), (math.inf,) * 2
        )
    loop, seconds = Loop(name, True, rate, seed), 0.0
    for steps in range(EVAL_EVERY, most_steps + 1, EVAL_EVERY):
        seconds += loop.train(EVAL_EVERY)
        if loop.accuracy() >= TARGET:
            return steps, seconds
    return math.inf, math.inf


def tune(name: str) -> list[str]:
    """Return the steps to the target at each rate, giving up on a rate once it is behind."""
    best, found = MOST_STEPS, {}
    for rate in sorted(RATE_GRID, key=lambda rate: abs(rate - RATES[name])):
        steps, _ = to_target(name, rate, TUNING_SEED, best)
        found[rate] = f"{steps:.0f}" if steps <= best else f"over {best}"
        best = int(min(best, steps))
    return [found[rate] for rate in RATE_GRID]


def on_ranks(task: str, name: str = "") -> object:
    if task == "compressed":
        # PowerSGD is up to a quarter slower in turns that follow those which flood the link.
        close = step_seconds([ALONE, NUMPY_ALONE, *PEERS[2:], *OURS], compressed=True)
        return close | step_seconds(list(PEERS[:2]), compressed=True, turns=3)
    if task == "dense":
        return step_seconds([ALONE, NUMPY_ALONE, PEERS[0], *OURS], compressed=False)
    if task == "tune":
        return tune(name)
    seeds = SEEDS[:1] if name in PEERS and name != PEERS[2] else SEEDS  # one for the slow peers
    return [to_target(name, RATES[name], seed, MOST_STEPS) for seed in seeds]


def measure(link: str, *task: str) -> Any:
    return ranks.start(2, "benchmarks.links", "--rank", *task, link=link)


def show_steps() -> None:
    for task, link, title in (
        ("compressed", "2gbit", "One step over 2 Gbit/s; mpigc with MaxPool 10"),
        ("dense", "unshaped", "One step over unshaped TCP, uncompressed"),
    ):
        seconds = measure(link, task)
        fastest = min(seconds[name] for name in PEERS if name in seconds)
        alone = {name: seconds[NUMPY_ALONE if "NumPy" in name else ALONE] for name in seconds}
        print_table(
            title,
            ("", "ms", "× faster than the best DDP", "× faster than dense", "× no communication"),
            (
                (name, 1e3 * s, fastest / s, seconds[PEERS[0]] / s, s / alone[name])
                for name, s in seconds.items()
            ),
        )


def show_accuracy() -> None:
    def row(name: str) -> tuple:
        steps, seconds = zip(*measure("2gbit", "accuracy", name), strict=True)
        by_seed = [
            ", ".join(f"{value:.{digits}f}" for value in values)
            for values, digits in ((steps, 0), (seconds, 1))
        ]
        return name, RATES[name], *by_seed, float(statistics.median(seconds))

    header = ("", "learning rate", "steps, by seed", "seconds, by seed", "median")
    print_table("Time to 97% on MNIST over 2 Gbit/s", header, map(row, RATES))


def show_tuning() -> None:
    """Steps do not depend on the link, so this uses a fast one. The rest take a sibling's rate."""
    names = (PEERS[0], PEERS[2], OURS[0])
    rows = ((name, *measure("unshaped", "tune", name)) for name in names)
    print_table("Steps to 97% by learning rate", ("", *map(str, RATE_GRID)), rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--rank"]:
        ranks.join_gloo()
        ranks.answer(on_ranks(*sys.argv[2:]))
        ranks.leave_gloo()
    else:
        {"accuracy": show_accuracy, "tune": show_tuning}.get("".join(sys.argv[1:]), show_steps)()
