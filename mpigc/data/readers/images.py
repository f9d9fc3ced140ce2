"""Images in the IDX format of MNIST, and in the binary layout of CIFAR-10."""

import re
from math import prod
from pathlib import Path

import numpy as np

from mpigc.data.raw import RawData
from mpigc.data.readers.unpacked import map_bytes
from mpigc.errors import InputError
from mpigc.textfiles import DECOMPRESSORS, read_text

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CIFAR_SHAPE = (3, 32, 32)
_CIFAR_CLASSES = 10


def is_idx(path: Path) -> bool:
    return re.search(r"idx\d.ubyte|\.idx\d?(\.|$)", path.name) is not None


def read_idx(path: Path) -> RawData:
    """Read a file of images, and the file of labels that is named after it."""
    features, labels = read_idx_images(path), _idx_array(_labels_path(path))
    is_pixels = features.ndim == 4 and features.dtype == np.uint8
    return RawData(str(path), features, labels, brightest=255.0 if is_pixels else None)


def read_idx_images(path: Path) -> np.ndarray:
    array = _idx_array(path)
    return array[:, None] if array.ndim == 3 else array


def _labels_path(images: Path) -> Path:
    name = re.sub(r"idx\d", "idx1", images.name.replace("images", "labels"))
    if "images" not in images.name:
        raise InputError(f"{images}: name the file of images, such as train-images-idx3-ubyte.")
    plain = name.removesuffix(images.suffix) if images.suffix in DECOMPRESSORS else name
    for suffix in ("", *DECOMPRESSORS):
        if (path := images.with_name(plain + suffix)).is_file():
            return path
    raise InputError(f"{images} needs its labels beside it, in {name}.")


def _idx_array(path: Path) -> np.ndarray:
    content = map_bytes(path)
    magic = content[:4].tobytes().ljust(4, b"\0")
    start = 4 + 4 * magic[3]
    if magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES or not 4 < start <= len(content):
        raise InputError(f"{path} is not an IDX file. If it is gzipped, end its name in .gz.")
    shape, dtype = content[4:start].view(">u4").tolist(), np.dtype(_IDX_TYPES[magic[2]])
    expected = start + prod(shape) * dtype.itemsize
    if len(content) != expected:
        raise InputError(
            f"{path} has {len(content):,} bytes, but its header promises {expected:,}. "
            "Copy or download it again."
        )
    return content[start:].view(dtype).reshape(shape)


def read_cifar(paths: list[Path]) -> RawData:
    batches = [_cifar_records(path) for path in paths]
    images = np.concatenate([records[:, 1:] for records in batches]).reshape(-1, *_CIFAR_SHAPE)
    labels = np.concatenate([records[:, 0] for records in batches])
    origin = paths[0] if len(paths) == 1 else paths[0].parent
    classes = _cifar_classes(paths[0].with_name("batches.meta.txt"))
    return RawData(str(origin), images, labels, classes=classes, brightest=255.0)


def _cifar_records(path: Path) -> np.ndarray:
    content, size = map_bytes(path), 1 + prod(_CIFAR_SHAPE)
    if len(content) % size or (content[::size] >= _CIFAR_CLASSES).any():
        raise InputError(
            f"{path} is not a whole CIFAR-10 batch, whose records are a label from 0 to 9 and "
            f"{size - 1} pixels. Use the binary version of the data set."
        )
    return content.reshape(-1, size)


def _cifar_classes(path: Path) -> list[str] | None:
    if not path.exists():
        return None
    classes = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    if len(classes) != _CIFAR_CLASSES:
        raise InputError(f"{path} must name {_CIFAR_CLASSES} classes, one on each line.")
    return classes
