"""Distributed SGD over MPI for clusters whose workers or links are slow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mpigc.errors import InputError, TrainingError
    from mpigc.job import Job, load_job
    from mpigc.record import Run
    from mpigc.record.report import Report
    from mpigc.replaying import replay
    from mpigc.runner import run
    from mpigc.sweep import run_sweep

__all__ = [
    "InputError",
    "Job",
    "Report",
    "Run",
    "TrainingError",
    "load_job",
    "replay",
    "run",
    "run_sweep",
]

# Every rank pays for what is imported here, so public names load on first use.
_HOMES = {
    "InputError": "errors",
    "TrainingError": "errors",
    "Job": "job",
    "load_job": "job",
    "Run": "record",
    "Report": "record.report",
    "run_sweep": "sweep",
    "replay": "replaying",
    "run": "runner",
}
_SUBPACKAGES = ("coding", "compression", "data", "models", "network", "torch")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"mpigc.{_HOMES[name]}"), name)
    if name in _SUBPACKAGES:
        return import_module(f"mpigc.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("mpigc")
    raise AttributeError(f"module 'mpigc' has no attribute {name!r}")
