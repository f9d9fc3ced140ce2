"""Ranks on three hosts, made as network namespaces that reach only each other."""

import json
import os
import subprocess

import numpy as np
import pytest

import mpigc

pytestmark = pytest.mark.mpi

HOSTS = {"alpha": "10.77.0.1", "beta": "10.77.0.2", "gamma": "10.77.0.3"}
PREFIX = f"mpigc-{os.getpid()}"
# Stands in for ssh: `enter [OPTION]... HOST COMMAND...`
ENTER = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1; shift
exec ip netns exec {prefix}-$host unshare --uts sh -c \\
  "hostname $host && mount --bind {folder}/hosts /etc/hosts && $*"
"""


def ip(arguments):
    return subprocess.run(["ip", *arguments.split()], check=True, stdout=subprocess.PIPE).stdout


@pytest.fixture(scope="module")
def network(require, tmp_path_factory):
    """Return the arguments with which `start` runs a command on the first host."""
    require("ip", "unshare", trial=("unshare", "--net", "--mount", "--uts", "true"))
    folder, switch = tmp_path_factory.mktemp("network"), f"{PREFIX}-switch"
    names = "".join(f"{address} {host}\n" for host, address in HOSTS.items())
    (folder / "hosts").write_text("127.0.0.1 localhost\n" + names)
    (folder / "hostfile").write_text("".join(f"{host}\n" for host in HOSTS))
    enter = folder / "enter"
    enter.write_text(ENTER.format(prefix=PREFIX, folder=folder))
    enter.chmod(0o755)
    env = {
        "PRTE_MCA_prte_default_hostfile": str(folder / "hostfile"),
        "PRTE_MCA_plm_ssh_agent": str(enter),
        "PRTE_MCA_rmaps_default_mapping_policy": "node",
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,sm,tcp",
        "HYDRA_HOST_FILE": str(folder / "hostfile"),
        "HYDRA_LAUNCHER": "ssh",
        "HYDRA_LAUNCHER_EXEC": str(enter),
        "MPIR_CVAR_CH4_NETMOD": "ofi",
        "FI_PROVIDER": "tcp",
    }
    try:
        ip(f"netns add {switch}")
        ip(f"-n {switch} link add name wires up type bridge")
        for host, address in HOSTS.items():
            space = f"{PREFIX}-{host}"
            ip(f"netns add {space}")
            ip(f"-n {switch} link add name {host} type veth peer name eth0 netns {space}")
            ip(f"-n {switch} link set dev {host} master wires up")
            ip(f"-n {space} address add {address}/24 dev eth0")
            ip(f"-n {space} link set eth0 up")
            ip(f"-n {space} link set lo up")
        yield {"under": [enter, "alpha", "exec"], "env": env}
    finally:
        for name in ["switch", *HOSTS]:
            subprocess.run(["ip", "netns", "delete", f"{PREFIX}-{name}"])


def bytes_through(host):
    counts = json.loads(ip(f"-n {PREFIX}-{host} -json -stats link show eth0"))[0]["stats64"]
    return counts["rx"]["bytes"] + counts["tx"]["bytes"]


def test_three_hosts_train_the_model_that_one_process_does(network, start, job_file, tmp_path):
    path = job_file(
        {"rounds": 300, "clock": "virtual", "data.options": {"rows": 400, "features": 200}}
    )
    before = bytes_through("alpha")
    start("run", path, "-n", 3, **network).ends_with(0)
    run = mpigc.Run(tmp_path / "run.h5")
    alone = mpigc.run(path, tmp_path / "alone.h5", ranks=1, progress=False)
    assert list(run.attributes["hosts"]) == list(HOSTS)
    assert bytes_through("alpha") - before > run.rounds["bytes_mpi"].sum() > 1e6
    np.testing.assert_allclose(run.model["weight"], alone.model["weight"], atol=1e-9)


def test_a_signal_checkpoints_the_state_of_every_host(network, start, job_file, resumes):
    path = job_file({"compression.kind": "maxpool", "compression.stride": 2})
    job = start("run", path, "-n", 3, **network).training()
    job.process.terminate()
    job.ends_with(75)
    assert [event.kind for event in resumes(path).events] == ["resumed"]
