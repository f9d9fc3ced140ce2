"""Public data sets, known by name."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from mpigc.data.downloads import locate
from mpigc.data.raw import RawData
from mpigc.data.readers import read_folder

FASHION_CLASSES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"


def read_named(name: str) -> RawData:
    if name == "digits":
        return _digits()
    raw = read_folder(locate(name))
    if name == "fashion-mnist" and raw.test is not None:
        classes = FASHION_CLASSES.split(",")
        return replace(raw, classes=classes, test=replace(raw.test, classes=classes))
    return raw


def _digits() -> RawData:
    """Read scikit-learn's copy directly: importing the package would cost each rank a second."""
    package = find_spec("sklearn")
    assert package is not None and package.origin is not None
    path = Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"
    table = np.loadtxt(path, delimiter=",", dtype=np.uint8)
    return RawData("digits", table[:, :-1].reshape(-1, 1, 8, 8), table[:, -1], brightest=16.0)
