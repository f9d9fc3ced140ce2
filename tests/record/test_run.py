import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import mpigc
from mpigc.errors import InputError
from mpigc.record import Run, RunWriter, read_checkpoint
from mpigc.record.report import Report
from mpigc.record.summary import print_summary

FORMAT_1 = Path(__file__).with_name("format-1")


def test_to_xarray_labels_rounds_workers_and_evaluations(record):
    dataset = Run(record("a")).to_xarray()
    assert dict(dataset.sizes) == {"round": 10, "worker": 4, "eval_round": 5}
    assert dataset.responded.sum("round").values.tolist() == [8, 7, 7, 8]
    assert dataset.train_loss.sel(eval_round=4) == 0.2
    assert dataset.seconds.units == "s" and dataset.attrs["status"] == "finished"


def test_an_unknown_column_gets_the_nearest(record):
    run = Run(record("a"))
    assert run.rounds.get("latency") is None
    with pytest.raises(KeyError, match="Did you mean 'seconds'"):
        run.rounds["second"]


def test_tensor_names_may_hold_dots_and_slashes(tmp_path, job):
    model = {"z.0.weight": np.ones((2, 3), "f4"), "a/b.c": np.zeros(2), "count": np.array(3)}
    writer = RunWriter.create(tmp_path / "a.h5", job, {}, {})
    writer.close("finished", {f"model/{name}": array for name, array in model.items()})
    stored = Run(tmp_path / "a.h5").model
    assert list(stored) == list(model)
    for name, array in model.items():
        np.testing.assert_array_equal(stored[name], array, strict=True)


def test_files_that_are_not_runs_are_named_for_what_they_are(record, tmp_path):
    whole = record("newer").read_bytes()
    with h5py.File(tmp_path / "newer.h5", "r+") as file:
        file.attrs["format_version"] = 2
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"] = [1]
    (tmp_path / "cut.h5").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "empty.h5").touch()
    (tmp_path / "job.toml").write_text("workers = 4")
    messages = {
        "newer.h5": "has format 2.*Upgrade mpigc",
        "data.h5": "is an HDF5 file, but not a run file",
        "cut.h5": "is damaged",
        "empty.h5": "is not a run file",
        "job.toml": "is not a run file",
        "missing.h5": "No such file",
        FORMAT_1 / "run.h5.checkpoint": "is a checkpoint, not a run file",
    }
    for name, message in messages.items():
        with pytest.raises(InputError, match=f"{Path(name).name}.*{message}"):
            Run(tmp_path / name)


def test_the_summary_adds_up_the_run(record, capsys):
    print_summary(Run(record("a", {"clock": "virtual"})))
    text = " ".join(capsys.readouterr().out.split())
    assert text.startswith("Finished: 10 rounds in 5 s of simulated time training loss 0.09091")
    for part in ("100.00%", "1 kB up, 100 B down", "75% compute, 25% wait", "exact 5, timeout 5"):
        assert part in text
    print_summary(Run(record("b", rounds=0, status="failed")))
    assert capsys.readouterr().out.startswith("Failed: 0 rounds")


@pytest.mark.parametrize(("kind", "names"), [("logistic", "no yes"), ("softmax", "low mid top")])
def test_predict_takes_raw_rows_and_gives_class_names(tmp_path, kind, names):
    classes = np.arange(60) % len(names.split())
    table = pd.DataFrame({"size": 1000 + 50 * classes + np.arange(60) % 7, "noise": np.arange(60)})
    table.assign(label=np.array(names.split())[classes]).to_csv(tmp_path / "a.csv", index=False)
    data = {"source": str(tmp_path / "a.csv"), "target": "label", "standardize": True}
    job = {"workers": 2, "data": data, "model.kind": kind, "optimizer.learning_rate": 1.0}
    run = mpigc.run(job, tmp_path / "a.h5", ranks=1, progress=False)
    (tmp_path / "a.csv").unlink()
    assert run.classes == names.split()
    for rows in (table[["noise", "size"]], table.to_numpy()):
        assert run.predict(rows).tolist() == np.array(names.split())[classes].tolist()


def test_a_format_1_run_and_its_checkpoint_still_open_and_resume(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    old = Run(tmp_path / "run.h5")
    assert (old.status, old.job.code.kind, old.rounds["responded"].shape) == (
        "finished",
        "graph",
        (8, 6),
    )
    residual = old.assignment @ old.rounds["decoding_weights"].T - 1
    np.testing.assert_allclose((residual**2).mean(axis=0), old.rounds["decoding_error"], atol=1e-12)
    rows = np.array([[0.5, -1.0]])
    np.testing.assert_allclose(
        old.predict(rows), (rows @ old.model["weight"].T + old.model["bias"])[0]
    )
    assert read_checkpoint(tmp_path / "run.h5.checkpoint").round == 8
    assert "graph" in Report(old, panels=["rounds"]).html()

    job = old.job.replace({"rounds": 10, "data.source": str(tmp_path / "rows.csv")})
    longer = mpigc.run(job, old.path, ranks=1, resume=True, progress=False)
    assert longer.rounds["round"].tolist() == list(range(1, 11))
    assert [event[:2] for event in longer.events] == [(8, "resumed")]


def test_a_pytorch_run_gives_a_state_dict_and_says_how_to_predict(tmp_path, job):
    torch = pytest.importorskip("torch")
    trained, fresh = torch.nn.BatchNorm1d(3), torch.nn.BatchNorm1d(3)
    trained(torch.arange(6.0).reshape(2, 3))
    writer = RunWriter.create(tmp_path / "a.h5", job.replace({"model.kind": "cnn"}), {}, {})
    with pytest.raises(InputError, match="holds no model: its status is 'running'"):
        Run(tmp_path / "a.h5").state_dict()
    writer.close("finished", {f"model/{k}": v.numpy() for k, v in trained.state_dict().items()})
    fresh.load_state_dict(Run(tmp_path / "a.h5").state_dict())
    torch.testing.assert_close(fresh.state_dict(), trained.state_dict(), rtol=0, atol=0)
    with pytest.raises(InputError, match="load_state_dict"):
        Run(tmp_path / "a.h5").predict(np.zeros((1, 3)))
