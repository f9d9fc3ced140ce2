"""Rewrite the tables of docs/pooling-results.md from the sweeps' run files.

    python -m benchmarks.figures.pooling_tables pooling

The folder holds the sweeps' outputs, as `mnist`, `cifar10` and `udpos`.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mpigc import Run
from mpigc.compression import build_codec
from mpigc.job.compression import CompressionTable
from mpigc.layout import Layout

PAGE = Path(__file__).parents[2] / "docs/pooling-results.md"
OPERATORS = {
    "dense": "none",
    "maxpool-5": "MaxPool 5",
    "topk-like-5": "Top-K, as many",
    "topk-0.04": "Top-K 0.04",
    "randpool-5": "RandPool 5",
    "randk-like-5": "Rand-K, as many",
    "randk-0.04": "Rand-K 0.04",
    "maxpool-10": "MaxPool 10",
    "topk-like-10": "Top-K, as many",
    "topk-0.01": "Top-K 0.01",
    "randpool-10": "RandPool 10",
    "randk-like-10": "Rand-K, as many",
    "randk-0.01": "Rand-K 0.01",
}
# The paper's Tables 1 to 3: (without memory, with memory). Where only the equal-count ratios were
# run, the paper's figures for 0.04 and 0.01 stand beside those.
PAPER = {
    "mnist": {
        "dense": ("96.78", ""),
        "maxpool-5": ("95.28", "95.56"),
        "topk-0.04": ("93.15", "95.54"),
        "randpool-5": ("40.80", "94.16"),
        "randk-0.04": ("32.78", "94.35"),
        "maxpool-10": ("94.10", "95.04"),
        "topk-0.01": ("89.99", "94.06"),
        "randpool-10": ("fails", "93.05"),
        "randk-0.01": ("fails", "91.16"),
    },
    "cifar10": {
        "dense": ("71.58", ""),
        "maxpool-5": ("59.88", "69.87"),
        "topk-like-5": ("56.26", "69.02"),
        "randpool-5": ("", "66.86"),
        "randk-like-5": ("", "64.28"),
        "maxpool-10": ("58.12", "67.33"),
        "topk-like-10": ("43.28", "66.08"),
        "randpool-10": ("", "66.86"),
        "randk-like-10": ("", "52.74"),
    },
    "udpos": {
        "dense": ("0.667", ""),
        "maxpool-5": ("0.694", "0.691"),
        "topk-like-5": ("0.715", "0.704"),
        "randpool-5": ("", "0.713"),
        "randk-like-5": ("", "0.702"),
        "maxpool-10": ("0.750", "0.684"),
        "topk-like-10": ("0.751", "0.712"),
        "randpool-10": ("", "1.006"),
        "randk-like-10": ("", "1.122"),
    },
}
BUFFERS = ("running_mean", "running_var", "num_batches_tracked")


def entries(run: Run) -> int:
    shapes = {name: array.shape for name, array in run.model.items() if not name.endswith(BUFFERS)}
    chosen = {key: run.settings[f"compression.{key}"] for key in ("kind", "stride", "ratio")}
    return build_codec(CompressionTable(**chosen), Layout(shapes, np.float32)).entries


def result(data: str, run: Run | None) -> str:
    if run is None:
        return ""
    if data == "udpos":
        return f"**{run.evaluations['test_loss'][-1]:.3f}**"
    return f"**{100 * run.evaluations['test_accuracy'][-1]:.2f}**"


def table(data: str, folder: Path) -> Iterator[str]:
    runs = {path.stem: Run(path) for path in folder.glob("*.h5")}
    finished = {name: run for name, run in runs.items() if run.status == "finished"}
    yield "| operator | entries | bytes up | bytes down | no memory | paper | memory | paper |"
    yield "|---|" + "---:|" * 7
    for name, label in OPERATORS.items():
        plain, memory = finished.get(name), finished.get(f"{name}-memory")
        if run := memory or plain:
            paper = PAPER[data].get(name, ("", ""))
            up, down = (
                run.rounds[f"bytes_{way}"].mean() / run.settings["workers"]
                for way in ("up", "down")
            )
            sizes = [f"{count:,.0f}" for count in (entries(run), up, down)]
            cells = [label, *sizes, result(data, plain), paper[0], result(data, memory), paper[1]]
            yield f"| {' | '.join(cells)} |"


def main(folder: Path) -> None:
    page = PAGE.read_text()
    for data in PAPER:
        rows = "".join(f"{row}\n" for row in table(data, folder / data))
        page = re.sub(rf"(<!-- {data} -->\n)(\|.*\n)*", rf"\g<1>{rows}", page)
    PAGE.write_text(page)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
