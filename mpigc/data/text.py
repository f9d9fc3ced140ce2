"""Words become token numbers: 0 pads a sentence and 1 stands for a rare or unseen word."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mpigc.data.raw import RawData
from mpigc.errors import InputError

RESERVED = ["<pad>", "<unk>"]
UNKNOWN = 1
LEAST_COUNT = 2  # rarer words train the entry for unknown ones
LONGEST_SENTENCE = 10_000
LARGEST_TOKEN = 10_000_000


def pad(sequences: Sequence[Any], filler: int) -> np.ndarray:
    lengths = np.array([len(sequence) for sequence in sequences])
    if lengths.max() > LONGEST_SENTENCE:
        raise InputError(
            f"Sequence {lengths.argmax() + 1} has {lengths.max():,} tokens, and the limit is "
            f"{LONGEST_SENTENCE:,}. Split it; in a file, a blank line ends a sentence."
        )
    values = np.concatenate(sequences)
    padded = np.full((len(sequences), lengths.max()), filler, np.result_type(values, np.int64))
    padded[np.arange(lengths.max()) < lengths[:, None]] = values
    return padded


def number_words(words: Sequence[str], vocabulary: list[str]) -> np.ndarray:
    numbers = {word: number for number, word in enumerate(vocabulary)}
    return np.array([numbers.get(word.lower(), UNKNOWN) for word in words], dtype=np.int64)


def share_vocabulary(
    train: RawData, rows: np.ndarray, test: RawData | None
) -> tuple[RawData, RawData | None]:
    """Renumber both texts by the words that recur in the training rows, commonest first."""
    assert train.words is not None
    counts = np.bincount(train.features[rows].ravel(), minlength=len(train.words))
    counts[: len(RESERVED)] = 0
    common = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= LEAST_COUNT)]
    vocabulary = RESERVED + [train.words[word] for word in common]
    return renumber(train, vocabulary), test and renumber(test, vocabulary)


def renumber(raw: RawData, vocabulary: list[str]) -> RawData:
    if raw.words is None:
        raise InputError(f"{raw.origin} must be CoNLL-U text, as the training data is.")
    features = number_words(raw.words, vocabulary)[raw.features]
    return replace(raw, features=features, words=vocabulary)


def numbered_vocabulary(raw: RawData) -> list[str]:
    """Name the tokens of a user's arrays, which are numbered already."""
    largest = max(_largest_token(part) for part in (raw, raw.test) if part is not None)
    return list(map(str, range(largest + 1)))


def _largest_token(raw: RawData) -> int:
    tokens = raw.features
    is_matrix = isinstance(tokens, np.ndarray) and tokens.ndim == 2 and tokens.dtype.kind in "iu"
    if not (is_matrix and tokens.min() >= 0 and tokens.max() <= LARGEST_TOKEN):
        raise InputError(
            f"{raw.origin}: with data.tokens, each row's features must be a sequence of integers "
            f"from 0 to {LARGEST_TOKEN:,}."
        )
    return int(tokens.max())
