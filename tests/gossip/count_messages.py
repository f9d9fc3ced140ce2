"""Run NAME.toml for each argument, noting [slot, from, to, bytes] of each message in a slot."""

import json
import sys
from pathlib import Path

from mpi4py import MPI

import mpigc
from mpigc.training.gossip import GossipMode

world, messages = MPI.COMM_WORLD, {}
run_round = GossipMode.run_round


class Wiretap:
    """Stands in for the communicator. Any other call, such as a barrier, is an error."""

    def __init__(self, communicator, slot):
        self.communicator, self.slot = communicator, slot
        self.Irecv, self.Iprobe = communicator.Irecv, communicator.Iprobe

    def Isend(self, buffer, rank, tag):
        messages[name].append([self.slot, world.rank, rank, buffer.nbytes])
        return self.communicator.Isend(buffer, rank, tag)


def tapped_round(mode, slot):
    mode.team._comm = tap = Wiretap(mode.team._comm, slot)
    try:
        return run_round(mode, slot)
    finally:
        mode.team._comm = tap.communicator


GossipMode.run_round = tapped_round
for name in sys.argv[1:]:
    messages[name] = []
    mpigc.run(f"{name}.toml", f"{name}.h5", resume=True, progress=False)
    messages[name] = world.reduce(messages[name])
if world.rank == 0:
    Path("messages.json").write_text(json.dumps(messages))
