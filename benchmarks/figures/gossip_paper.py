"""The gossip paper's Figures 3 and 4, beside balanced mixing, tracking and the two baselines.

python -m benchmarks.figures.gossip_paper
"""

from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

import mpigc
from benchmarks.timing import print_table
from mpigc.job import Job, load_job
from mpigc.record.style import figure_style, new_figure, save_figure

ROOT = Path(__file__).parents[2]
REPEATS = {"classification": 1, "regression": 10}  # of the channel, on the same graph and data
PROBABILITIES = np.linspace(0, 1, 11).round(1).tolist()
BALANCED = {"network.mixing": "balanced"}
WITHOUT_PROBABILITY = {
    "defaults": BALANCED,
    "tracking": BALANCED | {"network.tracking": True},
    "scheduled": BALANCED | {"network.access": "scheduled"},
    "ideal": BALANCED | {"network.access": "ideal"},
}
RAMP = colormaps["viridis"]


def mean_curve(job: Job, changes: dict[str, Any], repeats: int) -> np.ndarray:
    fixed = {"sweep": None, "network.seed": 0, "data.options": {"seed": 0}}
    with TemporaryDirectory() as folder:
        jobs = (job.replace(fixed | changes | {"seed": seed}) for seed in range(repeats))
        runs = (mpigc.run(j, f"{folder}/{j.seed}.h5", ranks=1, progress=False) for j in jobs)
        return np.mean([run.evaluations["test_loss"] for run in runs], axis=0)


def draw_case(over_time: Axes, at_end: Axes, topology: str, task: str) -> list[object]:
    job = load_job(ROOT / "jobs" / f"gossip-{task}.toml", {"network.topology": topology})
    repeats = REPEATS[task]
    paper, balanced = (
        np.array([mean_curve(job, rule | {"network.access": p}, repeats) for p in PROBABILITIES])
        for rule in ({}, BALANCED)
    )
    for probability, losses in zip(PROBABILITIES, paper, strict=True):
        slots = np.linspace(0, job.rounds, len(losses))
        style = "--" if probability == 1 else "-"  # it lies on the curve of p = 0
        over_time.plot(slots, losses, style, color=RAMP(probability), linewidth=1.1)
    at_end.plot(PROBABILITIES, paper[:, -1], "o-", label="laplacian")
    at_end.plot(PROBABILITIES, balanced[:, -1], "s-", label="balanced")
    others = {name: mean_curve(job, c, repeats)[-1] for name, c in WITHOUT_PROBABILITY.items()}
    for number, (name, loss) in enumerate(others.items(), start=2):
        at_end.axhline(loss, color=f"C{number}", label=name, dashes=(number - 1, 2), linewidth=1.2)

    least, best = min(others.values()), paper[:, -1].min()
    at_end.set_ylim(least - 0.3 * (best - least), least + 4 * (best - least))
    title = f"{topology}, {task}"
    over_time.set(title=title, xlabel="slot", ylabel="test loss")
    at_end.set(title=title, xlabel="access probability", ylabel="final test loss")
    return [
        title,
        PROBABILITIES[paper[:, -1].argmin()],
        *(f"{v:.3f}" for v in (best, *others.values())),
    ]


def main() -> None:
    with figure_style():
        (curves, curve_axes), (finals, final_axes) = new_figure(4, 2), new_figure(4, 2)
        cases = zip(curve_axes, final_axes, product(("erdos-renyi", "ring"), REPEATS), strict=True)
        print_table(
            "Final test loss",
            ["graph and task", "the paper's best p", "the paper's rule", *WITHOUT_PROBABILITY],
            (draw_case(over_time, at_end, *case) for over_time, at_end, case in cases),
        )
        curves.colorbar(
            ScalarMappable(cmap=RAMP), ax=curve_axes, label="access probability", aspect=40
        )
        finals.legend(
            *final_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6
        )
    save_figure(curves, ROOT / "docs/figures/gossip-curves.png")
    save_figure(finals, ROOT / "docs/figures/gossip-rules.png")


if __name__ == "__main__":
    main()
