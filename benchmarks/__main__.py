"""Run every benchmark, one after another, each in a process of its own."""

import os
import subprocess
import sys

NAMES = (
    "links",
    "links accuracy",
    "stragglers",
    "selection",
    "decoding",
    "overhead",
    "gossip",
    "recording",
    "scaling",
    "soak",
    "kills",
)

# These hold NumPy's BLAS to older instructions, while PyTorch would use the newest.
environment = {
    k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
}
failed = [
    name
    for name in sys.argv[1:] or NAMES
    if subprocess.run(
        [sys.executable, "-m", *f"benchmarks.{name}".split()], env=environment
    ).returncode
]
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
