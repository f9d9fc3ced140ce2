"""CoNLL-U: sentences whose words are tagged with their part of speech."""

from pathlib import Path

from conllu.exceptions import ParseException
from conllu.parser import parse_line

from mpigc.data import text
from mpigc.data.labels import PADDING
from mpigc.data.raw import RawData
from mpigc.errors import InputError
from mpigc.textfiles import read_text

_FIELDS = ("id", "form", "lemma", "upos")


def read_conllu(path: Path) -> RawData:
    words = {word: number for number, word in enumerate(text.RESERVED)}
    tags: dict[str, int] = {}
    sentences = read_sentences(path)
    features = [[words.setdefault(w.lower(), len(words)) for _, w, _ in s] for s in sentences]
    for line, word, tag in (token for sentence in sentences for token in sentence):
        if tag == "_":
            raise InputError(f"{path}, line {line}: {word!r} has no tag in column 4 (UPOS).")
        tags[tag] = 0
    tags = {tag: number for number, tag in enumerate(sorted(tags))}
    targets = [[tags[tag] for _, _, tag in sentence] for sentence in sentences]
    first_lines = [sentence[0][0] for sentence in sentences]
    return RawData(
        str(path),
        text.pad(features, 0),
        text.pad(targets, PADDING),
        classes=list(tags),
        words=list(words),
        find_line=first_lines.__getitem__,
    )


def read_sentences(path: Path) -> list[list[tuple[int, str, str]]]:
    """Return the line, form and tag of each word. Multiword ranges and empty nodes are no words."""
    sentences: list[list[tuple[int, str, str]]] = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not (line := line.strip()) or line.startswith("#"):
            continue
        try:
            token = parse_line(line, _FIELDS)
            position, word, tag = token["id"], token["form"], token["upos"]
        except (ParseException, KeyError):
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
        sentences[-1].append((number, word, tag))
    if not sentences:
        raise InputError(f"{path} has no sentences.")
    return sentences
