"""Starting a benchmark on ranks, with or without a slow link between them."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

import mpigc
from mpigc.cluster.launch import mpiexec_command
from mpigc.cluster.rank import launched_rank

_TCP_ONLY = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "tcp,self",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "MPIR_CVAR_NOLOCAL": "1",
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
}
_SCRATCH = "MPIGC_BENCHMARK_SCRATCH"


def start(ranks: int, module: str, *arguments: str, link: str | None = None) -> Any:
    """Run a module on ranks of one thread each, and return their `answer`.

    With `link`, they talk over TCP in a network namespace of their own. It is a rate for `tc`,
    such as "2gbit", which all the traffic shares, or "unshaped".
    """
    command = [*mpiexec_command(ranks, ulfm=False), sys.executable, "-m", module, *arguments]
    added = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    if link:
        steps = ["ip link set lo up", f"exec {shlex.join(command)}"]
        if link != "unshaped":
            steps.insert(1, f"tc qdisc add dev lo root tbf rate {link} burst 256kb latency 200ms")
        command = ["unshare", "--map-root-user", "--net", "sh", "-c", " && ".join(steps)]
        added |= _TCP_ONLY
    with TemporaryDirectory() as folder:
        environment = os.environ | added | {_SCRATCH: folder}
        subprocess.run(command, env=environment, check=True)
        return json.loads(Path(folder, "answer").read_text())


def answer(result: object) -> None:
    """Hand rank 0's result back to `start`."""
    if launched_rank() == 0:
        (scratch() / "answer").write_text(json.dumps(result))


def leave_gloo() -> NoReturn:
    """Exit at once: gloo's threads can abort a process that is shutting down in order."""
    from mpi4py import MPI

    MPI.COMM_WORLD.Barrier()
    MPI.Finalize()
    os._exit(0)


def scratch() -> Path:
    """Return, on a rank, a folder that all ranks share."""
    return Path(os.environ[_SCRATCH])


def train(job: "mpigc.Job | dict", alone: bool = False) -> "mpigc.Run":
    """Train on the ranks that `start` made, or on each `alone`. The next run replaces this one."""
    from mpi4py import MPI

    MPI.COMM_WORLD.Barrier()
    job = mpigc.load_job(job, {"checkpoint_every": 0})
    output, ranks = (f"{launched_rank()}.h5", 1) if alone else ("run.h5", None)
    return mpigc.run(job, scratch() / output, ranks=ranks, overwrite=True, progress=False)


def join_gloo() -> None:
    """Make the ranks a PyTorch process group too."""
    import torch.distributed

    rank, size = mpigc.torch.rank(), mpigc.torch.size()
    store = f"file://{scratch()}/gloo"
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=size)
