"""`mpigc data fetch`."""

from typing import Annotated

import typer


def fetch(
    name: Annotated[str, typer.Argument(help="mnist, fashion-mnist, cifar10 or udpos.")],
) -> None:
    """Download a named data set into $MPIGC_DATA, for nodes that have no network."""
    from mpigc.data.downloads import CATALOGUE, locate
    from mpigc.errors import InputError, suggest
    from mpigc.job.data import NAMES
    from mpigc.job.table import plain_name

    source = plain_name(name)
    if source in CATALOGUE:
        typer.echo(f"{source} is in {locate(source)}")
    elif source in NAMES:
        typer.echo(f"{source} is built in and needs no download.")
    else:
        raise InputError(f"{name!r} is no named data set. {suggest(name, CATALOGUE)}")
