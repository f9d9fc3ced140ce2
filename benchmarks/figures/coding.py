"""The tables and the figure of docs/coding-results.md, from the sweeps of jobs/coding-*.toml.

python -m benchmarks.figures.coding runs
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from benchmarks.timing import print_table
from mpigc import Run
from mpigc.data.generated import GaussianRegression
from mpigc.record.style import figure_style, new_figure, save_figure

FIGURE = Path(__file__).parents[2] / "docs/figures/coding-least-squares.png"
ROUNDING = 1e-12  # a smaller excess loss counts as none


@cache
def optimum(problem: GaussianRegression) -> tuple[np.ndarray, float]:
    """Return the parameters with the least loss, and that loss."""
    features, targets = problem.arrays()
    weight, bias = problem.least_squares()
    return np.append(weight, bias), float(np.mean((features @ weight + bias - targets) ** 2))


def optimum_of(run: Run) -> tuple[np.ndarray, float]:
    rows, features = (run.settings[f"data.options.{key}"] for key in ("rows", "features"))
    return optimum(GaussianRegression(rows=rows, features=features, seed=run.settings["seed"]))


def final_distance(run: Run) -> float:
    parameters = np.append(run.model["weight"], run.model["bias"])
    return float(np.sum((parameters - optimum_of(run)[0]) ** 2))


def excess_loss(run: Run) -> float:
    """Average over the rounds once training has settled: one round's value is mostly luck."""
    settled = run.evaluations["round"] > run.settings["rounds"] // 2
    excess = float(run.evaluations["train_loss"][settled].mean() - optimum_of(run)[1])
    return excess if excess > ROUNDING else 0.0


def grouped(folder: Path, key: Callable[[Run], object]) -> dict[object, list[Run]]:
    groups = defaultdict(list)
    for path in sorted(folder.glob("*.h5")):
        groups[key(run := Run(path))].append(run)
    return groups


def mean(runs: list[Run], measure: Callable[[Run], float]) -> float:
    return float(np.mean([measure(run) for run in runs]))


def over_probabilities(folder: Path, title: str, axes: Axes, colours: dict[str, str]) -> None:
    groups = grouped(
        folder, lambda run: (run.settings["label"], run.settings["stragglers.probability"])
    )
    labels, probabilities = (sorted(set(part)) for part in zip(*groups, strict=True))
    curves = {
        label: [mean(groups[label, p], excess_loss) for p in probabilities] for label in labels
    }
    rows = [
        [label, *(f"{loss:.1e}" if loss else "0" for loss in curves[label])] for label in labels
    ]
    print_table(f"{title}: loss above the optimum", ["p", *map(str, probabilities)], rows)
    for label, losses in curves.items():
        colour = colours.setdefault(label, f"C{len(colours)}")
        axes.plot(probabilities, losses, marker="o", label=label, color=colour)
    axes.set_yscale("log", nonpositive="mask")
    axes.set(title=title, xlabel="straggler probability p", ylabel="loss above the optimum")


def compression(folder: Path) -> None:
    rows = [
        [
            label,
            f"{mean(runs, final_distance):.1e}",
            f"{mean(runs, excess_loss):.1e}",
            mean(runs, lambda run: run.rounds["bytes_up"].mean()) / 1000,
        ]
        for label, runs in grouped(folder, lambda run: run.settings["label"]).items()
    ]
    header = ["scheme", "final ‖θ − θ*‖²", "loss above the optimum", "kB up a round"]
    print_table("Coding with compression", header, rows)


def minibatch(folder: Path) -> None:
    groups = grouped(folder, lambda run: (run.settings["data.partition"], run.settings["label"]))
    rows = [
        [
            *case,
            f"{mean(runs, lambda run: run.evaluations['test_accuracy'][25:].mean()):.1%}",
            mean(runs, lambda run: run.evaluations["train_loss"][25:].mean()),
            mean(runs, lambda run: run.evaluations["elapsed"][-1]),
        ]
        for case, runs in sorted(groups.items())
    ]
    header = ["partition", "scheme", "test accuracy", "training loss", "simulated seconds"]
    print_table("Mini-batches", header, rows)


def main(runs: Path) -> None:
    with figure_style():
        figure, (small, large) = new_figure(panels=2)
        colours: dict[str, str] = {}
        over_probabilities(runs / "coding-least-squares", "24 workers, d = 3", small, colours)
        over_probabilities(runs / "coding-lps", "6552 workers, d = 6", large, colours)
        figure.set_figheight(3.4)
        figure.legend(handles=small.lines, loc="outside lower center", ncols=4)
        save_figure(figure, FIGURE)
    compression(runs / "coding-compression")
    minibatch(runs / "coding-minibatch")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
