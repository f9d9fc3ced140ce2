import numpy as np
import pytest

from mpigc.data import open_dataset
from mpigc.job.data import DataTable


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def load():
    """Open a source with the given keys of [data]."""

    def open_source(source, classification=True, dtype=np.float64, blocks=4, seed=0, **keys):
        table = DataTable(source=str(source), **keys)
        return open_dataset(
            table, classification=classification, dtype=dtype, blocks=blocks, seed=seed
        )

    return open_source


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write_file
