"""Delimited text as people and spreadsheets save it: separators, titles, decimal commas."""

import bz2
import csv
import gzip
import io
import lzma
import math
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpigc.errors import InputError

DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
}
SAMPLED_ROWS = 200

_SEPARATORS = "\t;|, "  # in order of preference: the last two also occur inside cells
_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = {
    ".": re.compile(r"[-+−]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+−]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_DIGIT_SPACE = re.compile("[\u00a0\u202f']")
# A comment (but not a cell such as #N/A), or the attributes that NetworkX writes after a link.
_REMARK = re.compile(r"(^|[ \t])#(?!N/A|[A-Z/0]+[!?]).*|[ \t,;|]\"?\{.*", re.MULTILINE)
_EDGE_HEADERS = re.compile(
    r"source target|target source|to from|src (dst|dest)|from to|u v|i j|tail head|"
    r"(node|vertex|id)[ _]?[1aiu] (node|vertex|id)[ _]?[2bjv]|(from|source)\w+ (to|target)\w+"
)


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_bytes(path: str | Path) -> bytes:
    """Return a file's content, unpacked if its name ends in .gz, .bz2 or .xz."""
    try:
        return DECOMPRESSORS.get(Path(path).suffix.lower(), bytes)(Path(path).read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Paths are relative to the job file.") from None
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path} cannot be read: {error}. Is it a whole file?") from None


def read_text(path: str | Path) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None


def lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r".*\n|.+", text))


def split_rows(text: str, separator: str, path: str | Path) -> Iterator[Row]:
    """Yield the rows that are not blank, with their cells stripped and no empty ones at the end."""
    reader = csv.reader(lines(text), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Is a quote left open?") from None


def find_separator(text: str) -> str:
    """Return the first separator that most of the leading rows have outside quotes."""
    content = (line for line in lines(text) if line.strip() and not line.startswith("#"))
    sample = re.sub(r'"[^"]*"', "_", "".join(islice(content, SAMPLED_ROWS)))
    rows = [line.strip(" \n") for line in lines(sample)]
    counts = {separator: sum(separator in row for row in rows) for separator in _SEPARATORS}
    common = (separator for separator in _SEPARATORS if 2 * counts[separator] > len(rows))
    return next(common, max(",;\t|", key=counts.__getitem__))


def skip_titles(rows: list[Row]) -> list[Row]:
    """Drop the leading rows of words that do not have the table's width."""
    widths = Counter(len(row.cells) for row in reversed(rows[:SAMPLED_ROWS]))
    width = max(widths, key=widths.__getitem__, default=0)
    pairs = (row.cells[:2] for row in rows if len(row.cells) == width)
    names = {cell for pair in pairs for cell in pair if cell and not looks_numeric(cell)}
    for start, (_, cells) in enumerate(rows):
        filled = [cell for cell in cells if cell]
        fits = len(cells) == width and 2 * len(filled) >= width
        # A link between named nodes may lack the weight that the others have.
        is_link = {len(cells), width} == {2, 3} and not names.isdisjoint(cells[:2])
        if fits or is_link or looks_numeric(filled[0]):
            return rows[start:]
    return rows


def looks_numeric(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def find_decimal(rows: Iterable[Row]) -> str | None:
    """Return the decimal mark, if it is evident. A number such as 1,234 could have either."""
    votes: Counter[str] = Counter()
    for cell in (cell for row in rows for cell in row.cells if looks_numeric(cell)):
        marks = [mark for mark in cell if mark in ".,"]
        is_doubtful = any(pattern.fullmatch(cell) for pattern in _THOUSANDS.values())
        if len(set(marks)) == 2 or (len(marks) == 1 and not is_doubtful):
            votes[marks[-1]] += 1
    return max(votes, key=votes.__getitem__, default=None)


def usual_decimal(separator: str) -> str:
    return "," if separator == ";" else "."


def parse_number(cell: str, decimal: str = ".", *, thousands: bool = False) -> float:
    """Return the number in a cell, or NaN. `thousands` lets the other mark group the digits."""
    other = "," if decimal == "." else "."
    grouped = _DIGIT_SPACE.sub(other, cell)
    if other in grouped:
        is_clear = thousands or decimal in cell or other not in cell
        if not (is_clear and _THOUSANDS[decimal].fullmatch(grouped)):
            return math.nan
        cell = grouped.replace(other, "")
    try:
        return math.nan if "_" in cell else float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.nan


def read_rows(path: str | Path) -> list[Row]:
    """Return a small table's rows, without titles or `#` comments and with decimal points."""
    text = _REMARK.sub("", read_text(path))
    separator = find_separator(text)
    rows = _table(list(split_rows(text, separator, path)), path)
    if not rows:
        raise InputError(f"{path} has no rows.")
    if (find_decimal(rows[:SAMPLED_ROWS]) or usual_decimal(separator)) == ",":
        return [Row(line, [_with_point(cell) for cell in cells]) for line, cells in rows]
    return rows


def _table(rows: list[Row], path: str | Path) -> list[Row]:
    """Leave out the titles, and the row names that pandas and R write under an empty name."""
    table = skip_titles(rows)
    if len(table) < 2:
        return table
    titles = rows[: len(rows) - len(table)]
    is_numbered = all(row.cells[0] == str(number) for number, row in enumerate(table, 1))
    if titles and is_numbered and 1 < len(titles[-1].cells) == len(table[0].cells) - 1:
        raise InputError(
            f"{path}, line {table[0].line}: 1, 2, 3, … may be row names, as line "
            f"{titles[-1].line} is one cell short. If so, remove them (row.names = FALSE in R). "
            "If they are data, remove that line."
        )
    corner, *names = table[0].cells
    if (
        not corner
        and not any(map(looks_numeric, names))
        and all(len(row.cells) > 1 for row in table)
    ):
        return [Row(line, cells[1:]) for line, cells in table]
    return table


def _with_point(cell: str) -> str:
    return cell.replace(",", ".") if looks_numeric(cell) else cell


def read_edges(path: str | Path) -> list[tuple[str, str]]:
    """Return the pairs of node names in the first two columns of an edge list."""
    rows = read_rows(path)
    first, rest = rows[0].cells[:2], rows[1:]
    words_over_numbers = not any(map(looks_numeric, first)) and all(
        looks_numeric(cell) for row in rest for cell in row.cells[:2]
    )
    if _EDGE_HEADERS.fullmatch(" ".join(first).casefold()) or (rest and words_over_numbers):
        rows = rest
    for line, cells in rows:
        # Three words could be two names, of which one holds a space.
        is_annotated = len(cells) == 3 and (
            looks_numeric(cells[2]) or all(map(looks_numeric, cells[:2]))
        )
        are_names = all(cell.strip("-–—?%") for cell in cells[:2])
        if not ((len(cells) == 2 or is_annotated) and are_names):
            raise InputError(f"{path}, line {line}: expected the two nodes of one link.")
    return [(_node_name(cells[0]), _node_name(cells[1])) for _, cells in rows]


def _node_name(cell: str) -> str:
    """NumPy's `savetxt` writes node 3 as 3.000e+00."""
    cell = unicodedata.normalize("NFKC", cell) if cell.isdecimal() else cell
    is_whole = re.fullmatch(r"\d+\.0+|\d(\.\d+)?[eE]\+\d\d", cell) and float(cell).is_integer()
    return str(int(float(cell))) if is_whole else cell


def read_numbers(path: str | Path) -> np.ndarray:
    """Return a matrix of numbers, which may be infinite. A header row of words is skipped."""
    rows = read_rows(path)
    if len(rows) > 1 and all(math.isnan(parse_number(cell)) for cell in rows[0].cells):
        rows = rows[1:]
    width = len(rows[0].cells)
    if width > 2 and len(rows) > 1 and rows[0].cells == list(map(str, range(width))):
        raise InputError(
            f"{path}, line {rows[0].line}: 0, 1, 2, … may be column numbers. If so, remove the "
            "line (header=False in pandas). If it is data, write its first value as 0.0."
        )
    for line, cells in rows:
        if len(cells) != width:
            raise InputError(
                f"{path}, line {line}: {len(cells)} values, but line {rows[0].line} has {width}. "
                "Give every row the same number."
            )
    matrix = np.array([[parse_number(cell) for cell in row.cells] for row in rows])
    for row, column in np.argwhere(np.isnan(matrix))[:1]:
        line, cells = rows[row]
        raise InputError(
            f"{path}, line {line}, column {column + 1}: {cells[column]!r} is not a number."
        )
    return matrix
