import json
from pathlib import Path

import h5py
import networkx as nx
import numpy as np
import pytest

import mpigc
from mpigc.job import load_job
from mpigc.training import gossip_quadratic

NODES, FEATURES = 20, 3
GRAPH = nx.barabasi_albert_graph(NODES, 2, seed=4)
ADJACENCY = nx.to_numpy_array(GRAPH, nodelist=range(NODES))
DEGREES = ADJACENCY.sum(axis=1)


class Study:
    """Least squares on nodes that disagree and hold unequal numbers of rows."""

    def __init__(self, folder):
        random = np.random.default_rng(0)
        self.folder, self.runs = folder, 0
        self.owners = np.repeat(np.arange(NODES), 10 + 2 * np.arange(NODES))
        features = random.normal(size=(len(self.owners), FEATURES))
        truths = random.normal(size=(NODES, FEATURES))[self.owners]
        self.targets = (features * truths).sum(axis=1) + 0.2 * self.owners
        self.design = np.column_stack([features, np.ones(len(features))])
        np.savez(folder / "rows.npz", x=features, y=self.targets, node=self.owners)

    def job(self, changes):
        source = str(self.folder / "rows.npz")
        tables = {
            "mode": "gossip",
            "workers": NODES,
            "rounds": 60,
            "eval_every": 30,
            "clock": "virtual",
            "data": {"source": source, "test": source, "target": "y", "group": "node"},
            "model": {"kind": "least-squares"},
            "optimizer": {"learning_rate": 0.02},
            "network": {"topology": GRAPH},
        }
        return load_job(tables, changes)

    def run(self, changes):
        self.runs += 1
        return mpigc.run(
            self.job(changes), self.folder / f"{self.runs}.h5", ranks=1, progress=False
        )

    def gradients(self, models):
        residuals = (self.design * models[self.owners]).sum(axis=1) - self.targets
        terms = 2 * residuals[:, None] * self.design
        return np.array([terms[self.owners == node].mean(axis=0) for node in range(NODES)])

    def optimum(self, weighting):
        scale = np.bincount(self.owners)[self.owners] ** (-0.5 if weighting == "nodes" else 0.0)
        return np.linalg.lstsq(self.design * scale[:, None], self.targets * scale)[0]

    def transcribe(self, run, weights, local_steps=1, echo_pace=0):
        """Equations 7 to 9 with dense matrices, from the recorded broadcasts alone."""
        models, echoes = np.zeros((2, NODES, FEATURES + 1))
        for sent in run.rounds["broadcast"]:
            mixing = weights * (ADJACENCY if sent.all() else transmission_status(sent))
            mixing += np.diag(1 - mixing.sum(axis=1))
            echoes += mixing @ models - models
            models = mixing @ models - 0.02 * self.gradients(models) + echo_pace * echoes
            echoes *= 1 - echo_pace
            for _ in range(local_steps - 1):
                models -= 0.02 * self.gradients(models)
        return models


def transmission_status(sent):
    """Equation 4."""
    status = np.zeros((NODES, NODES))
    for i, j in zip(*ADJACENCY.nonzero(), strict=True):
        others = [1 - int(sent[k]) for k in GRAPH[i] if k != j]
        status[i, j] = int(sent[j]) * (1 - int(sent[i])) * np.prod(others)
    return status


def models_of(run):
    return np.column_stack([run.nodes["weight"][:, 0], run.nodes["bias"]])


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


PAPER = {"network.mixing": "laplacian", "network.access": 0.25, "network.epsilon": 0.07}
EVERYTHING = {
    "network.tracking": True,
    "compression.kind": "randk",
    "compression.ratio": 0.5,
    "compression.warmup_rounds": 3,
    "optimizer.kind": "adamw",
    "optimizer.batch_size": 4,
    "optimizer.local_steps": 2,
}


def test_the_papers_rule_and_its_record_follow_the_equations(study):
    run = study.run(PAPER)
    np.testing.assert_allclose(models_of(run), study.transcribe(run, 0.07), rtol=0, atol=1e-10)
    np.testing.assert_allclose(run.model["bias"], run.nodes["bias"].mean(axis=0))

    sent = run.rounds["broadcast"]
    status = np.array([transmission_status(row) for row in sent])
    heard_from = np.where(status.any(axis=2), status.argmax(axis=2), -1)
    np.testing.assert_array_equal(run.rounds["heard_from"], heard_from)
    np.testing.assert_array_equal(run.rounds["deliveries"], status.sum(axis=(1, 2)))
    np.testing.assert_array_equal(run.rounds["collisions"], (~sent & (sent @ ADJACENCY > 1)).sum(1))
    np.testing.assert_array_equal(run.rounds["bytes_up"], 32 * sent.sum(axis=1))
    np.testing.assert_allclose(run.rounds["seconds"], 48e-5 + 32 / 125e6)
    assert not run.rounds["bytes_mpi"].any()


@pytest.mark.parametrize("local_steps", [1, 3])
@pytest.mark.parametrize("access", [0, 0.2, "scheduled", "ideal"])
def test_balanced_mixing_follows_its_formula(study, access, local_steps):
    run = study.run(
        {"network.access": access, "network.echo": 0, "optimizer.local_steps": local_steps}
    )
    larger = np.maximum.outer(DEGREES, DEGREES)
    weights = {0.2: 0.7 * 0.8 ** (larger - DEGREES[:, None]), "ideal": 1 / (1 + larger)}
    expected = study.transcribe(run, weights.get(access, 0.7), local_steps)
    np.testing.assert_allclose(models_of(run), expected, rtol=0, atol=1e-10)


def test_the_shortcut_for_least_squares_changes_nothing(study, monkeypatch):
    short = study.run({"model.l2": 0.1})
    monkeypatch.setattr(gossip_quadratic, "_MOST_PARAMETERS", 0)
    np.testing.assert_allclose(
        models_of(short), models_of(study.run({"model.l2": 0.1})), atol=1e-13
    )


def test_by_default_each_mixing_move_is_repeated_slowly(study):
    run = study.run({"network.access": 0.2})
    larger = np.maximum.outer(DEGREES, DEGREES)
    rates = (ADJACENCY * 0.7 * 0.2 * 0.8**larger).sum(axis=1, keepdims=True)
    expected = study.transcribe(run, 0.7 * 0.8 ** (larger - DEGREES[:, None]), 1, rates / 20)
    np.testing.assert_allclose(models_of(run), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("graph", [nx.star_graph(19), nx.path_graph(20), nx.lollipop_graph(10, 10)])
@pytest.mark.parametrize("tracking", [False, True])
def test_the_defaults_are_stable_on_awkward_graphs(study, graph, tracking):
    changes = {"network.topology": graph, "network.tracking": tracking, "rounds": 3000}
    losses = study.run(changes | {"optimizer.learning_rate": 0.1}).evaluations["train_loss"]
    assert losses[50:].max() < 2 * losses[0]


@pytest.mark.parametrize("limit", [256, 5])
def test_evaluation_averages_the_nodes_own_losses(study, limit):
    run = study.run({"model.l2": 0.1, "network.evaluated_nodes": limit})
    with h5py.File(run.path) as file:
        evaluated = file["network/evaluated"][:]
    assert evaluated.sum() == min(limit, NODES)

    models = models_of(run)
    for prefix, judged in [("", models[evaluated]), ("averaged_", models.mean(axis=0)[None])]:
        loss = np.mean((judged @ study.design.T - study.targets) ** 2)
        penalty = 0.05 * np.mean(np.sum(judged[:, :-1] ** 2, axis=1))
        assert run.evaluations[f"{prefix}test_loss"][-1] == pytest.approx(loss, rel=1e-12)
        assert run.evaluations[f"{prefix}train_loss"][-1] == pytest.approx(
            loss + penalty, rel=1e-12
        )
    assert run.evaluations["consensus_distance"][-1] == pytest.approx(models.var(axis=0).sum())


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"network.weighting": "rows"},
        {"network.access": "scheduled"},
        {"network.access": "ideal"},
        {"compression.kind": "randk", "compression.ratio": 0.5, "rounds": 12_000},
        {"compression.kind": "randpool", "compression.stride": 2, "network.access": "ideal"},
        {"optimizer.momentum": 0.5, "optimizer.local_steps": 2, "optimizer.learning_rate": 0.002},
    ],
    ids=str,
)
def test_tracking_brings_every_node_to_the_optimum(study, changes):
    settings = {
        "network.tracking": True,
        "rounds": 8000,
        "eval_every": 4000,
        "optimizer.learning_rate": 0.004,
    }
    run = study.run(settings | changes)
    assert np.abs(models_of(run) - study.optimum(run.job.network.weighting)).max() < 1e-4


def test_only_balanced_mixing_finds_the_optimum_on_an_irregular_graph(study):
    settings = {
        "rounds": 6000,
        "eval_every": 6000,
        "optimizer.learning_rate": 0.0005,
        "network.access": 0.2,
    }

    def miss(mixing):
        models = models_of(study.run(settings | {"network.mixing": mixing}))
        return np.linalg.norm(models.mean(axis=0) - study.optimum("nodes"))

    assert miss("balanced") < miss("laplacian") / 3


def test_a_compressed_packet_changes_only_the_columns_that_it_carries(study):
    sparse = {"compression.kind": "randk", "compression.ratio": 0.25, "compression.scope": "model"}
    run = study.run(sparse | {"rounds": 2})
    alone = study.run({"network.access": 0, "rounds": 2})
    changed = models_of(run) != models_of(alone)
    np.testing.assert_array_equal(changed.sum(axis=1), run.rounds["heard_from"][1] >= 0)
    np.testing.assert_array_equal(run.rounds["bytes_up"], 8 * run.rounds["transmissions"])


def test_a_resumed_run_is_identical(study, tmp_path):
    whole = study.run(EVERYTHING)
    half = study.run(EVERYTHING | {"rounds": 25})
    resumed = mpigc.run(study.job(EVERYTHING), half.path, ranks=1, resume=True, progress=False)
    np.testing.assert_array_equal(models_of(resumed), models_of(whole))
    np.testing.assert_array_equal(resumed.rounds["heard_from"], whole.rounds["heard_from"])


def test_resuming_on_an_edited_graph_is_refused(study, tmp_path):
    changes = {"network.edges": None, "network.topology": str(path := tmp_path / "mesh.txt")}
    nx.write_edgelist(GRAPH, path)
    half = study.run(changes | {"rounds": 5})
    nx.write_edgelist(nx.cycle_graph(NODES), path)
    for accepted, message in ((False, "mesh.txt has been edited"), (True, "other links")):
        job = study.job(changes | {"accept_edits": accepted})
        with pytest.raises(mpigc.InputError, match=message):
            mpigc.run(job, half.path, ranks=1, resume=True, progress=False)


@pytest.mark.parametrize("changes", [{}, {"compression.kind": "randpool", "compression.stride": 2}])
def test_batchnorm_statistics_are_mixed_too(tmp_path, changes):
    pytest.importorskip("torch")
    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "def net(input_shape, outputs):\n"
        "    return nn.Sequential(nn.BatchNorm1d(2, momentum=0.01), nn.Linear(2, outputs))\n"
    )

    def running_means(access):
        tables = {
            "mode": "gossip",
            "workers": 4,
            "rounds": 150,
            "eval_every": 150,
            "data": {"source": "clusters"},
            "model": {"kind": f"{tmp_path}/net.py:net"},
            "network": {"topology": "complete", "access": access},
        }
        run = mpigc.run(
            load_job(tables, changes), tmp_path / f"{access}.h5", ranks=1, progress=False
        )
        assert (run.nodes["0.running_var"] > 0).all()
        return run.nodes["0.running_mean"]

    assert running_means(0.25).var(axis=0).sum() < running_means(0).var(axis=0).sum() / 20


def run_on_ranks(mpiexec, ranks, study, jobs):
    """Run the jobs in one launch. Return the runs, and the messages sent in each."""
    for name, changes in jobs.items():
        (study.folder / f"{name}.toml").write_text(study.job(changes).to_toml())
    mpiexec(ranks, Path(__file__).with_name("count_messages.py"), *jobs, timeout=170)
    messages = json.loads((study.folder / "messages.json").read_text())
    return {name: mpigc.Run(study.folder / f"{name}.h5") for name in jobs}, messages


@pytest.mark.mpi
@pytest.mark.parametrize("ranks", [3, NODES])
def test_real_ranks_send_only_what_the_channel_delivers(mpiexec, study, ranks):
    jobs = {"paper": PAPER, "ideal": {"network.access": "ideal"}, "resumed": EVERYTHING}
    on_one_rank = {name: study.run(changes) for name, changes in jobs.items()}
    begun = study.job(EVERYTHING | {"rounds": 25})
    mpigc.run(begun, study.folder / "resumed.h5", ranks=1, progress=False)
    runs, messages = run_on_ranks(mpiexec, ranks, study, jobs)

    paper = runs["paper"]
    np.testing.assert_allclose(models_of(paper), study.transcribe(paper, 0.07), rtol=0, atol=1e-10)
    rank_of = np.arange(NODES) * ranks // NODES
    packets = np.zeros((60, ranks, ranks), int)
    for slot, sent in enumerate(paper.rounds["broadcast"]):
        for rank, j in {(rank_of[i], j) for i, j in np.argwhere(transmission_status(sent))}:
            packets[slot, rank_of[j], rank] += rank != rank_of[j]
    expected = [[*route, 32 * packets[tuple(route)]] for route in np.argwhere(packets).tolist()]
    assert sorted(messages["paper"]) == expected
    assert paper.rounds["collisions"].sum() > 100
    np.testing.assert_array_equal(paper.rounds["bytes_mpi"], 32 * packets.sum(axis=(1, 2)))

    for name, run in runs.items():
        alone = on_one_rank[name]
        np.testing.assert_array_equal(models_of(run), models_of(alone))
        for column in ("test_loss", "averaged_train_loss", "consensus_distance"):
            assert run.evaluations[column][-1] == pytest.approx(alone.evaluations[column][-1])

    longer = EVERYTHING | {"rounds": 70}
    back = mpigc.run(study.job(longer), runs["resumed"].path, ranks=1, resume=True, progress=False)
    np.testing.assert_array_equal(models_of(back), models_of(study.run(longer)))


@pytest.mark.parametrize(("access", "events"), [(0, 1), (1, 1), (0.2, 0), ("ideal", 0)])
def test_a_channel_that_delivers_nothing_is_noted_once(tmp_path, access, events):
    run = Study(tmp_path).run({"network.access": access, "rounds": 3})
    assert [event.kind for event in run.events] == ["no-replies"] * events
