import json
import tracemalloc
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

import mpigc
from mpigc.analysis.network import analyze_network
from mpigc.job import load_job
from mpigc.record.style import new_figure

JOBS = Path(__file__).parents[2] / "jobs"


def job_with(changes):
    return load_job(JOBS / "gossip-optima.toml", changes)


def test_the_rings_figures_have_closed_forms(cli, tmp_path):
    ring = ("--set", "network.topology=ring")
    done = cli("analyze", JOBS / "gossip-optima.toml", *ring, "--json")
    figures = json.loads(done.stdout)["network"]

    success = 1 / 3 * (2 / 3) ** 2
    assert figures["throughput_optimal_probability"] == pytest.approx(1 / 3)
    assert figures["spectral_optimal_probability"] == pytest.approx(1 / 3)
    assert figures["links"]["success_probability"] == pytest.approx([success] * 40)
    assert figures["expected_throughput"] == pytest.approx(40 * success)
    assert figures["spectral_gap"] == pytest.approx(success / 3 * (2 - 2 * np.cos(np.pi / 10)))
    assert figures["long_run_weights"] == pytest.approx([1 / 20] * 20)


@pytest.mark.parametrize(
    "changes",
    [{}, {"network.access": 0}, {"network.access": "ideal"}, {"workers": 1}, {"workers": 90}],
    ids=str,
)
def test_the_drawing_of_a_slot_marks_every_node_once(changes):
    job = job_with(changes)
    panels = analyze_network(job).panels
    _, grid = new_figure(len(panels))
    for draw, axes in zip(panels, grid, strict=True):
        draw(axes)
    markers, labels = grid[1].get_legend_handles_labels()
    assert labels == ["sends", "decodes", "collision", "quiet"]
    assert sum(len(marker.get_offsets()) for marker in markers) == min(job.workers, 60)


def test_a_run_is_analysed_without_its_graph_file(tmp_path):
    nx.write_edgelist(nx.lollipop_graph(4, 2), path := tmp_path / "mesh.txt")
    by_rows = {"network.mixing": "balanced", "network.weighting": "rows"}
    uneven = {"data.source": "clusters", "model.kind": "softmax", "data.partition": "dirichlet"}
    job = job_with({"workers": 6, "rounds": 1, "network.topology": str(path)} | by_rows | uneven)
    planned = analyze_network(job).figures["network"]["long_run_weights"]
    run = mpigc.run(job, tmp_path / "run.h5", ranks=1, progress=False)
    path.unlink()

    recorded = analyze_network(run.job, run).figures["network"]["long_run_weights"]
    np.testing.assert_allclose(recorded, planned)
    np.testing.assert_allclose(600 * recorded, np.round(600 * recorded))
    assert np.ptp(recorded) > 0.01


def test_a_large_network_needs_no_dense_matrix(tmp_path):
    nodes = 6000
    changes = {"workers": nodes, "rounds": 3, "data.options": {"rows_per_node": 1}}
    job = job_with(changes | {"network.topology": "torus", "network.access": "spectral"})
    small = job.replace({"workers": 400})
    mpigc.run(small, tmp_path / "imports.h5", ranks=1, progress=False)
    analyze_network(small)

    tracemalloc.start()
    try:
        mpigc.run(job, tmp_path / "run.h5", ranks=1, progress=False)
        figures = analyze_network(job).figures["network"]
        assert tracemalloc.get_traced_memory()[1] < nodes**2
    finally:
        tracemalloc.stop()
    slowest = 2 - 2 * np.cos(2 * np.pi / 80)  # of a 75 × 80 torus
    assert figures["spectral_gap"] == pytest.approx(0.2 * 0.8**4 / 5 * slowest, rel=1e-6)
