"""The manual's examples run, its links lead somewhere, and it covers every key."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mpigc
from mpigc.job.sweep import points
from mpigc.job.validation import known_keys

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
JOB_FILES = sorted([*(ROOT / "jobs").glob("*.toml"), *(ROOT / "examples").glob("*.toml")])


def blocks(page, language):
    pattern = rf"(<!-- not run -->\n+)?^```{language}\n(.*?)^```"
    found = re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [text for skipped, text in found if not skipped]


def named(paths):
    return [pytest.param(path, id=path.name) for path in paths]


@pytest.mark.parametrize("page", named(page for page in PAGES if blocks(page, "python")))
def test_python_examples_run(page, tmp_path):
    for folder in ("jobs", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")), "utf-8")
    done = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=150
    )
    assert done.returncode == 0, done.stderr


def test_job_examples_load(tmp_path):
    whole_jobs = [
        text
        for page in PAGES
        for text in blocks(page, "toml")
        if re.search(r"^workers =", text, re.MULTILINE)
    ]
    assert whole_jobs
    for text in whole_jobs:
        (tmp_path / "job.toml").write_text(text, "utf-8")
        assert points(mpigc.load_job(tmp_path / "job.toml"))


def test_the_readmes_job_trains(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "job.toml").write_text(blocks(ROOT / "README.md", "toml")[0], "utf-8")
    run = mpigc.run(tmp_path / "job.toml", tmp_path / "run.h5", ranks=1, progress=False)
    assert run.evaluations["train_loss"][-1] < run.evaluations["train_loss"][0] / 2


@pytest.mark.parametrize("path", named(JOB_FILES))
def test_every_job_file_and_its_sweep_loads(path):
    assert points(mpigc.load_job(path))
    assert path.read_text("utf-8").startswith("# ")


@pytest.mark.parametrize("page", named(PAGES))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_every_key_is_documented():
    manual = "\n".join(page.read_text("utf-8") for page in PAGES)
    missing = [k for k in known_keys(mpigc.Job) if not re.search(rf"`\[?{re.escape(k)}\b", manual)]
    assert not missing
