"""How a round's cost grows with the job, and a model of how it grows with the ranks.

python -m benchmarks.scaling        # about 3 minutes
"""

import json
import math
import os
import resource
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

import mpigc
from benchmarks import ranks
from benchmarks.overhead import empty_job
from benchmarks.timing import print_table
from mpigc.cluster.threads import usable_cores

USUAL = {
    "workers": 120,
    "rounds": 25,
    "eval_every": 25,
    "eval_rows": 100,
    "checkpoint_every": 0,
    "data": {"source": "gaussian-regression", "options": {"rows": 48_000, "features": 100}},
    "model": {"kind": "mlp", "loss": "mse", "hidden": [200]},
    "optimizer": {"learning_rate": 1e-4, "batch_size": 16},
}
MODES = {
    "server": {"code.kind": "graph", "compression.kind": "maxpool"},
    "collective": {"mode": "collective", "compression.kind": "maxpool"},
    "gossip": {"mode": "gossip", "compression.kind": "randpool"},
}
TENFOLD = {
    "workers": {"workers": 1200},
    "parameters": {"model.hidden": [2000]},
    "rows": {"data.options.rows": 480_000},
}

LINK, LINK_BYTES = "1gbit", 125e6
WIDE = {
    "rounds": 40,
    "eval_every": 40,
    "data": {"source": "gaussian-regression", "options": {"rows": 2400, "features": 784}},
    "model": {"kind": "mlp", "loss": "mse", "hidden": [1024]},
    "optimizer": {"learning_rate": 1e-5, "batch_size": 32},
    "compression": {"kind": "maxpool", "stride": 10},
}
WIDE_PARAMETERS = 786 * 1024 + 1
WIDE_MODES = {
    "server": {"compression.downlink": "compressed"},
    "collective": {"mode": "collective"},
}


def growth(changes: dict) -> list[float]:
    """Return the seconds a round, and the peak bytes beyond those of a tiny job."""

    def peak() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    job = mpigc.load_job(USUAL, changes)
    with TemporaryDirectory() as folder:
        tiny = {"workers": 12, "rounds": 2, "data.options.rows": 200, "model.hidden": [4]}
        mpigc.run(job.replace(tiny), Path(folder, "tiny.h5"), ranks=1, progress=False)
        baseline = peak()
        run = mpigc.run(job, Path(folder, "run.h5"), ranks=1, progress=False)
        return [float(np.median(run.rounds["seconds"])), peak() - baseline]


def growth_rows() -> Iterator[tuple]:
    def measure(changes: dict) -> list[float]:
        command = [sys.executable, "-m", "benchmarks.scaling", "--growth", json.dumps(changes)]
        one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
        return json.loads(subprocess.check_output(command, env=one_thread))

    for mode, settings in MODES.items():
        seconds, memory = measure(settings)
        larger = [measure(settings | changes) for changes in TENFOLD.values()]
        factors = (f"{s / seconds:.1f}, {m / memory:.1f}" for s, m in larger)
        yield mode, 1e3 * seconds, memory / 1e6, *factors


class Costs(NamedTuple):
    compute: float  # seconds for one worker's gradient and compression
    prepare: float  # seconds in which the server makes the next model's message
    add: float  # seconds to add one payload
    message: float  # seconds of handling for one rank's order and reply
    payload: float  # bytes

    def server(self, workers: int, bandwidth: float, cores: float = math.inf) -> float:
        """Every model and reply passes through the server's one link and one core."""
        each = self.message + self.add + 2 * self.payload / bandwidth
        return self.compute * max(1, workers / cores) + self.prepare + workers * each

    def all_gather(self, workers: int, bandwidth: float, cores: float = math.inf) -> float:
        """Every rank receives and adds every payload. Ranks on one host share its link."""
        sharing = 1 if cores == math.inf else workers
        own = self.compute + workers * self.add + self.message * math.log2(workers)
        return own * max(1, workers / cores) + sharing * (workers - 1) * self.payload / bandwidth


def median_round(job: dict, size: int, link: str) -> dict[str, float]:
    return ranks.start(size, "benchmarks.scaling", "--rank", json.dumps(job), link=link)


def measure_costs() -> Costs:
    """Take each constant from a run that the model is not then checked against."""
    alone = median_round(WIDE | WIDE_MODES["collective"] | {"workers": 16}, 1, "unshaped")
    served = median_round(WIDE | WIDE_MODES["server"] | {"workers": 1}, 2, "unshaped")
    return Costs(
        compute=(alone["compute_seconds"] + alone["compress_seconds"]) / 16,
        prepare=served["decode_seconds"],
        add=alone["decode_seconds"] / 16,
        message=median_round(empty_job(8), 9, "unshaped")["seconds"] / 8,
        payload=alone["bytes_up"] / 16,
    )


def check_rows(costs: Costs) -> Iterator[tuple]:
    for workers in (2, 4, 8, 16, 24):
        row = [workers]
        for (mode, changes), model in zip(
            WIDE_MODES.items(), (costs.server, costs.all_gather), strict=True
        ):
            job = WIDE | changes | {"workers": workers}
            measured = median_round(job, workers + (mode == "server"), LINK)["seconds"]
            row += [1e3 * measured, 1e3 * model(workers, LINK_BYTES, len(usable_cores()))]
        yield row


def forecast_rows(costs: Costs) -> Iterator[tuple]:
    """A rank and a 100 Gbit/s link for each worker. Payloads grow with the parameters."""
    for parameters, compute in ((1e6, 0.1), (25e6, 0.1), (25e6, 1.0)):
        factor = parameters / WIDE_PARAMETERS
        scaled = Costs(
            compute,
            costs.prepare * factor,
            costs.add * factor,
            costs.message,
            costs.payload * factor,
        )
        for name, model in (("server", scaled.server), ("all-gather", scaled.all_gather)):
            shares = (f"{compute / model(n, 12.5e9):.0%}" for n in (100, 1000, 10_000))
            limit = next(n for n in range(2, 10**6) if model(n, 12.5e9) > 2 * compute)
            yield f"{parameters / 1e6:.0f}M", compute, name, *shares, float(limit)


def main() -> None:
    header = ("mode", "ms a round", "MB", *(f"10× {name}: time, memory" for name in TENFOLD))
    print_table("Growth with the job, on one core", header, growth_rows())
    costs = measure_costs()
    constants = [*(1e6 * seconds for seconds in costs[:-1]), costs.payload / 1e3]
    header = ("compute, µs", "prepare, µs", "add, µs", "message, µs", "payload, kB")
    print_table("The cost model's constants", header, [constants])
    header = ("workers", "server, ms", "model", "all-gather, ms", "model")
    print_table("The cost model against ranks that share 1 Gbit/s", header, check_rows(costs))
    header = ("parameters", "compute, s", "", "100 ranks", "1,000", "10,000", "ranks at 50%")
    print_table("Forecast share of a round spent computing", header, forecast_rows(costs))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--growth"]:
        print(json.dumps(growth(json.loads(sys.argv[2]))))
    elif sys.argv[1:2] == ["--rank"]:
        rounds = ranks.train(json.loads(sys.argv[2])).rounds
        ranks.answer(
            {
                name: float(np.median(rounds[name][5:]))
                for name in rounds
                if name.endswith(("seconds", "up"))
            }
        )
    else:
        main()
