"""Job files: what is accepted, and how the rest is refused."""

import pytest

from mpigc import InputError, Job, load_job
from mpigc.job import parse_overrides

LEAST = {"workers": 4, "data": {"source": "digits"}, "model": {"kind": "softmax"}}
TEXT = 'workers = 4\n[data]\nsource = "digits"\n[model]\nkind = "softmax"\n'


def test_a_job_survives_toml_with_its_defaults_filled_in():
    job = load_job(LEAST, {"optimizer.kind": "adamw", "compression.kind": "topk"})
    assert Job.from_toml(job.to_toml()).model_dump() == job.model_dump()
    assert "learning_rate = 0.001" in job.to_toml()


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + TEXT, TEXT.replace("\n", "\r\n"), TEXT.title(), TEXT.replace("4", '"4"')],
    ids=["bom", "crlf", "case", "quoted"],
)
def test_a_file_as_people_save_it_is_the_same_job(tmp_path, text):
    (tmp_path / "run.toml").write_bytes(text.encode())
    assert load_job(tmp_path / "run.toml").flat() == load_job(LEAST).flat()


@pytest.mark.parametrize(
    ("plain", "pasted", "message"),
    [
        ("kind =", "kind\u00a0=", "line 6, column 5: .* no-break space .* plain space"),
        ("[model]", "\u200b[model]", "line 5, column 1: .* zero width space"),
        ('"digits"', "“digits”", 'line 4, column 10: .* quotation mark .* straight "'),
        ('"digits"', "'digits’", "line 4, column 17: .* straight '"),
        ("4", "4\nseed = 1e–0", "line 3, column 10: .* en dash"),
        ('"digits"', "digits", "not valid TOML.*line 4"),
    ],
)
def test_a_pasted_look_alike_is_named_with_its_line(tmp_path, plain, pasted, message):
    harmless = 'label = "Ada’s\u00a0run"  # “fine” here\n'
    (tmp_path / "job.toml").write_text(harmless + TEXT.replace(plain, pasted), "utf-8")
    with pytest.raises(InputError, match=message):
        load_job(tmp_path / "job.toml")


def test_paths_are_relative_to_the_job_file(tmp_path):
    (tmp_path / "job.toml").write_text(TEXT.replace("digits", "a/rows.csv"))
    job = load_job(tmp_path / "job.toml", {"code.decoder": "mine.py:Decoder"})
    assert job.data.source == str(tmp_path / "a/rows.csv")
    assert job.replace({"seed": 1}).code.decoder == f"{tmp_path}/mine.py:Decoder"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"optimizer.learning_rat": 1}, "Did you mean 'optimizer.learning_rate'"),
        ({"learning_rate": 1}, "Did you mean 'optimizer.learning_rate'"),
        ({"optimiser.momentum": 0.5}, "Did you mean 'optimizer'"),
        ({"model.rounds": 5}, r"Did you mean 'rounds'\? It belongs above"),
        ({"workers": None, "worker": 4}, "Did you mean 'workers'"),
        ({"code.kind": "grpah"}, "Did you mean 'graph'"),
        ({"workers": None}, "workers is missing"),
        ({"workers": 0}, "workers = 0 is not valid.*greater than or equal to 1"),
        ({"workers": 10**9}, "less than or equal to 1000000"),
        ({"server.timeout": "soon"}, "server.timeout = 'soon'.*number, or 'auto'"),
        ({"optimizer.learning_rate": float("nan")}, "finite"),
        ({"server.quorum": 5}, "The largest that works is 4"),
        ({"server.quorum": 1.0}, "neither a whole count"),
        ({"compression": "topk"}, r"write \[compression\]"),
        ({"stragglers.probability": 0.2}, "kind is set too"),
        ({"mode": "collective", "code.kind": "graph"}, "code.kind needs a server"),
        ({"network.topology": "complete"}, 'set mode = "gossip"'),
        ({"mode": "gossip", "compression.kind": "topk"}, "Use randpool or randk"),
    ],
)
def test_a_refusal_names_the_key_and_the_mend(change, message):
    with pytest.raises(InputError, match=message):
        load_job(LEAST, change)


@pytest.mark.parametrize(
    ("changes", "feedback"),
    [
        ({"compression.kind": "none", "code.kind": "graph"}, "none"),
        ({}, "memory"),
        ({"code.kind": "graph"}, "ef21"),
        ({"code.kind": "graph", "optimizer.batch_size": 8}, "memory"),
    ],
)
def test_automatic_feedback(changes, feedback):
    assert load_job(LEAST, {"compression.kind": "topk"} | changes).feedback == feedback


def test_options_for_a_users_code_are_kept_as_typed():
    options = {"maxIter": 3, "weights": {"A": 1}}
    code = {"kind": "a.py:f", "options": options, "decoder": "a.py:g", "decoder_options": options}
    table = load_job(LEAST, {"code": code}).code
    assert table.options == table.decoder_options == options


def test_a_fractional_quorum_is_not_rounded_up_by_floating_point():
    assert load_job(LEAST, {"server.quorum": 0.28}).server.replies_needed(25) == 7


def test_overrides_are_toml_or_text():
    texts = ["seed=3", "model.hidden=[8, 4]", "data.source=my rows.csv", "server.timeout="]
    assert list(parse_overrides(texts).values()) == [3, [8, 4], "my rows.csv", None]


def test_the_command_line_runs_a_job_and_refuses_bad_input(cli, tmp_path):
    (tmp_path / "small.toml").write_text(TEXT)
    output = cli("run", "small.toml", "-n", 1, "--set", "rounds=5").stdout
    assert "round 5/5" in output
    assert "small.h5" in output
    assert "small.h5 exists already" in cli("run", "small.toml", "-n", 1, status=2).stderr
    (tmp_path / "small.toml").write_text(TEXT.replace('"digits"', "digits"))
    refusal = cli("run", "small.toml", status=2).stderr
    assert refusal.count("\n") == 1
    assert "small.toml is not valid TOML" in refusal
    assert "line 3" in refusal


def test_a_job_too_large_for_memory_is_refused_with_the_estimate(tmp_path):
    import mpigc

    huge = {"workers": 1000, "model": {"kind": "mlp", "hidden": [20_000, 20_000]}}
    with pytest.raises(InputError, match=r"needs at least [\d,.]+ GiB"):
        mpigc.run(load_job(LEAST, huge), tmp_path / "run.h5", ranks=1)
