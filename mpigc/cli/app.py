"""The table of subcommands."""

from typing import Annotated

import typer

from mpigc.cli import analyze, data, doctor, replay, report, run, submit, sweep

# Help is plain text: loading Rich would double the time that it takes.
app = typer.Typer(
    pretty_exceptions_enable=False,
    add_completion=False,
    rich_markup_mode=None,
    no_args_is_help=True,
)
for command in (
    run.run,
    sweep.sweep,
    replay.replay,
    report.report,
    analyze.analyze,
    submit.submit,
    doctor.doctor,
):
    app.command()(command)

data_app = typer.Typer(help="Manage the named data sets.", no_args_is_help=True)
data_app.command()(data.fetch)
app.add_typer(data_app, name="data")


def _show_version(asked: bool) -> None:
    if asked:
        from mpigc import __version__

        print(f"mpigc {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Distributed SGD over MPI, for clusters whose workers or links are slow."""
