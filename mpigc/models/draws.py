"""Key the global generators that dropout and a user's data augmentation draw from."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np


@contextmanager
def keyed_draws(key: int, device: Any = None, *, only_torch: bool = False) -> Iterator[None]:
    """Seed the generators of Python, NumPy and (if loaded) PyTorch, and put them back after."""
    with ExitStack() as restore:
        if not only_torch:
            restore.callback(random.setstate, random.getstate())
            random.seed(key)
            restore.callback(np.random.set_state, np.random.get_state(legacy=False))
            np.random.seed(key % 2**32)
        if torch := sys.modules.get("torch"):
            generators = [torch.default_generator]
            if device is not None and device.type == "cuda":
                generators.append(torch.cuda.default_generators[device.index])
            for generator in generators:
                restore.callback(generator.set_state, generator.get_state())
                generator.manual_seed(key)
        yield
