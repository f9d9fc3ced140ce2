"""Outputs, checkpoints and replay."""

import os
import shutil
import signal

import h5py
import numpy as np
import pytest

import mpigc
from mpigc.data import fingerprint
from mpigc.record.checkpoint import checkpoint_path
from mpigc.record.summary import print_summary
from mpigc.training.crew import Crew
from mpigc.training.journal import Journal

BATCHES = {"optimizer.batch_size": 4, "optimizer.learning_rate": 0.01, "rounds": 30}
LATE = {"stragglers.kind": "exponential", "code.kind": "graph", "server.timeout": "auto"}
JOBS = {
    "memory": LATE | {"compression.kind": "maxpool", "optimizer.momentum": 0.5},
    "ef21": LATE
    | {"compression": {"kind": "topk", "ratio": 0.2, "feedback": "ef21", "downlink": "compressed"}},
    "adamw": LATE | {"compression": {"kind": "randk", "ratio": 0.3}, "optimizer.kind": "adamw"},
    "collective": {"mode": "collective", "compression.kind": "maxpool", "optimizer.momentum": 0.5},
    "collective-ef21": {"mode": "collective", "compression": {"kind": "topk", "feedback": "ef21"}},
    "gossip": {"mode": "gossip", "compression.kind": "randpool", "optimizer.momentum": 0.5},
}


def assert_same_record(run, other, ignored=()):
    for table in ("rounds", "evaluations"):
        ours, theirs = getattr(run, table), getattr(other, table)
        for name in (ours.keys() | theirs.keys()) - set(ignored):
            np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name)


@pytest.fixture
def signal_after(monkeypatch):
    def arm(rounds):
        add_round = Journal.add_round

        def add_and_signal(self, rounds_done, *rest):
            add_round(self, rounds_done, *rest)
            if rounds_done == rounds:
                os.kill(os.getpid(), signal.SIGTERM)

        monkeypatch.setattr(Journal, "add_round", add_and_signal)

    return arm


@pytest.mark.parametrize("name", JOBS)
def test_an_interrupted_run_resumes_bit_for_bit(train, assert_same_model, signal_after, name):
    whole = train(BATCHES, JOBS[name])
    signal_after(13)
    stopped = train(BATCHES, JOBS[name], output="parts.h5")
    assert (stopped.status, stopped.rounds.rows) == ("interrupted", 13)
    resumed = train(BATCHES, JOBS[name], output="parts.h5", resume=True)
    assert resumed.status == "finished"
    assert_same_model(resumed, whole)
    assert_same_record(resumed, whole)


@pytest.mark.mpi
@pytest.mark.parametrize("name", ["memory", "ef21", "collective", "gossip"])
def test_a_checkpoint_moves_between_rank_counts(train, assert_same_model, name):
    train(BATCHES, JOBS[name], {"rounds": 10}, output="parts.h5", ranks=3)
    train(BATCHES, JOBS[name], {"rounds": 20}, output="parts.h5", resume=True)
    resumed = train(BATCHES, JOBS[name], output="parts.h5", resume=True, ranks=2)
    assert_same_model(resumed, train(BATCHES, JOBS[name]))
    assert resumed.rounds["round"].tolist() == list(range(1, 31))


def test_a_crash_goes_back_to_the_last_checkpoint(train, assert_same_model, monkeypatch):
    changes = BATCHES | JOBS["memory"] | {"checkpoint_every": 7}
    whole, add_round = train(changes), Journal.add_round
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Journal, "add_round", lambda *given: add_round(*given) or 1 / (given[1] - 19))
        train(changes, output="parts.h5")
    resumed = train(changes, output="parts.h5", resume=True)
    assert [event[:2] for event in resumed.events] == [(14, "resumed")]
    assert_same_model(resumed, whole)
    assert_same_record(resumed, whole)


def test_an_output_is_never_replaced_unasked(train):
    path = train(output="run.h5", resume=True).path
    before = path.read_bytes()
    with pytest.raises(mpigc.InputError, match=r"exists already.*--resume.*--overwrite"):
        train(output="run.h5")
    train(output="run.h5", resume=True)
    assert path.read_bytes() == before
    assert train({"rounds": 3}, output="run.h5", overwrite=True).rounds.rows == 3


@pytest.mark.parametrize("option", ["overwrite", "resume"])
def test_a_file_that_is_no_run_is_never_replaced(train, tmp_path, option):
    before = (tmp_path / "rows.npz").read_bytes()
    with pytest.raises(mpigc.InputError, match="is not a run file"):
        train(output="rows.npz", **{option: True})
    assert (tmp_path / "rows.npz").read_bytes() == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"optimizer.learning_rate": 0.02}, "optimizer.learning_rate was 0.05 and is now 0.02"),
        ({"workers": 6}, "workers was 12 and is now 6"),
        ({"rounds": 5}, "has done 20 rounds"),
    ],
)
def test_an_incompatible_job_is_not_resumed(train, change, message):
    path = train(output="run.h5").path
    before = path.read_bytes()
    with pytest.raises(mpigc.InputError, match=message):
        train(change, output="run.h5", resume=True)
    assert path.read_bytes() == before


def test_data_may_move_but_not_change(train, regression, tmp_path):
    path, (x, y) = train(output="run.h5").path, regression
    (tmp_path / "rows.npz").rename(tmp_path / "moved.npz")
    np.savez(tmp_path / "rows.npz", x=x, y=y + 1)
    with pytest.raises(mpigc.InputError, match="is not what it was trained on"):
        train({"rounds": 25}, output="run.h5", resume=True)
    with pytest.raises(mpigc.InputError, match="is not what it was trained on"):
        mpigc.replay(path, tmp_path / "again.h5")
    moved = {"rounds": 25, "data.source": str(tmp_path / "moved.npz")}
    assert train(moved, output="run.h5", resume=True).rounds.rows == 25


def test_an_edit_to_any_row_of_a_large_array_is_noticed(train, tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "WHOLLY_HASHED_VALUES", 100)
    with h5py.File(tmp_path / "large.h5", "w") as file:
        file["x"], file["y"] = np.arange(600.0).reshape(200, 3) / 1024, np.arange(200.0)
    large = {"data.source": str(tmp_path / "large.h5")}
    path = train(large, output="run.h5").path
    for name in (path, checkpoint_path(path)):  # as mpigc 0.1.0 wrote them
        with h5py.File(name, "r+") as file:
            file.attrs["data_fingerprint"] = "bb2c5ecf221265d4afcb1ac8d65c952d"
    assert train(large, {"rounds": 22}, output="run.h5", resume=True).rounds.rows == 22
    with h5py.File(tmp_path / "large.h5", "r+") as file:
        file["x"][1, 0] = 0  # between the rows that are sampled
    with pytest.raises(mpigc.InputError, match="is not what it was trained on"):
        train(large, {"rounds": 25}, output="run.h5", resume=True)


def test_a_result_without_its_own_checkpoint_is_kept(train, signal_after):
    signal_after(6)
    never = {"checkpoint_every": 0}
    train(never, output="run.h5")
    checkpoint = checkpoint_path(train(never, output="run.h5", resume=True).path)
    for message in ("round 20 is missing", "another run's"):
        with pytest.raises(mpigc.InputError, match=message):
            train({"rounds": 25}, output="run.h5", resume=True)
        checkpoint_path(train({"seed": 1, "rounds": 3}).path).replace(checkpoint)


def test_a_run_cut_short_on_resuming_ends_with_an_evaluation(train, signal_after):
    signal_after(15)
    train(output="run.h5")
    run = train({"rounds": 15}, output="run.h5", resume=True)
    assert run.evaluations["round"].tolist() == [0, 10, 15]


def test_an_edited_code_is_neither_resumed_nor_replayed(train, tmp_path):
    np.save(tmp_path / "code.npy", np.eye(12))
    code = {"code": {"kind": "matrix", "path": str(tmp_path / "code.npy")}}
    run = train(code, output="run.h5")
    np.save(tmp_path / "code.npy", np.eye(12)[::-1])
    with pytest.raises(mpigc.InputError, match="another matrix"):
        train(code, {"rounds": 25}, output="run.h5", resume=True)
    with pytest.raises(mpigc.InputError, match="another matrix"):
        mpigc.replay(run, tmp_path / "again.h5")


@pytest.fixture
def own_decoder(tmp_path):
    """Write a user's file in a folder, and return the setting that names it."""

    def write(folder, weight):
        (tmp_path / folder).mkdir(exist_ok=True)
        path = tmp_path / folder / "own.py"
        path.write_text(f"build = lambda matrix: lambda alive: alive * {weight}")
        return {"code.decoder": f"{path}:build"}

    return write


def test_a_users_file_may_move(train, own_decoder, assert_same_model, tmp_path):
    run = train(own_decoder("here", 0.5), output="run.h5")
    shutil.rmtree(tmp_path / "here")
    with pytest.raises(mpigc.InputError, match=r"--set code\.decoder=PATH:build"):
        mpigc.replay(run, tmp_path / "again.h5")
    moved = own_decoder("there", 0.5) | {"rounds": 25}
    assert_same_model(train(moved, output="run.h5", resume=True), train(moved))


def test_an_edited_file_is_used_only_on_request(train, own_decoder, tmp_path):
    run = train(own_decoder("here", 0.5), {"accept_edits": True}, output="run.h5")
    before, edited = run.path.read_bytes(), own_decoder("here", 0.7) | {"rounds": 25}
    with pytest.raises(mpigc.InputError, match=r"own\.py has been edited.*accept_edits"):
        train(edited, output="run.h5", resume=True)
    with pytest.raises(mpigc.InputError, match=r"own\.py has been edited"):
        mpigc.replay(run, tmp_path / "again.h5")
    with pytest.raises(mpigc.InputError, match=r"own\.py has been edited"):
        train(edited, {"rounds": 20}, output="run.h5", resume=True)
    assert run.path.read_bytes() == before
    train(edited, {"accept_edits": True}, output="run.h5", resume=True)
    run = train(edited, {"rounds": 30}, output="run.h5", resume=True)
    assert [event[:2] for event in run.events] == [(20, "resumed"), (21, "edited"), (25, "resumed")]
    with pytest.raises(mpigc.InputError, match="edited before round 21"):
        mpigc.replay(run, tmp_path / "again.h5")


def test_an_edit_goes_with_the_rounds_that_a_crash_loses(
    train, own_decoder, assert_same_model, monkeypatch, tmp_path
):
    train(own_decoder("here", 0.5), output="run.h5")
    edited, add_round = own_decoder("here", 0.7) | {"rounds": 25}, Journal.add_round
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Journal, "add_round", lambda *given: add_round(*given) or 1 / (given[1] - 23))
        train(edited, {"accept_edits": True}, output="run.h5", resume=True)
    with pytest.raises(mpigc.InputError, match="has been edited"):
        train(edited, output="run.h5", resume=True)
    run = train(own_decoder("here", 0.5), {"rounds": 25}, output="run.h5", resume=True)
    assert_same_model(mpigc.replay(run, tmp_path / "again.h5"), run)


def test_a_replay_may_do_without_a_lost_trace(train, assert_same_model, tmp_path):
    np.savetxt(trace := tmp_path / "delays.csv", np.full((3, 12), 0.5), delimiter=",")
    run = train({"stragglers": {"kind": "trace", "path": str(trace)}})
    trace.unlink()
    again = mpigc.replay(run, tmp_path / "again.h5", overrides={"stragglers.kind": "none"})
    assert_same_model(again, run)


def test_a_replay_takes_no_hdf5_name_for_a_file(train, regression, assert_same_model, tmp_path):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["set/x"], file["set/y"] = regression
    run = train(
        {"data": {"source": f"{tmp_path}/rows.h5", "features": "/set/x", "target": "/set/y"}}
    )
    assert_same_model(mpigc.replay(run, tmp_path / "again.h5"), run)


def test_a_round_that_is_given_up_leaves_no_trace(train, assert_same_model, monkeypatch):
    compression = {"kind": "topk", "ratio": 0.2, "downlink": "compressed"}
    changes = {"clock": "real", "compression": compression, "optimizer.learning_rate": 0.01}
    whole, summon = train(changes), Crew.summon

    def summon_and_signal(crew):
        summon(crew)
        if crew.round == 7:
            os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(Crew, "summon", summon_and_signal)
        assert train(changes, output="parts.h5").rounds.rows == 7
    assert_same_model(train(changes, output="parts.h5", resume=True), whole)


def test_a_stretched_schedule_is_not_replayed(train, tmp_path):
    cosine = {"optimizer.schedule": "cosine"}
    train(cosine, output="run.h5")
    run = train(cosine, {"rounds": 30}, output="run.h5", resume=True)
    with pytest.raises(mpigc.InputError, match="learning rates"):
        mpigc.replay(run, tmp_path / "again.h5")


def test_a_replay_ends_where_the_run_did(train, assert_same_model, signal_after, tmp_path):
    signal_after(13)
    real = {"clock": "real", "stragglers.delay": 0.002, "optimizer.schedule": "cosine"}
    fixed = {"code.decoder": "fixed", "server.quorum": 8}
    stopped = train(BATCHES, JOBS["memory"], real, fixed)
    replayed = mpigc.replay(stopped, tmp_path / "again.h5", progress=False)
    assert_same_model(replayed, stopped)
    assert replayed.job.clock == "virtual"


def test_a_replay_takes_a_moved_decoder_but_no_other(train, assert_same_model, tmp_path):
    (tmp_path / "old.py").write_text("plain = other = lambda matrix: lambda alive: alive / 2")
    run = train({"code.decoder": f"{tmp_path}/old.py:plain"})
    moved = (tmp_path / "old.py").rename(tmp_path / "new.py")

    def replay(overrides):
        return mpigc.replay(run, tmp_path / "again.h5", overrides=overrides, progress=False)

    for overrides in ({"code.decoder": f"{moved}:other"}, {"Code": {"decoder": "fixed"}}):
        with pytest.raises(mpigc.InputError, match=r"takes code\.decoder from the record"):
            replay(overrides)
    assert_same_model(replay({"code.decoder": f"{moved}:plain"}), run)


@pytest.mark.parametrize(
    ("mode", "clock", "simulated"),
    [("server", "real", False), ("server", "virtual", True), ("collective", "real", True)],
)
def test_a_replay_calls_only_simulated_times_simulated(
    train, tmp_path, capsys, mode, clock, simulated
):
    replayed = mpigc.replay(train({"mode": mode, "clock": clock}), tmp_path / "again.h5")
    assert replayed.simulated is simulated
    assert ("simulated" in capsys.readouterr().out) is simulated
    for show in (lambda: print_summary(replayed), mpigc.Report(replayed).print):
        show()
        assert ("simulated time" in capsys.readouterr().out) is simulated
