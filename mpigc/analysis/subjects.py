"""Which analyses suit a job or a run."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py

from mpigc.analysis import codes, traffic
from mpigc.analysis.advice import recommend
from mpigc.analysis.findings import Findings
from mpigc.coding import Code
from mpigc.coding.optimal import as_assignment
from mpigc.errors import InputError
from mpigc.job import Job, load_job
from mpigc.job.code import BUILT_IN_DECODERS
from mpigc.job.loading import JobLike
from mpigc.record import Run
from mpigc.training.problem import open_problem

_RUN_SUFFIXES = (".h5", ".hdf5")


def analyze(
    source: JobLike | Run,
    overrides: Mapping[str, Any] | None = None,
    *,
    probabilities: Sequence[float] = (),
    stragglers: Sequence[int] | None = None,
    trials: int | None = None,
    tolerance: float = 0.01,
) -> Findings:
    """Analyse a job, or a run. A run is read alone: nothing that its job names is opened."""
    subject = open_subject(source, overrides)
    questions = codes.Questions(probabilities, stragglers, trials)
    if isinstance(subject, Run):
        return _analyze_run(subject, questions, tolerance)
    return _analyze_job(subject, questions)


def open_subject(source: JobLike | Run, overrides: Mapping[str, Any] | None) -> Job | Run:
    if isinstance(source, str | os.PathLike) and _is_run_file(Path(source)):
        source = Run(Path(source))
    if not isinstance(source, Run):
        return load_job(source, overrides)
    if overrides:
        raise InputError(f"--set changes a job, and {source.path} is a run. Give the job file.")
    return source


def _is_run_file(path: Path) -> bool:
    """The suffix counts too, so that a missing or damaged run is refused as a run."""
    return path.suffix.lower() in _RUN_SUFFIXES or (os.access(path, os.R_OK) and h5py.is_hdf5(path))


def _analyze_job(job: Job, questions: codes.Questions) -> Findings:
    problem, _ = open_problem(job.replace({"model.device": None}))
    if job.mode == "gossip":
        findings = _analyze_network(job, None)
        broadcasts = findings.figures["network"]["broadcasts_per_slot"]
        return findings + traffic.gossip_traffic(problem, broadcasts)
    if job.mode == "collective":
        return traffic.collective_traffic(problem)
    return codes.analyze_code(problem.code, job, questions) + traffic.server_traffic(problem)


def _analyze_run(run: Run, questions: codes.Questions, tolerance: float) -> Findings:
    job, sizes = run.job, traffic.recorded_traffic(run)
    if job.mode == "gossip":
        return _analyze_network(job, run) + sizes
    if job.mode == "collective":
        return sizes
    if job.code.decoder not in BUILT_IN_DECODERS:
        job = job.replace({"code.decoder": "optimal", "code.decoder_options": {}})
    code = _recorded_code(run)
    return codes.analyze_code(code, job, questions) + sizes + recommend(run, code, tolerance)


def _analyze_network(job: Job, run: Run | None) -> Findings:
    from mpigc.analysis.network import analyze_network

    return analyze_network(job, run)


def _recorded_code(run: Run) -> Code:
    """Compiled loops trust the matrix's indices, so those from a file are checked first."""
    try:
        if (assignment := run.assignment) is None or assignment.shape[1] != run.job.workers:
            raise ValueError("it needs a column for each worker")
        assignment.check_format(full_check=True)
    except (KeyError, ValueError) as problem:
        raise InputError(f"{run.path}: /code/assignment is damaged: {problem}.") from None
    return Code(as_assignment(assignment, f"/code/assignment in {run.path}"))
