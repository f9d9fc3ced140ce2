"""How far each gossip rule ends above the least possible loss, over irregular 20-node graphs.

python -m benchmarks.figures.gossip_bias [GRAPHS]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy.stats import gmean

import mpigc
from benchmarks.timing import print_table
from mpigc.data.generated import NodeBias
from mpigc.job import load_job

JOB = Path(__file__).parents[2] / "jobs" / "gossip-rules.toml"
FAMILIES = ("erdos-renyi", "geometric", "barabasi-albert")
PAPER = {"network.mixing": "laplacian", "network.access": "throughput"}
HALF = {"compression.kind": "randk", "compression.ratio": 0.5, "compression.scope": "model"}
RULES: dict[str, dict[str, Any]] = {
    "the paper's rule": PAPER,
    "the paper's rule, ε = 0.8": PAPER | {"network.epsilon": 0.8},
    "defaults": {},
    "no echo": {"network.echo": 0},
    "scheduled": {"network.access": "scheduled"},
    "ideal": {"network.access": "ideal"},
    "tracking": {"network.tracking": True},
    "tracking, half the columns": {"network.tracking": True} | HALF,
}
LENGTHS = ((200, 0.01), (6000, 0.001))


def excess_loss(rule: dict[str, Any], graph: int, slots: int, rate: float) -> float:
    """Return the nodes' mean training loss minus the optimum's: their mean squared distance."""
    changes = rule | {"seed": graph, "network.topology": FAMILIES[graph % len(FAMILIES)]}
    changes |= {"rounds": slots, "eval_every": slots, "optimizer.learning_rate": rate}
    with TemporaryDirectory() as folder:
        job = load_job(JOB, changes | {"sweep": None})
        biases = mpigc.run(job, Path(folder, "run.h5"), ranks=1, progress=False).nodes["bias"]
    optimum = NodeBias(seed=graph).raw(job.workers).targets.mean()
    return float(np.mean((biases - optimum) ** 2))


def main(graphs: int = 10) -> None:
    means = {
        name: [
            gmean([excess_loss(rule, graph, *length) for graph in range(graphs)])
            for length in LENGTHS
        ]
        for name, rule in RULES.items()
    }
    paper = means["the paper's rule"]
    print_table(
        f"Loss above the optimum: geometric means over {graphs} graphs",
        ["rule", "slot 200, rate 0.01", "times less", "slot 6,000, rate 0.001", "times less"],
        (
            (name, early, paper[0] / early, late, paper[1] / late)
            for name, (early, late) in means.items()
        ),
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
