"""Compiled code is kept, shared and renewed, in processes that really start at once."""

import os
import subprocess
import sys

import pytest

KERNELS = """
from mpigc.jit import kernel
from toy.parts import step

@kernel()
def advance(number):
    return number + step()
"""
PARTS = """
from numba.extending import register_jitable

@register_jitable
def step():
    return {}
"""
RANK = """
import sys
from toy.kernels import advance
print(advance(eval(sys.argv[1])), sum(advance.stats.cache_misses.values()))
"""


@pytest.fixture
def start(tmp_path):
    """Install a package with one kernel. Return each process's result, and how many compiled."""
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy/kernels.py").write_text(KERNELS)
    (tmp_path / "toy/parts.py").write_text(PARTS.format(1))
    (tmp_path / "tmp").mkdir()
    # Root may write anywhere, so a file in a folder's place stands for a read-only one.
    (tmp_path / "toy/__pycache__").touch()
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    home = str(tmp_path / "home")
    env |= {"HOME": home, "XDG_CACHE_HOME": home, "TMPDIR": str(tmp_path / "tmp")}

    def run(*arguments):
        ranks = [
            subprocess.Popen(
                [sys.executable, "-c", RANK, argument],
                cwd=tmp_path,
                env=env,
                stdout=subprocess.PIPE,
                text=True,
            )
            for argument in arguments
        ]
        results, compiled = zip(*(rank.communicate()[0].split() for rank in ranks), strict=True)
        return list(results), sum(map(int, compiled))

    return run


def test_ranks_of_a_read_only_install_compile_each_signature_once(start, tmp_path):
    assert start("1", "0.5", "1", "0.5", "1") == (["2", "1.5", "2", "1.5", "2"], 2)
    assert len(list((tmp_path / "home").rglob("*.nbc"))) == 2
    (tmp_path / "toy/parts.py").write_text(PARTS.format(10))
    assert start("1") == (["11"], 1)


def test_a_read_only_home_leaves_a_private_temporary_folder(start, tmp_path):
    (tmp_path / "home").touch()
    assert start("1", "1") == (["2", "2"], 1)
    [saved] = (tmp_path / "tmp").rglob("*.nbc")
    saved.write_bytes(saved.read_bytes()[:100])
    assert start("1") == (["2"], 1)
    saved.parent.chmod(0o777)  # code that others could have written is not loaded
    assert start("1") == (["2"], 1)


def test_a_warm_start_leaves_the_compiler_unloaded(start):
    loaded = "int('numba.cpython.randomimpl' in sys.modules)"
    assert start("1") == (["2"], 1)
    assert start(f"advance(0) * {loaded}") == (["1"], 0)
