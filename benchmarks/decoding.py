"""Decoding speed: against SciPy's LSMR, against the number of workers, and within a round."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.sparse.linalg import lsmr

import mpigc
from benchmarks.timing import print_table, race
from mpigc.coding import Code, decoding_error, make_code, optimal_decoder, optimal_weights
from mpigc.job import Job, load_job
from mpigc.job.stragglers import StragglersTable
from mpigc.training.delays import build_delays

PROBABILITY = 0.2
LPS_JOB = Path(__file__).parents[1] / "jobs/coding-lps.toml"


def masks(code: Code, count: int = 64) -> Iterator[np.ndarray]:
    """Stragglers change from call to call, or the processor would learn the branches."""
    return cycle(np.random.default_rng(0).random((count, code.workers)) >= PROBABILITY)


def against_lsmr(code: Code) -> Iterator[list[object]]:
    matrix, alive, ones = code.assignment, masks(code), np.ones(code.blocks)
    survivors = cycle([matrix[:, next(alive)] for _ in range(64)])  # sliced outside the timing
    forest, least_norm = optimal_decoder(matrix), optimal_decoder(matrix, least_norm=True)
    seconds = race(
        {
            "LSMR, tolerance 1e-10": lambda: lsmr(next(survivors), ones, atol=1e-10, btol=1e-10),
            "LSMR, tolerance 1e-6 (its default)": lambda: lsmr(next(survivors), ones),
            "graph decoder": lambda: forest.weights(next(alive)),
            "graph decoder, least norm": lambda: least_norm.weights(next(alive)),
            "`optimal_weights`, set-up included": lambda: optimal_weights(matrix, next(alive)),
        },
        seconds=0.1,
    )
    for name, time in seconds.items():
        yield [name, time * 1e6, seconds["LSMR, tolerance 1e-10"] / time]


def scaling() -> Iterator[list[object]]:
    for workers in (600, 6000, 60_000, 600_000):
        code = make_code("graph", workers, replication=6)
        seconds = race(round_steps(code, count=max(4, 400_000 // workers)), turns=3)
        yield [workers, *(seconds[step] / workers * 1e9 for step in ("weights", "exact test"))]


def round_steps(
    code: Code, count: int, least_norm: bool = False
) -> dict[str, Callable[[], object]]:
    decoder = optimal_decoder(code.assignment, least_norm=least_norm)
    delays = build_delays(StragglersTable(kind="bernoulli", probability=PROBABILITY), code, 0)
    test, alive, rounds = decoder.exact_test(), masks(code, count), cycle(range(count))
    rng = np.random.default_rng(0)
    arrivals = cycle([rng.permutation(np.flatnonzero(next(alive))) for _ in range(count)])
    weights = decoder.weights(next(alive))
    return {
        "delays": lambda: delays.draw(next(rounds)),
        "exact test": lambda: (test.reset(), test.add(next(arrivals))),
        "weights": lambda: decoder.weights(next(alive)),
        "decoding error": lambda: decoding_error(code.assignment, weights),
    }


def round_costs(lps: Code) -> Iterator[list[object]]:
    cases = [(kind, make_code(kind, 12), False) for kind in ("none", "graph", "cyclic")]
    cases += [("graph, least norm", make_code("graph", 12), True)]
    cases += [("LPS", lps, False), ("LPS, least norm", lps, True)]
    for name, code, least_norm in cases:
        seconds = race(round_steps(code, 256, least_norm), turns=5).values()
        yield [name, code.workers, *(time * 1e6 for time in seconds), sum(seconds) * 1e6]


def training_speed() -> Iterator[list[object]]:
    """Time two lengths of run, so that set-up cancels. Each worker brings one sample."""
    for workers, graph in ((648, "random"), (6552, "lps"), (65_520, "random")):
        changes = {"workers": workers, "code.graph": graph, "data.options.rows": workers}
        job = load_job(LPS_JOB, changes | {"eval_every": 10**6})
        rounds = 2_000_000 // workers
        with TemporaryDirectory() as folder:
            seconds = race(
                {str(count): partial(train, job, count, folder) for count in (1, 1 + rounds)},
                turns=2,
            )
        each = (seconds[str(1 + rounds)] - seconds["1"]) / rounds
        yield [workers, 1 / each, each / workers * 1e9]


def train(job: Job, rounds: int, folder: str) -> None:
    short = job.replace({"rounds": rounds, "sweep": {}})
    mpigc.run(short, Path(folder, "run.h5"), ranks=1, overwrite=True, progress=False)


def main() -> None:
    lps = make_code("graph", 6552, replication=6, graph="lps")
    title = f"Optimal decoding of LPS(5, 13), 6552 workers, p = {PROBABILITY}"
    print_table(title, ["method", "µs", "speed-up"], against_lsmr(lps))
    title = "Graph codes at replication 6: ns per worker"
    print_table(title, ["workers", "weights", "exact test"], scaling())
    header = ["code", "workers", "delays", "exact test", "weights", "decoding error", "total"]
    print_table("The code's part of a round, in µs", header, round_costs(lps))
    header = ["workers", "rounds a second", "ns per worker and round"]
    print_table("jobs/coding-lps.toml on one rank", header, training_speed())


if __name__ == "__main__":
    main()
