"""Where named data sets are kept, and how they are downloaded."""

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from mpigc.errors import InputError

TIMEOUT_SECONDS = 20


class Download(NamedTuple):
    folder: str
    url: str
    checksums: dict[str, str]  # of each file under `url`; SHA-256 unless marked
    archived: tuple[str, ...] = ()  # what to take from the file, if it is an archive

    @property
    def files(self) -> list[str]:
        """The files that must be in the folder, each with or without `.gz`."""
        return [name.removesuffix(".gz") for name in self.archived or self.checksums]


CATALOGUE = {
    "mnist": Download(
        "mnist",
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        {
            "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion-mnist": Download(
        "fashion-mnist",
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        {
            "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
    "cifar10": Download(
        "cifar-10-batches-bin",
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-10-binary.tar.gz": "md5:c32a1d4ab5d03f1284b67883e8d87530"},
        (*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin", "batches.meta.txt"),
    ),
    "udpos": Download(
        "ud-english-ewt",
        "https://raw.githubusercontent.com/UniversalDependencies/UD_English-EWT/r2.16/",
        {
            "en_ewt-ud-train.conllu": (
                "3fb78e2b55482c8ee00caa653af436c88c9e5bc9a73ce26e4ae3ddc79d2b7e7b"
            ),
            "en_ewt-ud-test.conllu": (
                "e266e515a0a7547657ed3d90d9ba46487d6bd251f27ad4269d4e8a427c8555cd"
            ),
        },
    ),
}


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mpigc")


def locate(name: str) -> Path:
    """Return the folder of a named data set, after downloading it if it is nowhere."""
    download = CATALOGUE[name]
    roots = [Path(root).expanduser() for root in [os.environ.get("MPIGC_DATA")] if root]
    roots.append(cache_folder())
    for root in roots:
        if _is_complete(root / download.folder, download):
            return root / download.folder
    folder = next(filter(_is_writable, roots), roots[0]) / download.folder
    try:
        _fetch(download, folder)
    except OSError as error:  # the errors of `requests` are among these
        raise InputError(_explain(name, folder, error)) from None
    return folder


def _is_complete(folder: Path, download: Download) -> bool:
    return all(
        (folder / name).is_file() or (folder / f"{name}.gz").is_file() for name in download.files
    )


def _is_writable(folder: Path) -> bool:
    folder = folder.absolute()
    return os.access(next(path for path in (folder, *folder.parents) if path.exists()), os.W_OK)


def _fetch(download: Download, folder: Path) -> None:
    import pooch
    from filelock import FileLock

    pooch.get_logger().setLevel("WARNING")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):  # one rank downloads, and the others wait for it
        if _is_complete(folder, download):
            return
        for name, checksum in download.checksums.items():
            url = download.url + name
            with _ProgressBar(name) as bar:
                downloader = pooch.HTTPDownloader(progressbar=bar, timeout=TIMEOUT_SECONDS)
                try:
                    pooch.retrieve(url, checksum, name, folder, downloader=downloader)
                except ValueError:
                    raise InputError(
                        f"{url} does not have the checksum {checksum}, so it was not kept. Try "
                        f"again, or put a copy that you trust in {folder}."
                    ) from None
            if download.archived:
                _extract(folder / name, download)


def _extract(archive: Path, download: Download) -> None:
    import tarfile

    with tarfile.open(archive) as members:
        for member in members:
            name = Path(member.name).name
            if name in download.archived and (content := members.extractfile(member)):
                partial = archive.with_name(f"{name}.partial")
                partial.write_bytes(content.read())
                partial.replace(archive.with_name(name))
    archive.unlink()


def _explain(name: str, folder: Path, error: OSError) -> str:
    download = CATALOGUE[name]
    reason = error.strerror or getattr(getattr(error, "response", None), "reason", "no connection")
    return (
        f"{name} is not in {folder}, and could not be downloaded there ({reason}). Run "
        f"`mpigc data fetch {name}` on a machine that has a network and shares that folder, such "
        f"as a login node. Or put {', '.join(download.checksums)} from {download.url} in it"
        f"{', unpacked' if download.archived else ''}. $MPIGC_DATA names the folder above it."
    )


class _ProgressBar:
    """A Rich bar with the interface that pooch expects."""

    def __init__(self, name: str) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn

        columns = ("{task.description}", BarColumn(), DownloadColumn(), TransferSpeedColumn())
        self.progress = Progress(*columns, console=Console(file=sys.stderr))
        self.name = name
        self.total = 0  # set by pooch

    def __enter__(self) -> "_ProgressBar":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def update(self, received: int) -> None:
        if not self.progress.tasks:  # so a failed connection draws nothing
            self.progress.start()
            self.progress.add_task(self.name, total=self.total or None)
        self.progress.advance(self.progress.task_ids[0], received)

    def reset(self) -> None:
        for task in self.progress.task_ids if self.total else ():
            self.progress.reset(task)

    def close(self) -> None:
        if self.progress.live.is_started:
            self.progress.stop()
