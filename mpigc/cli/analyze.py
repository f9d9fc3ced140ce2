"""`mpigc analyze`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Argument, Option

from mpigc.cli.options import SetOption
from mpigc.errors import InputError

Number = TypeVar("Number", int, float)


def analyze(
    source: Annotated[Path, Argument(help="A job file or a run file.", metavar="JOB|RUN.h5")],
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of tables.")] = False,
    settings: SetOption = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Also draw a .png, .pdf or .svg figure.")
    ] = None,
    probabilities: Annotated[
        str, Option("--probabilities", "-p", help="Straggler probabilities, such as 0.1,0.2.")
    ] = "",
    stragglers: Annotated[
        str | None, Option(help="Show the decode without these workers, such as 0,3,5.")
    ] = None,
    trials: Annotated[int | None, Option(min=2, help="Rounds to sample for each error.")] = None,
    tolerance: Annotated[
        float, Option(min=0, help="The mean decoding error that a recommendation may leave.")
    ] = 0.01,
) -> None:
    """Show a code's decoding errors, a network's best access probability, and bytes per round."""
    from mpigc import analysis
    from mpigc.analysis.subjects import open_subject
    from mpigc.job import parse_overrides
    from mpigc.record import Run
    from mpigc.record.report.protection import protect_inputs

    subject = open_subject(source, parse_overrides(settings))
    findings = analysis.analyze(
        subject,
        probabilities=_numbers("--probabilities", probabilities, float),
        stragglers=None if stragglers is None else _numbers("--stragglers", stragglers, int),
        trials=trials,
        tolerance=tolerance,
    )
    if output:
        protect_inputs(output, [subject.settings if isinstance(subject, Run) else subject.flat()])
        findings.plot(output)
    if as_json:
        print(findings.to_json())
    else:
        findings.print()


def _numbers(option: str, text: str, parse: Callable[[str], Number]) -> list[Number]:
    try:
        return [parse(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"{option} takes numbers separated by commas, not {text!r}.") from None
