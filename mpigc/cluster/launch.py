"""Start ranks, or recognise that someone else has."""

import os
import subprocess
import sys
from collections.abc import Mapping

from mpigc.cluster.library import find_library, find_mpiexec
from mpigc.errors import InputError


def launched() -> bool:
    return "OMPI_COMM_WORLD_SIZE" in os.environ or "PMI_SIZE" in os.environ


def check_launch(world_size: int) -> None:
    if int(os.environ.get("PMI_SIZE", 1)) > world_size:
        raise InputError("separate worlds")


def mpiexec_command(ranks: int) -> list[str]:
    library = find_library()
    command = [str(find_mpiexec(library)), "-n", str(ranks)]
    if library.is_open_mpi:
        command += ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    if library.ulfm:
        command += ["--with-ft", "ulfm"]
    return command


def launch(ranks: int, python_arguments: list[str], env: Mapping[str, str] = {}) -> int:
    command = [*mpiexec_command(ranks), sys.executable, *python_arguments]
    return subprocess.run(command, env=os.environ | env).returncode
