"""Start ranks, or check the ones that someone else has started."""

import os
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from tempfile import TemporaryDirectory

from mpigc.cluster.library import find_library, find_mpiexec
from mpigc.cluster.rank import SUPERVISED, launched, launched_size, notify, started_by_mpiexec
from mpigc.errors import InputError

__all__ = ["check_launch", "launch", "launched", "mpiexec_command", "tune_open_mpi"]

SESSION_FOLDER = "PRTE_MCA_prte_tmpdir_base"
_SHARED_MEMORY = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "^ofi,uct,openib,usnic"}


def tune_open_mpi() -> None:
    """Call this in a rank before MPI starts. What the user has set is left alone."""
    # Over TCP, a message beyond this size waits for its receiver. The default is 64 KiB.
    os.environ.setdefault("OMPI_MCA_btl_tcp_eager_limit", str(1 << 20))
    if "OMPI_COMM_WORLD_SIZE" not in os.environ:
        return
    _refuse_foreign_library()
    one_host = os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") == str(launched_size())
    if one_host and os.environ.keys().isdisjoint(_SHARED_MEMORY):
        os.environ.update(_SHARED_MEMORY)  # looking for a fabric takes a second
    if "OMPI_MCA_mpi_ft_enable" in os.environ:
        # The barrier in MPI_Finalize can wait for ever for a rank that has died.
        os.environ.setdefault("OMPI_MCA_async_mpi_finalize", "1")


def _refuse_foreign_library() -> None:
    """MPICH cannot be asked once it has started: under this launcher it exits without a word."""
    module = find_spec("mpi4py.MPI")
    if module and ".mpich." in str(module.origin):
        raise InputError(f"These ranks cannot find each other. {_how_to_launch()}")


def check_launch(world_size: int) -> None:
    """Refuse processes that were started together and did not find each other. Call on joining."""
    if launched() and world_size < launched_size():
        raise InputError(
            f"{launched_size()} processes were started, but they are separate MPI worlds of size "
            f"{world_size}, and each would train alone. {_how_to_launch()}"
        )
    notify("joined")


def _how_to_launch() -> str:
    library = find_library()
    if started_by_mpiexec():
        return (
            f"The launcher belongs to another MPI than mpi4py's {library.vendor} ({library.path}). "
            f"Use {find_mpiexec(library)}, or leave the launcher out and give mpigc `-n RANKS`."
        )
    return (
        f"{library.vendor} needs `srun --mpi={library.srun_plugin}`. If `srun --mpi=list` does "
        "not offer that, leave srun out and give mpigc `-n RANKS`."
    )


def mpiexec_command(ranks: int, *, ulfm: bool = True) -> list[str]:
    """The words that start `ranks` copies of whatever program follows them."""
    library = find_library()
    command = [str(find_mpiexec(library)), "-n", str(ranks)]
    if library.is_open_mpi:
        command += ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    if ulfm and library.ulfm and os.environ.get("MPIGC_ULFM") != "0":
        command += ["--with-ft", "ulfm"]
    return command


def launch(
    ranks: int,
    python_arguments: list[str],
    env: Mapping[str, str] | None = None,
    *,
    ulfm: bool = True,
) -> int:
    """Run Python on `ranks` new ranks, with `env` added, and return the job's exit status."""
    from mpigc.cluster.supervisor import supervise

    added = {SUPERVISED: "1", **(env or {})}
    command = mpiexec_command(ranks, ulfm=ulfm)
    is_open_mpi = find_library().is_open_mpi
    if is_open_mpi:  # it passes only named variables on to other hosts
        command += [word for name in added for word in ("-x", name)]
    command += [sys.executable, *python_arguments]
    # Open MPI names its folder after its process id, and will not start where a killed job has
    # left one of that name.
    with TemporaryDirectory(prefix="mpigc-", ignore_cleanup_errors=True) as folder:
        environment = {SESSION_FOLDER: folder} | os.environ | added
        return supervise(command, environment, deaf_to_sigterm=is_open_mpi)
