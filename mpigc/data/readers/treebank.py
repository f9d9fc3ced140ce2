"""CoNLL-U: sentences whose words are tagged with their part of speech."""

from itertools import chain
from pathlib import Path
from typing import NamedTuple

from conllu.exceptions import ParseException
from conllu.parser import parse_line

from mpigc.data import text
from mpigc.data.labels import PADDING
from mpigc.data.raw import RawData
from mpigc.errors import InputError
from mpigc.textfiles import read_text

_FIELDS = ("id", "form", "lemma", "upos")


class Word(NamedTuple):
    line: int
    form: str
    tag: str


def read_conllu(path: Path) -> RawData:
    sentences = read_sentences(path)
    words = list(chain.from_iterable(sentences))
    for word in (word for word in words if word.tag == "_"):
        raise InputError(f"{path}, line {word.line}: {word.form!r} has no tag in column 4 (UPOS).")
    forms = _numbered([*text.RESERVED, *(word.form.lower() for word in words)])
    tags = _numbered(sorted({word.tag for word in words}))
    first_lines = [sentence[0].line for sentence in sentences]
    return RawData(
        str(path),
        text.pad([[forms[word.form.lower()] for word in sentence] for sentence in sentences], 0),
        text.pad([[tags[word.tag] for word in sentence] for sentence in sentences], PADDING),
        classes=list(tags),
        words=list(forms),
        find_line=first_lines.__getitem__,
    )


def read_sentences(path: Path) -> list[list[Word]]:
    """Multiword ranges and empty nodes are not words of a sentence, and have no tags to learn."""
    sentences: list[list[Word]] = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not (line := line.strip()) or line.startswith("#"):
            continue
        try:
            position, form, _, tag = parse_line(line, _FIELDS).values()
        except (ParseException, ValueError):
            raise InputError(
                f"{path}, line {number}: expected a word's number, form, lemma and tag, "
                "separated by tabs."
            ) from None
        if isinstance(position, tuple):
            continue
        if position == 1:
            sentences.append([])
        if not sentences or position != len(sentences[-1]) + 1:
            raise InputError(f"{path}, line {number}: a sentence's words must count 1, 2, 3, …")
        sentences[-1].append(Word(number, form, tag))
    if not sentences:
        raise InputError(f"{path} has no sentences.")
    return sentences


def _numbered(names: list[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(dict.fromkeys(names))}
