import csv
import re
import subprocess
import sys
from functools import partial
from html.parser import HTMLParser
from itertools import product

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpigc.errors import InputError
from mpigc.record import Run
from mpigc.record.report import Report, charts
from mpigc.record.report.labels import make_labels
from mpigc.record.summary import print_summary

GOSSIP = {"mode": "gossip", "clock": "virtual"}
HOSTILE = ["=1+2", "<script>alert('\"')</script>", r"$\frac{$ 5$", "[/bold] :smile:", "_x\x1b[2J"]


def table_of(runs, tmp_path, **options):
    Report(runs, **options).save(tmp_path / "table.csv")
    with (tmp_path / "table.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def legend_of(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_table_has_final_values_costs_to_the_target_and_phases(record, tmp_path):
    (row,) = table_of(record("only"), tmp_path, target="test_accuracy=55%")
    expected = {
        "train_loss": 1 / 11,
        "test_accuracy": 1.0,
        "seconds": 5,
        "bytes_up": 1000,
        "rounds_to_target": 6,
        "seconds_to_target": 3,
        "bytes_up_to_target": 600,
        "bytes_to_target": 660,
        "compute_share": 0.75,
        "wait_share": 0.25,
        "decoding_error": 0.125,
    }
    assert {key: float(row[key]) for key in expected} == expected
    assert (row["run"], row["status"], row["simulated_time"]) == ("only", "finished", "false")
    assert table_of(tmp_path, tmp_path, target="train_loss=0.2")[0]["rounds_to_target"] == "4"


def test_seeds_fold_into_a_mean_and_a_band(record, tmp_path):
    paths = [record(f"s{seed}", {"seed": seed}, scale=seed) for seed in (1, 2, 6)]
    (row,) = table_of(paths, tmp_path, target="test_accuracy=0.5")
    assert float(row["train_loss"]) == pytest.approx(3 / 11)
    assert float(row["train_loss_std"]) == pytest.approx(7**0.5 / 11)
    # A mean over only the seeds that got there would flatter the job.
    assert (row["seeds_reaching_target"], row["seconds_to_target"]) == ("2", "")

    (axes,) = Report(paths, panels=["train_loss:bytes"]).figure().axes
    done = np.arange(2, 11, 2)
    np.testing.assert_allclose(axes.lines[0].get_xydata(), np.c_[110 * done, 3 / (1 + done)])
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (1 / 11, 2)
    assert [row["run"] for row in table_of(paths, tmp_path, each_seed=True)] == [
        "seed 1",
        "seed 2",
        "seed 6",
    ]


@pytest.mark.filterwarnings("error")
def test_unfinished_runs_and_repeats_stand_alone(record, tmp_path, capsys):
    record("a", {"seed": 1})
    record("b", {"seed": 2})
    record("c", {"seed": 3}, rounds=4, scale=np.inf, status="failed", error="It diverged.")
    record("d", {"seed": 4}, rounds=0, status="running")
    rows = [(row["run"], row["status"], row["rounds"]) for row in table_of(tmp_path, tmp_path)]
    assert rows == [
        ("seeds 1 2", "finished", "10"),
        ("seed 3", "failed", "4"),
        ("seed 4", "running", "0"),
    ]
    report = Report(tmp_path)
    report.print()
    assert "c.h5 failed: It diverged." in capsys.readouterr().out
    assert legend_of(report.figure()) == ["seeds 1 2", "seed 3 (failed)", "seed 4 (running)"]
    assert "It diverged." in Page(report.html()).text
    repeats = [tmp_path / "a.h5", record("again/a", {"seed": 1})]
    assert [row["run"] for row in table_of(repeats, tmp_path)] == ["a", "again/a"]


@pytest.mark.parametrize("suffix", ["html", "png", "csv"])
@pytest.mark.parametrize("rounds", [0, 1])
def test_a_run_with_no_evaluation_is_reported(record, tmp_path, suffix, rounds):
    path = record("a", rounds=rounds, status="running")
    Report(path, target="test_accuracy=0.9").save(tmp_path / f"report.{suffix}")
    assert (tmp_path / f"report.{suffix}").stat().st_size > 0


def test_labels_name_the_settings_that_differ():
    plain, pooled = {"compression.kind": "none"}, {"compression.kind": "maxpool"}
    assert make_labels([plain | {"x": 1}, pooled | {"x": 1, "compression.stride": 5}]) == [
        "compression.kind=none",
        "compression.kind=maxpool",
    ]
    strides = [plain, pooled | {"compression.stride": 5}, pooled | {"compression.stride": 10}]
    assert make_labels(strides, brief=True)[1:] == [
        "compression=maxpool, stride=5",
        "compression=maxpool, stride=10",
    ]
    assert make_labels([{}, {"server.timeout": 0.5}]) == ["no server.timeout", "server.timeout=0.5"]
    cases = [
        plain | {"label": "dense"},
        pooled | {"label": "small", "x": 1},
        pooled | {"label": "small", "x": 2},
    ]
    assert make_labels(cases) == ["dense", "small, x=1", "small, x=2"]


@given(
    st.lists(
        st.dictionaries(
            st.sampled_from(["mode", "a.kind", "a.b", "c.b", "d", "e"]), st.integers(0, 2)
        ),
        max_size=9,
    )
)
def test_different_settings_never_share_a_label(everyone):
    distinct = {tuple(sorted(settings.items())) for settings in everyone}
    assert len(set(make_labels(everyone, brief=True))) == len(distinct)


def test_simulated_time_is_labelled(record, capsys):
    real, virtual = record("real"), record("virtual", {"clock": "virtual"})
    Report(virtual).print()
    assert "simulated time" in capsys.readouterr().out
    assert Report(virtual, panels=["seconds"]).figure().axes[0].get_xlabel() == "simulated time (s)"
    mixed = Report([real, virtual], panels=["seconds"]).figure()
    assert ["(simulated)" in label for label in legend_of(mixed)] == [False, True]


def test_final_values_are_drawn_against_a_swept_number(record, tmp_path):
    for access, scale in ((0.5, 2), (0.25, 1), (1.0, 4), ("ideal", 0.5)):
        record(f"{scale}", GOSSIP | {"network.access": access}, scale=scale)
    setting, channel = Report(tmp_path, panels=["train_loss:setting", "channel"]).figure().axes
    np.testing.assert_allclose(
        setting.lines[0].get_xydata(), [[0.25, 1 / 11], [0.5, 2 / 11], [1, 4 / 11]]
    )
    assert setting.lines[1].get_ydata() == [0.5 / 11] * 2
    assert (setting.get_xlabel(), channel.lines[0].get_ydata().tolist()) == (
        "network.access",
        [1, 1, 1],
    )
    assert [row["network.access"] for row in table_of(tmp_path, tmp_path)] == [
        "0.25",
        "0.5",
        "1",
        "ideal",
    ]


def test_a_gossip_report_shows_consensus_the_averaged_model_and_the_channel(record, tmp_path):
    (row,) = table_of(record("a", GOSSIP), tmp_path)
    shown = ("consensus_distance", "averaged_test_accuracy", "collisions_per_slot")
    assert [row[key] for key in shown] == ["0.1", "0.75", "0.5"]
    titles = {axes.get_ylabel() for axes in Report(tmp_path).figure().axes}
    assert {"consensus distance", "averaged model's test accuracy"} <= titles


def test_the_straggler_map_averages_cells_of_a_large_run(record, monkeypatch):
    run = Run(record("a", {"workers": 5}, rounds=11))
    unused = ~run.rounds["responded"]
    (axes,) = Report(run, panels=["stragglers:1"]).figure().axes
    assert np.array_equal(axes.images[0].get_array(), unused.T)
    monkeypatch.setattr(charts, "_MAP_CELLS", (4, 3))
    monkeypatch.setattr(charts, "_CELLS_PER_READ", 30)
    cells = [[unused[r : r + 3, w : w + 2].mean() for w in (0, 2, 4)] for r in (0, 3, 6, 9)]
    np.testing.assert_allclose(charts.unused_shares(run), cells)


def test_users_text_stays_text(record, tmp_path, capsys):
    for number, text in enumerate(HOSTILE):
        settings = {"name": text, "label": text, "data.source": "a.csv", "data.target": text}
        record(f"{number}<b>'", settings, status="failed", error=text)
    shown = [text.replace("\x1b", "\\x1b") for text in HOSTILE]
    report = Report(tmp_path)
    page = Page(report.html())
    assert not page.tags & {"script", "b"} and all(text in page.text for text in shown)
    assert page.links and all(link.startswith("data:image/png;base64,") for link in page.links)
    rows = table_of(tmp_path, tmp_path)
    assert (
        [row["run"] for row in rows]
        == [row["data.target"] for row in rows]
        == ["'=1+2", *shown[1:]]
    )
    report.print()
    printed = capsys.readouterr().out
    assert all(text in printed for text in shown) and "\x1b" not in printed
    assert len(legend_of(Report(tmp_path, panels=["rounds"]).figure())) == len(HOSTILE)


def test_folders_and_globs_pass_over_what_is_no_run(record, tmp_path, capsys):
    path = record("a")
    (tmp_path / "a.h5.checkpoint").touch()
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"] = [1]
    assert len(table_of([path, path, tmp_path / "a.h5.checkpoint", tmp_path], tmp_path)) == 1
    Report(tmp_path).print()
    assert "data.h5 is an HDF5 file, but not a run file" in capsys.readouterr().out
    with pytest.raises(InputError, match="Found no run file"):
        Report(tmp_path / "a.h5.checkpoint")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "test_accuracy"}, "METRIC=NUMBER"),
        ({"target": "test_accuracy=95"}, "from 0 to 1"),
        ({"target": "test_acuracy=0.9"}, "Did you mean 'test_accuracy'"),
        ({"metric": "trainloss"}, "Did you mean 'train_loss'"),
        ({"panels": ["straglers"]}, "Did you mean 'stragglers'"),
        ({"panels": ["stragglers:2"]}, "row 2 has no straggler map"),
        ({"panels": ["setting"]}, "needs a swept number"),
        ({"panels": ["channel"]}, "needs a gossip run"),
        ({"against": "speed"}, "not a numeric setting"),
        ({"labels": ["a", "b"]}, "2 times for 1 rows"),
    ],
)
def test_bad_options_are_explained(record, options, message):
    with pytest.raises(InputError, match=message):
        Report(record("a"), **options).figure()


def test_the_command_needs_no_mpi_torch_data_or_user_code(record, tmp_path):
    (tmp_path / "mine.py").write_text("raise SystemExit('the model file was run')")
    settings = {"model.kind": f"{tmp_path}/mine.py:build", "data.source": "gone.csv"}
    path = record("a", settings)
    program = (
        "import sys; sys.modules.update(mpi4py=None, torch=None, numba=None); import mpigc\n"
        "run = mpigc.Run(sys.argv[2]); run.job, run.model, run.to_xarray()\n"
        "from mpigc.cli import main; main()"
    )
    outputs = ["-o", "out/r.pdf", "-o", "r.csv", "--panels", "seconds,phases"]
    command = [sys.executable, "-c", program, "report", path, *outputs]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "100.00%" in done.stdout and (tmp_path / "r.csv").exists()
    assert (tmp_path / "out/r.pdf").read_bytes().startswith(b"%PDF")


def test_a_narrow_terminal_cuts_no_number(record, tmp_path, capsys, monkeypatch):
    for seed in (1, 2):
        record(f"{seed}", {"seed": seed, "label": "a label that is long"}, scale=seed)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("COLUMNS", "50")
    Report(tmp_path).print()
    printed = re.sub("\x1b.*?m", "", capsys.readouterr().out)
    assert max(map(len, printed.splitlines())) <= 50
    assert "0.1364 ± 0.0643" in printed and "75.00 ± 35.36%" in printed


def test_a_folder_is_reported_in_the_order_of_its_sweep(record, tmp_path):
    for case in "abc":
        record(case, {"label": case})
    (tmp_path / "points.txt").write_text("c.h5\ngone.h5\na.h5\n")
    assert [row["run"] for row in table_of(tmp_path, tmp_path)] == ["c", "a", "b"]


def test_a_large_sweep_is_coloured_by_its_number_and_dashed_by_the_rest(record, tmp_path):
    for rate, workers in product((0.1, 0.2, 0.4), (2, 3)):
        record(f"{rate}-{workers}", {"optimizer.learning_rate": rate, "workers": workers})
    figure = Report(tmp_path, panels=["rounds"]).figure()
    rates = [f"learning_rate={rate}" for rate in (0.1, 0.2, 0.4)]
    assert legend_of(figure) == [*rates, "workers=2", "workers=3"]
    looks = {(line.get_color(), line.get_linestyle()) for line in figure.axes[0].lines}
    assert len(looks) == 6


def test_a_traceback_is_reported_by_its_exception(record, capsys):
    error = 'Rank 1 failed:\nork()\n  File "m.py", line 3, in f\n    g(\nValueError: too few\nmore'
    Report(record("a", status="failed", error=error)).print()
    assert capsys.readouterr().out.endswith("a.h5 failed: ValueError: too few\n")


def test_a_report_replaces_no_input_and_no_run(record, tmp_path):
    data, moved, link, other = (tmp_path / f"{name}.csv" for name in ("d", "moved", "link", "run"))
    data.write_text("a,y\n1,2\n")
    moved.write_text("a,y\n3,4\n")
    (unrelated := tmp_path / "unrelated.csv").write_text("run,distance\n1,5\n")
    link.symlink_to(data)
    record("other").rename(other)
    report = Report(record("a", {"data.source": str(data), "data.test": "/gone/moved.csv"}))
    for path in (data, moved, link, other, unrelated):
        before = path.read_bytes()
        with pytest.raises(InputError, match="left alone"):
            report.save(path)
        assert path.read_bytes() == before
    Report(record("earlier")).save(older := tmp_path / "table.csv")
    report.save(older)
    assert "train_loss" in older.read_text()
    assert "a.h5" in older.read_text() and "earlier.h5" not in older.read_text()


def test_metrics_from_an_earlier_round_are_marked(record, capsys):
    for rounds, is_marked in ((5, True), (6, False)):
        path = record(f"stopped{rounds}", rounds=rounds, status="interrupted")
        for show in (Report(path).print, partial(print_summary, Run(path))):
            show()
            assert ("round 4" in capsys.readouterr().out) is is_marked


def test_an_analysis_replaces_no_input(tmp_path):
    from mpigc.cli.analyze import analyze

    (edges := tmp_path / "graph.svg").write_text("0 1\n1 2\n")
    (job := tmp_path / "job.toml").write_text(
        'mode = "gossip"\nworkers = 3\nnetwork.topology = "graph.svg"\n'
        'data.source = "gaussian-regression"\nmodel.kind = "least-squares"\n'
    )
    with pytest.raises(InputError, match=r"network\.topology, so it is left alone"):
        analyze(job, output=edges)
    assert edges.read_text() == "0 1\n1 2\n"
