"""The `mpigc` command. Each subcommand is a thin function that imports what it needs."""

import sys
import time

from mpigc.cluster.rank import as_rank, launched, launched_rank
from mpigc.errors import InputError, TrainingError

_SECONDS_FOR_RANK_0 = 2.0


def main() -> None:
    with as_rank():
        from mpigc.cli.app import app

        try:
            app(prog_name="mpigc")
        except (InputError, TrainingError) as error:
            # Every rank has the same error, and a launcher ends them all once one has left.
            if not launched() or launched_rank() == 0:
                print(f"mpigc: {error}", file=sys.stderr, flush=True)
            else:
                time.sleep(_SECONDS_FOR_RANK_0)
            sys.exit(error.exit_status)
