"""`mpigc doctor`."""

from typing import Annotated

from typer import Exit, Option


def doctor(
    ranks: Annotated[
        int, Option("--ranks", "-n", min=2, help="Ranks to start, unless under mpirun or srun.")
    ] = 2,
) -> None:
    """Say which MPI is in use, and whether its ranks find each other."""
    from mpigc.doctor import diagnose

    findings = diagnose(ranks)
    for finding in findings:
        print(f"{finding.level:<8}{finding.text}")
    raise Exit(any(finding.level == "problem" for finding in findings))
