"""A code's shape and decoding errors, beside those of the other codes of its size."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mpigc import coding
from mpigc.analysis.findings import Findings, TextTable
from mpigc.coding import Code, RandomError
from mpigc.errors import InputError
from mpigc.job import Job
from mpigc.job.code import BUILT_IN_CODES, CodeTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PROBABILITIES = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3)
_MOST_WORKERS_FOR_ALL_CODES = 300  # beyond it, compare only codes that decode in linear time
_LINEAR_TIME_CODES = ("none", "graph", "fractional")
_OWN = "this job"


class Questions(NamedTuple):
    probabilities: Sequence[float]  # empty: the usual range, and the job's own
    stragglers: Sequence[int] | None  # show the decode without these
    trials: int | None


def analyze_code(code: Code, job: Job, questions: Questions) -> Findings:
    own = [share] if 0 < (share := job.stragglers.delayed_share) < 1 else []
    probabilities = sorted(set(questions.probabilities or [*_PROBABILITIES, *own]))
    if not 0 <= probabilities[0] <= probabilities[-1] < 1:
        raise InputError(f"Straggler probabilities lie from 0 to below 1, unlike {probabilities}.")
    findings = _describe(code, job.code)
    findings += _errors(code, job.code, job.seed, probabilities, questions.trials)
    if questions.stragglers is not None:
        findings += _decode_once(code, questions.stragglers)
    return findings


def _describe(code: Code, table: CodeTable) -> Findings:
    figures = {
        "kind": table.kind,
        "decoder": table.decoder,
        "workers": code.workers,
        "blocks": code.blocks,
        "replication": code.replication,
        "mean_load": code.loads.mean(),
        "largest_load": code.loads.max(),
        "spectral_gap": coding.spectral_gap(code.assignment),
    }
    rows = [(key.replace("_", " "), value) for key, value in figures.items() if value is not None]
    note = "A load is the number of blocks that a worker holds."
    return Findings({"code": figures}, [TextTable("Code", (), rows, note)])


def _decode_once(code: Code, stragglers: Sequence[int]) -> Findings:
    """Show α* and the least-norm weights when `stragglers` do not reply."""
    if not all(0 <= worker < code.workers for worker in stragglers):
        raise InputError(f"Stragglers are workers from 0 to {code.workers - 1}, not {stragglers}.")
    alive = ~np.isin(np.arange(code.workers), stragglers)
    weights = coding.optimal_weights(code.assignment, alive, least_norm=True)
    figures = {
        "stragglers": np.flatnonzero(~alive),
        "alpha": code.assignment @ weights,
        "weights": weights,
        "error": coding.decoding_error(code.assignment, weights),
    }
    # Adding 0 turns −0 into 0.
    rows = [(key, np.round(value, 12) + 0) for key, value in figures.items()]
    return Findings({"decode": figures}, [TextTable("Optimal decoding", (), rows)])


def _errors(
    code: Code, table: CodeTable, seed: int, probabilities: Sequence[float], trials: int | None
) -> Findings:
    """`table` gives the decoder, and the replication at which an uncoded job is compared."""
    options: dict[str, Any] = {"trials": trials, "seed": seed}
    optimal = coding.random_errors(code.assignment, probabilities, **options)
    own = optimal
    if table.decoder != "optimal":
        own = [_error_with_decoder(code, table, p, options) for p in probabilities]

    replication = table.replication if table.kind == "none" else round(code.replication)
    curves = {_OWN: own} | ({} if own is optimal else {"optimal decoder": optimal})
    for kind, rival in _rivals(table.kind, code.workers, replication, seed).items():
        curves[kind] = coding.random_errors(rival.assignment, probabilities, **options)
    return (
        _random(own, code.replication)
        + _adversarial(code, probabilities, seed)
        + _comparison(curves, replication)
    )


def _error_with_decoder(
    code: Code, table: CodeTable, probability: float, options: dict[str, Any]
) -> RandomError:
    plain = table.model_copy(update={"normalize": False})
    decoder = coding.build_decoder(plain, code, lossy=False, straggle_probability=probability)
    return coding.random_error(code.assignment, probability, decoder=decoder, **options)


def _rivals(own_kind: str, workers: int, replication: int, seed: int) -> dict[str, Code]:
    rivals = {}
    for kind in BUILT_IN_CODES if workers <= _MOST_WORKERS_FOR_ALL_CODES else _LINEAR_TIME_CODES:
        if kind != own_kind:
            with suppress(InputError):  # there is no such code of this size
                rivals[kind] = coding.make_code(kind, workers, replication=replication, seed=seed)
    return rivals


def _random(results: list[RandomError], replication: float) -> Findings:
    figures = [
        asdict(result)
        | {
            "exact": result.exact,
            "normalized_error": result.normalized_error,
            "unbiased_bound": coding.unbiased_bound(result.probability, replication),
            "fixed_bound": coding.fixed_bound(result.probability, replication),
        }
        for result in results
    ]
    rows = [
        (
            result.probability,
            result.error,
            "exact" if result.exact else "{:.3g}–{:.3g}".format(*result.interval),
            f"{result.c:.4f}",
            result.unbiased,
            result.normalized_error,
            f"{result.exact_decodes:.1%}",
        )
        for result in results
    ]
    header = ("p", "error", "95% interval", "c", "unbiased", "of α/c", "α = 1")
    note = "Each worker straggles with probability p. The error is E‖α − 1‖², and E α = c."
    if not results[0].exact:
        note += f" Sampled from {results[0].trials:,} rounds."
    table = TextTable("Random stragglers: error per block", header, rows, note)
    return Findings({"random": figures}, [table])


def _adversarial(code: Code, fractions: Sequence[float], seed: int) -> Findings:
    figures = [
        {
            "probability": fraction,
            **asdict(coding.adversarial_error(code.assignment, fraction, seed=seed)),
            "upper_bound": coding.adversarial_bound(code.assignment, fraction),
        }
        for fraction in fractions
    ]
    rows = [
        (
            row["probability"],
            round(row["error"], 12),
            "exact" if row["exact"] else "lower bound",
            row["upper_bound"],
            row["stragglers"],
        )
        for row in figures
    ]
    header = ("p", "error", "which is", "upper bound", "stragglers")
    note = "The worst ⌊p × workers⌋ stragglers for the optimal decoder, and the spectral bound."
    table = TextTable("Adversarial stragglers: error per block", header, rows, note)
    return Findings({"adversarial": figures}, [table], [partial(_draw_adversarial, figures)])


def _comparison(curves: dict[str, list[RandomError]], replication: int) -> Findings:
    probabilities = [result.probability for result in curves[_OWN]]
    errors = {name: [result.normalized_error for result in curve] for name, curve in curves.items()}
    bound = [coding.unbiased_bound(p, replication) for p in probabilities]
    rows = [(name, *values) for name, values in (errors | {"p^d/(1 − p^d)": bound}).items()]
    table = TextTable(
        f"Codes compared at replication {replication}: error of α/c per block",
        ("p", *(f"{p:g}" for p in probabilities)),
        rows,
        "No unbiased decoding at this replication beats the last row. `none` has replication 1.",
    )
    figures = {
        "replication": replication,
        "probabilities": probabilities,
        "normalized_errors": errors,
        "unbiased_bound": bound,
    }
    return Findings({"comparison": figures}, [table], [partial(_draw_comparison, figures)])


def _draw_comparison(figures: dict[str, Any], axes: Axes) -> None:
    probabilities = figures["probabilities"]
    for name, errors in figures["normalized_errors"].items():
        axes.plot(probabilities, errors, marker="o", label=name, zorder=2 + (name == _OWN))
    axes.plot(
        probabilities, figures["unbiased_bound"], "k--", lw=1, label="$p^d/(1-p^d)$", zorder=4
    )
    axes.set_yscale("log", nonpositive="mask")
    axes.set(xlabel="straggler probability p", ylabel="error of α/c per block")
    axes.set_title(f"Random stragglers, replication {figures['replication']}")
    axes.legend(ncols=2, fontsize="x-small", loc="lower right")


def _draw_adversarial(figures: list[dict[str, Any]], axes: Axes) -> None:
    fractions = [row["probability"] for row in figures]
    label = "worst case" if all(row["exact"] for row in figures) else "worst found"
    axes.plot(fractions, [row["error"] for row in figures], marker="o", label=label)
    if figures[0]["upper_bound"] is not None:
        bounds = [row["upper_bound"] for row in figures]
        axes.plot(fractions, bounds, "k--", lw=1, label="spectral bound")
    axes.set(xlabel="share of stragglers p", ylabel="error per block", ylim=(0, None))
    axes.set_title("Adversarial stragglers, this job's code")
    axes.legend()
