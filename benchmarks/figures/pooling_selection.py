"""Which coordinates do Top-K and MaxPool select over the rounds of jobs/pooling-mnist.toml?

    python -m benchmarks.figures.pooling_selection pooling/mnist

It trains four of the sweep's points into that folder, a minute each, unless it has done so before.
Then it prints a table and draws docs/figures/pooling-selection.png.
"""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
from matplotlib.axes import Axes

import mpigc
from mpigc.compression import Encoder
from mpigc.job import Job, load_job
from mpigc.job.sweep import points
from mpigc.record.style import figure_style, new_figure, save_figure
from mpigc.training.problem import open_problem

ROOT = Path(__file__).parents[2]
LABELS = {
    "topk-like-10": "Top-K",
    "maxpool-10": "MaxPool",
    "topk-like-10-memory": "Top-K, memory",
    "maxpool-10-memory": "MaxPool, memory",
}
SHOWN = "conv2.weight"


def train(job: Job, output: Path) -> dict[str, np.ndarray]:
    """Run a point, and listen in for its indices (round × worker × entry): no run file has them."""
    encode, selected = Encoder.encode, []

    def listening(encoder, workers, vectors, keys, out, **options):
        finite = encode(encoder, workers, vectors, keys, out, **options)
        selected.extend(zip(workers.tolist(), encoder.codec.unpack(out)[0], strict=True))
        return finite

    with mock.patch.object(Encoder, "encode", listening):
        mpigc.run(job, output, ranks=1, overwrite=True, progress=False)
    by_worker = np.array([indices for _, indices in sorted(selected, key=lambda pair: pair[0])])
    layout = open_problem(job)[0].model.parameters
    shown = layout.split(np.arange(layout.size))[SHOWN]
    return {
        "selected": by_worker.reshape(job.workers, job.rounds, -1).swapaxes(0, 1),
        "size": np.array(layout.size),
        "shown": shown.reshape(len(shown), -1),
    }


def cached(folder: Path, name: str, job: Job) -> dict[str, np.ndarray]:
    path = folder / f"{name}.npz"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(path, **train(job, path.with_suffix(".h5")))
    return dict(np.load(path))


def coverage(run: dict[str, np.ndarray]) -> np.ndarray:
    """Return, for each round, the share of the parameters that any worker has sent so far."""
    seen, shares = np.zeros(run["size"], bool), []
    for indices in run["selected"]:
        seen[indices] = True
        shares.append(seen.mean())
    return np.array(shares)


def repetition(run: dict[str, np.ndarray]) -> np.ndarray:
    """Return, from round 2 on, the share of a worker's entries that it also sent a round before."""
    selected = run["selected"]
    own = selected + run["size"] * np.arange(selected.shape[1])[:, None]
    return np.array([np.isin(own[round], own[round - 1]).mean() for round in range(1, len(own))])


def draw_raster(axes: Axes, label: str, run: dict[str, np.ndarray]) -> None:
    counts = np.array([np.bincount(row.ravel(), minlength=run["size"]) for row in run["selected"]])
    by_column = counts[:, run["shown"]].sum(axis=1)
    rounds, columns = by_column.shape
    extent = (0.5, rounds + 0.5, 0, columns)
    options = {"aspect": "auto", "origin": "lower", "interpolation": "nearest"}
    axes.imshow(by_column.T, cmap="Greys", vmin=0, vmax=200, extent=extent, **options)
    axes.set(title=label, xlabel="round", ylabel=f"column of {SHOWN}")
    axes.grid(False)


def draw(runs: dict[str, dict[str, np.ndarray]]) -> None:
    with figure_style():
        figure, (*top, covered, third, fourth, repeated) = new_figure(panels=6)
        for axes, (label, run) in zip([*top, third, fourth], runs.items(), strict=True):
            draw_raster(axes, label, run)
            rounds = np.arange(1, len(run["selected"]) + 1)
            covered.plot(rounds, 100 * coverage(run), label=label)
            repeated.plot(rounds[1:], 100 * repetition(run), label=label)
        covered.set(title="Parameters updated at least once", xlabel="round", ylabel="%")
        repeated.set(title="Entries also sent the round before", xlabel="round", ylabel="%")
        repeated.legend()
        save_figure(figure, ROOT / "docs/figures/pooling-selection.png")


def main(folder: Path) -> None:
    jobs = dict(points(load_job(ROOT / "jobs/pooling-mnist.toml")))
    runs = {label: cached(folder, name, jobs[name]) for name, label in LABELS.items()}
    print("| operator | parameters never updated | entries also sent the round before |")
    print("|---|---:|---:|")
    for label, run in runs.items():
        print(f"| {label} | {1 - coverage(run)[-1]:.1%} | {repetition(run).mean():.1%} |")
    draw(runs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
