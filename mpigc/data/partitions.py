"""Which training rows each block holds."""

from itertools import pairwise

import numpy as np

from mpigc.data.dataset import Dataset, sorted_at_random
from mpigc.data.labels import number_values
from mpigc.errors import InputError
from mpigc.job.data import DataTable
from mpigc.randomness import generator


def partition(dataset: Dataset, table: DataTable, blocks: int, seed: int) -> list[np.ndarray]:
    """Return the training rows of each block, in random order. No block is empty."""
    train = dataset.train
    if len(train) < blocks:
        raise InputError(
            f"{train.raw.origin} has {len(train)} training rows, too few for {blocks} blocks. "
            "Use fewer workers."
        )
    random = generator(seed, "partition")
    if table.partition == "auto" and train.raw.groups is not None:
        owners = _by_group(train.raw.groups[train.rows], blocks, train.raw.origin)
    elif table.partition in ("auto", "iid"):
        return _cut(random.permutation(len(train)), _even_sizes(len(train), blocks))
    elif table.partition == "dirichlet":
        owners = _dirichlet(_labels(dataset, "dirichlet"), blocks, table.alpha, random)
    elif dataset.description.classes is None and dataset.description.outputs == 1:
        order = sorted_at_random(train.read_targets(slice(None))[:, 0], random)
        owners = _deal(order, np.arange(blocks), _even_sizes(len(train), blocks))
    elif dataset.description.classes is None:
        raise InputError(
            'data.partition = "by-label" sorts the rows by one target, but there are '
            f'{dataset.description.outputs}. Use "iid", or data.group.'
        )
    else:
        owners = _by_label(_labels(dataset, "by-label"), blocks, random)
    return _cut(sorted_at_random(owners, random), np.bincount(owners))


def _labels(dataset: Dataset, kind: str) -> np.ndarray:
    if dataset.description.classes is None or dataset.train.raw.targets.ndim > 1:
        raise InputError(
            f'data.partition = "{kind}" needs one class for each row, which this model and data '
            'do not have. Use "iid", or data.group.'
        )
    return number_values(dataset.train.read_targets(slice(None)))[0]


def _by_group(groups: np.ndarray, blocks: int, origin: str) -> np.ndarray:
    owners, names = number_values(groups)
    if len(names) != blocks:
        raise InputError(
            f"data.group: {origin} has {len(names)} groups ({', '.join(names[:12])}"
            f"{', …' * (len(names) > 12)}), but the job has {blocks} blocks and each group is one "
            f"block. Without a code, set workers = {len(names)}."
        )
    return owners


def _by_label(labels: np.ndarray, blocks: int, random: np.random.Generator) -> np.ndarray:
    """Give each block one class or, if blocks are fewer, each class one block."""
    counts = np.bincount(labels)
    if blocks <= len(counts):
        return labels * blocks // len(counts)
    # Each further block goes to the class whose blocks are largest so far.
    claimants = np.repeat(np.arange(len(counts)), np.minimum(counts - 1, blocks))
    held = np.arange(len(claimants)) - np.searchsorted(claimants, claimants) + 1
    winners = claimants[np.argsort(held / counts[claimants], kind="stable")[: blocks - len(counts)]]
    shares = 1 + np.bincount(winners, minlength=len(counts))
    sizes = np.concatenate(list(map(_even_sizes, counts, shares)))
    return _deal(sorted_at_random(labels, random), np.arange(blocks), sizes)


def _dirichlet(
    labels: np.ndarray, blocks: int, alpha: float, random: np.random.Generator
) -> np.ndarray:
    """Spread each class over the blocks in proportions drawn from Dirichlet(alpha)."""
    counts = np.bincount(labels)
    sizes = random.multinomial(counts, random.dirichlet(np.full(blocks, alpha), len(counts)))
    order = sorted_at_random(labels, random)
    owners = _deal(order, np.tile(np.arange(blocks), len(counts)), sizes.ravel())
    # Empty blocks take one row each, from blocks that have another.
    order = sorted_at_random(owners, random)
    spare = order[1:][np.diff(owners[order]) == 0]
    empty = np.flatnonzero(sizes.sum(axis=0) == 0)
    owners[random.choice(spare, len(empty), replace=False)] = empty
    return owners


def _deal(order: np.ndarray, takers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return each row's block, when `takers` take `sizes` rows in turn from `order`."""
    owners = np.empty_like(order)
    owners[order] = np.repeat(takers, sizes)
    return owners


def _even_sizes(rows: int, parts: int) -> np.ndarray:
    return rows // parts + (np.arange(parts) < rows % parts)


def _cut(rows: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    return [rows[start:stop] for start, stop in pairwise([0, *sizes.cumsum().tolist()])]
