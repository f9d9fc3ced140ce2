"""What a gossip job's network will do, before any training."""

from functools import partial
from typing import Any

import numpy as np

from mpigc import network
from mpigc.analysis.findings import Findings, TextTable
from mpigc.job import Job
from mpigc.network import Channel, Links
from mpigc.network.spectrum import long_run_weights, spectral_gap
from mpigc.record import Run, hdf5

_LISTED_NODES = 30


def analyze_network(job: Job, run: Run | None = None) -> Findings:
    from mpigc.analysis import network_plots as plots

    links, rows = _recorded(run) if run else _planned(job)
    mixing = network.build_mixing(job.network, rows)
    channel = network.build_channel(job.network, links, mixing)
    optima = {
        "throughput": network.throughput_optimal_probability(links),
        "spectral": network.spectral_optimal_probability(links, mixing),
    }
    figures = _describe(channel, mixing(channel))
    figures |= {f"{name}_optimal_probability": best for name, best in optima.items()}
    panels = [
        partial(plots.draw_optima, links=links, mixing=mixing, optima=optima),
        partial(plots.draw_slot, links=links, slot=channel.draw(job.seed, 0)),
    ]
    if (weights := figures["long_run_weights"]) is not None:
        panels.append(partial(plots.draw_weights, degrees=links.degrees, weights=weights))
    tables = [_summary(job, links, figures), _node_table(channel, weights)]
    return Findings({"network": figures}, tables, list(panels))


def _planned(job: Job) -> tuple[Links, np.ndarray | None]:
    from mpigc.network.topology import build_topology

    links = build_topology(job.network, job.workers, job.seed)
    if job.network.weighting == "nodes":
        return links, None
    from mpigc.data import partition
    from mpigc.training.problem import open_data

    blocks = partition(open_data(job, job.workers), job.data, job.workers, job.seed)
    return links, np.array([len(block) for block in blocks])


def _recorded(run: Run) -> tuple[Links, np.ndarray]:
    with hdf5.open_for_reading(run.path, "run file") as file:
        group = file["network"]
        labels = group["labels"].asstr()[:].tolist()
        return Links(len(labels), group["edges"][:], labels), group["rows"][:]


def _describe(channel: Channel, weights: np.ndarray) -> dict[str, Any]:
    links, rates = channel.links, channel.success * weights
    gap = spectral_gap(links, rates)
    return {
        "nodes": links.nodes,
        "edges": len(links) // 2,
        "labels": list(links.labels),
        "degrees": links.degrees,
        "access_probabilities": channel.probabilities,
        "links": {
            "receiver": links.receivers,
            "sender": links.senders,
            "success_probability": channel.success,
            "mixing_weight": weights,
        },
        "broadcasts_per_slot": channel.probabilities.sum(),
        "expected_throughput": channel.success.sum(),
        "spectral_radius": 1 - gap,
        "spectral_gap": gap,
        "long_run_weights": long_run_weights(links, rates),
    }


def _summary(job: Job, links: Links, figures: dict[str, Any]) -> TextTable:
    gap, access = figures["spectral_gap"], job.network.access
    rows = [
        ("nodes", links.nodes),
        ("edges", figures["edges"]),
        ("degree", _span(links.degrees)),
        ("access", "listed for each node" if isinstance(access, list) else access),
        ("mixing", job.network.mixing),
        ("broadcasts a slot", figures["broadcasts_per_slot"]),
        ("deliveries a slot (expected throughput)", figures["expected_throughput"]),
        ("link success probability", _span(figures["links"]["success_probability"])),
        ("spectral radius of E[W] − 11ᵀ/N", f"{1 - gap:.6f}"),
        ("slots to halve disagreement", np.log(0.5) / np.log1p(-gap) if 0 < gap < 1 else None),
        ("throughput-optimal probability", figures["throughput_optimal_probability"]),
        ("spectral-optimal probability", figures["spectral_optimal_probability"]),
    ]
    if (weights := figures["long_run_weights"]) is None:
        note = "Some nodes never hear of each other under this access, so they will not agree."
        return TextTable("Network", (), rows, note)
    return TextTable("Network", (), [*rows, ("long-run weight × N", _span(weights * links.nodes))])


def _node_table(channel: Channel, weights: np.ndarray | None) -> TextTable:
    links = channel.links
    rows = [
        (
            str(links.labels[node]),
            int(links.degrees[node]),
            channel.probabilities[node],
            _span(channel.success[links.starts[node] : links.starts[node + 1]]),
            None if weights is None else weights[node],
        )
        for node in range(min(links.nodes, _LISTED_NODES))
    ]
    header = ("node", "degree", "transmits", "success of links into it", "long-run weight")
    note = f"The first {_LISTED_NODES} nodes. --json has every node and link."
    return TextTable("Nodes", header, rows, note if links.nodes > _LISTED_NODES else "")


def _span(values: np.ndarray) -> str | None:
    if not len(values):
        return None
    least, most = (
        f"{value:.3g}" if value < 1000 else f"{value:.0f}" for value in (values.min(), values.max())
    )
    return least if least == most else f"{least} to {most}"
