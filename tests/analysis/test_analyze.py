import json
import shutil
from pathlib import Path

import h5py
import pytest

import mpigc
from mpigc.analysis import analyze
from mpigc.errors import InputError
from mpigc.job import load_job

EXAMPLES = Path(__file__).parents[2] / "examples"
JOB = {
    "workers": 6,
    "rounds": 300,
    "clock": "virtual",
    "data.source": "gaussian-regression",
    "model.kind": "least-squares",
}
LATE = {"stragglers": {"kind": "bernoulli", "probability": 0.2, "delay": 0.2}}


@pytest.fixture
def train(tmp_path):
    def run(changes, name="run.h5"):
        return mpigc.run(JOB | changes, tmp_path / name, ranks=1, progress=False)

    return run


def test_the_command_prints_json_and_draws(cli, tmp_path):
    (tmp_path / "job.toml").write_text(load_job(JOB).to_toml())
    options = ["--set", "code.kind=fractional", "-p", "0.5,0.2", "--stragglers", "0,2,4"]
    figures = json.loads(cli("analyze", "job.toml", "--json", "-o", "a.png", *options).stdout)
    assert figures["code"]["replication"] == 3 and figures["code"]["largest_load"] == 1
    assert [row["error"] for row in figures["random"]] == pytest.approx([0.008, 0.125])
    assert [row["error"] for row in figures["adversarial"]] == pytest.approx([0, 0.5])
    assert figures["comparison"]["normalized_errors"]["none"] == pytest.approx([0.25, 1])
    assert sorted(figures["decode"]["alpha"]) == [0, 1]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_tables_show_the_figures(capsys):
    analyze(JOB, {"code.kind": "graph", "code.decoder": "fixed"}, probabilities=[0.25]).print()
    printed = capsys.readouterr().out
    assert "0.111" in printed and "optimal decoder" in printed and "up per round" in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [({"probabilities": [20]}, "below 1"), ({"stragglers": [6]}, "from 0 to 5")],
)
def test_wrong_questions_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        analyze(JOB, **options)


@pytest.mark.parametrize("mode", ["server", "collective", "gossip"])
@pytest.mark.parametrize("compression", [{}, {"kind": "randk", "ratio": 0.25}])
def test_planned_bytes_are_those_of_the_run(train, mode, compression):
    changes = {"mode": mode, "compression": compression}
    planned = analyze(JOB | changes).figures["bytes"]
    recorded = analyze(train(changes)).figures["bytes"]
    margin = 0.1 if mode == "gossip" else 0
    assert planned["up_per_round"] == pytest.approx(recorded["up_per_round"], rel=margin)
    assert recorded["down_per_round"] <= planned["down_per_round"]
    if not compression:
        assert recorded["down_per_round"] == planned["down_per_round"]


@pytest.mark.parametrize(
    "changes",
    [LATE, LATE | {"server.timeout": 0.05}, {"stragglers.kind": "pareto", "code.kind": "graph"}],
)
def test_following_the_recommendation_gives_what_it_predicts(train, changes):
    first = train(changes)
    advice = analyze(first, tolerance=0.02).figures["recommendation"]
    followed = {
        "code.kind": advice["kind"],
        "code.replication": advice["replication"],
        "server.timeout": advice["deadline"],
    }
    second = train(changes | followed | {"seed": 1, "rounds": 1000}, "second.h5")
    assert advice["replication"] > 1 and second.rounds["decoding_error"].mean() < 0.03
    assert second.rounds["seconds"].mean() == pytest.approx(advice["round_seconds"], rel=0.25)
    assert second.rounds["seconds"].mean() < first.rounds["seconds"].mean()


def test_without_stragglers_no_code_is_recommended(train):
    advice = analyze(train({"code.kind": "graph"})).figures["recommendation"]
    assert (advice["kind"], advice["error"]) == ("none", 0)


def test_a_run_without_replies_has_no_recommendation(train):
    assert analyze(train({"server.timeout": 1e-9})).figures["recommendation"] is None


def test_replies_that_missed_the_close_count_as_lost(train):
    run = train(LATE | {"code.kind": "graph", "server.timeout": 0.05})
    uncoded = analyze(run).figures["recommendation"]["options"][0]
    assert uncoded["error"] == pytest.approx(1 - run.rounds["responded"][1:].mean())
    assert not uncoded["within_tolerance"]


def test_a_run_is_analysed_without_the_code_that_it_names(train, cli, tmp_path):
    files = [
        shutil.copy(EXAMPLES / name, tmp_path) for name in ("ring_code.py", "ridge_decoder.py")
    ]
    code = {"kind": f"{files[0]}:windows", "decoder": f"{files[1]}:ridge"}
    run = train(LATE | {"code": code | {"decoder_options": {"penalty": 0.1}}})
    for file in files:
        Path(file).write_text("raise SystemExit(9)")
    printed = cli("analyze", run.path, "-o", "a.pdf").stdout
    assert "Recommended: --set code.kind=" in printed
    assert "is a run" in cli("analyze", run.path, "--set", "seed=1", status=2).stderr


def test_a_damaged_assignment_is_refused(train):
    run = train({})
    with h5py.File(run.path, "r+") as file:
        file["code/assignment/indices"][0] = 99
    with pytest.raises(InputError, match="damaged"):
        analyze(run.path)


def test_a_run_is_analysed_under_any_name_and_while_it_is_open(train):
    run = train({"mode": "gossip", "rounds": 2}, "gossip.out")
    with h5py.File(run.path):
        assert analyze(run.path).figures["network"]["nodes"] == 6
