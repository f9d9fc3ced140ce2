"""Downloads, from a server on the loopback interface."""

import gzip
import hashlib
import io
import struct
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from mpigc.cli.data import fetch
from mpigc.data import downloads
from mpigc.errors import InputError

IMAGES = gzip.compress(struct.pack(">4I", 0x803, 2, 1, 1) + b"\x00\xff")
LABELS = gzip.compress(struct.pack(">2I", 0x801, 2) + b"\x09\x01")


def archive():
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as members:
        for name in (*downloads.CATALOGUE["cifar10"].archived, "../../stray"):
            data = b"\n".join(b"c%d" % n for n in range(10)) if "meta" in name else bytes(3073)
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(data)
            members.addfile(member, io.BytesIO(data))
    return content.getvalue()


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch, write):
    """Point the whole catalogue at small files of the same names."""

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            server.requests.append(self.path)

    server = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "served"))
    server.requests = []
    url = f"http://127.0.0.1:{server.server_port}/"
    files = {"images": IMAGES, "labels": LABELS, "cifar": archive(), "conllu": b"1\ta\t_\tX\n"}
    for name, entry in downloads.CATALOGUE.items():
        checksums = {}
        for file in entry.checksums:
            content = next(content for kind, content in files.items() if kind in file)
            write(f"served/{file}", content)
            checksums[file] = hashlib.sha256(content).hexdigest()
        monkeypatch.setitem(downloads.CATALOGUE, name, entry._replace(url=url, checksums=checksums))
    monkeypatch.setenv("MPIGC_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_many_ranks_download_once(load, server, capsys):
    with ThreadPoolExecutor(3) as ranks:
        datasets = list(ranks.map(load, ["fashion-mnist"] * 3))
    assert len(server.requests) == 4
    assert "train-images-idx3-ubyte.gz" in capsys.readouterr().err
    for dataset in datasets:
        classes = [dataset.description.classes[n] for n in dataset.test.batch(slice(2))[1]]
        assert classes == ["Ankle boot", "Trouser"]


def test_fetch_takes_only_the_data_from_an_archive(load, server, tmp_path, capsys):
    fetch("CIFAR10")
    assert str(tmp_path / "data" / "cifar-10-batches-bin") in capsys.readouterr().out
    assert len(load("cifar10").train) == 5
    assert len(server.requests) == 1
    assert not [*tmp_path.rglob("stray"), *tmp_path.glob("data/*/*.tar.gz")]


def test_the_cache_serves_where_no_folder_is_named(monkeypatch, tmp_path):
    monkeypatch.delenv("MPIGC_DATA")
    assert downloads.locate("udpos") == tmp_path / "cache" / "mpigc" / "ud-english-ewt"


def test_a_damaged_download_is_not_kept(write):
    write("served/train-images-idx3-ubyte.gz", IMAGES[:-1])
    with pytest.raises(InputError, match="does not have the checksum"):
        fetch("mnist")
    assert not list(Path("data/mnist").glob("t*"))


def test_without_a_network_the_message_says_what_to_put_where(load, server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError) as refusal:
        load("mnist")
    for part in ("mpigc data fetch mnist", tmp_path / "data/mnist", "t10k-labels-idx1-ubyte.gz"):
        assert str(part) in str(refusal.value)


def test_fetch_suggests_a_name():
    with pytest.raises(InputError, match="Did you mean 'cifar10'"):
        fetch("cifar")
