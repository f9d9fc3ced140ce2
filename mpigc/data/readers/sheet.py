"""The cells of a CSV or TSV file, read with pandas and refused by line and column."""

import io
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd

from mpigc import textfiles
from mpigc.data.readers.header import UNNAMED, split_header
from mpigc.errors import InputError
from mpigc.textfiles import Row, looks_numeric, parse_number

_MISSING = {"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>", "\\n"}
_UNITS = "%$€£¥ \u00a0"
_STRAY_SHARE = 0.05  # words this rare among numeric labels are slips, not classes


@dataclass
class Sheet:
    path: Path
    body: str  # the text from the first row of data on
    first_line: int
    separator: str
    decimal: str
    thousands: bool  # whether the decimal mark is sure, so that the other one may group digits
    names: list[str]
    sample: list[Row]

    @classmethod
    def open(
        cls, path: Path, text: str, known: list[str], header: bool | None, decimal: str | None
    ) -> "Sheet":
        """Find the table in `text`. A row that holds all the `known` names is its header."""
        separator = textfiles.find_separator(text)
        rows = list(islice(textfiles.split_rows(text, separator, path), textfiles.SAMPLED_ROWS))
        names, rows = split_header(path, rows, separator, known, header)
        start = sum(map(len, islice(textfiles.lines(text), rows[0].line - 1)))
        decimal = decimal or textfiles.find_decimal(rows)
        mark = decimal or textfiles.usual_decimal(separator)
        return cls(path, text[start:], rows[0].line, separator, mark, bool(decimal), names, rows)

    def read(self, words: list[int]) -> pd.DataFrame:
        """Return the rows that are not blank. The columns in `words` stay text."""
        width = len(self.names)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", pd.errors.ParserWarning)  # it would drop cells
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)
                frame = self._parse(self._widest(), words)
        except (pd.errors.ParserError, pd.errors.ParserWarning):
            self._refuse_ragged()
        if frame.iloc[:, width:].notna().any(axis=None):
            self._refuse_ragged()
        maybe_blank = frame[frame[0].isna() | (frame[0].dtype.kind == "O")]
        for column in frame:
            if maybe_blank.empty:
                break
            cells = maybe_blank[column]
            maybe_blank = maybe_blank[cells.isna() | (cells.astype(str).str.strip() == "")]
        return frame.drop(maybe_blank.index)

    def numbers(self, frame: pd.DataFrame, column: int, mend: str) -> np.ndarray:
        cells = frame[column]
        if cells.dtype.kind in "biuf":
            values = cells.to_numpy(np.float64)
        else:
            codes, distinct = pd.factorize(cells, use_na_sentinel=False)
            values = np.array([self._number(cell) for cell in distinct])[codes]
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            self._refuse_cell(row, column, mend if np.isnan(values).all() else "")
        return values

    def labels(self, frame: pd.DataFrame, column: int) -> np.ndarray:
        """Return numbers if every cell is one, so that 1, +1 and 1.0 agree, or else words."""
        codes, distinct = pd.factorize(frame[column].fillna(""))
        words = np.array([" ".join(word.split()) for word in distinct], dtype=object)
        for row in np.flatnonzero(np.array([w.casefold() in _MISSING for w in words])[codes])[:1]:
            self._refuse_cell(row, column, "")
        values = np.array([parse_number(word, self.decimal) for word in words])
        is_word = ~np.isfinite(values)[codes]
        if not is_word.any() and np.abs(values).max() < 2**53:
            return values[codes]
        if 0 < is_word.mean() <= _STRAY_SHARE:
            self._refuse_cell(int(is_word.argmax()), column, "The other labels are numbers.")
        spellings: dict[str, str] = {}
        for code, word in enumerate(words):
            first = spellings.setdefault(word.casefold(), word)
            if first != word and len(word) > 1:  # single letters may well be classes
                raise InputError(
                    f"{self._place(int((codes == code).argmax()), column)}: {word!r} and {first!r} "
                    "differ only in case. Spell them alike, or more differently."
                )
        return words.astype(str)[codes]

    def is_margin(self, frame: pd.DataFrame, column: int) -> bool:
        """Say whether a column has neither a name nor a value."""
        return self.names[column].startswith(UNNAMED) and bool(frame[column].isna().all())

    def row(self, index: int) -> Row:
        return next(islice(self._rows(), index, None))

    def _rows(self) -> Iterator[Row]:
        for line, cells in textfiles.split_rows(self.body, self.separator, self.path):
            yield Row(line + self.first_line - 1, cells)

    def _widest(self) -> int:
        """Count the cells of the first row with its empty ones, and leave room for one more."""
        first = next(textfiles.lines(self.body))
        is_padded = self.separator != " " and first.rstrip("\n").endswith(self.separator)
        return max(len(self.names), first.count(self.separator) + 1 if is_padded else 0) + 1

    def _parse(self, width: int, words: list[int]) -> pd.DataFrame:
        return pd.read_csv(
            io.BytesIO(self.body.encode()),
            sep=r"\s+" if self.separator == " " else self.separator,
            decimal=self.decimal if self.decimal != self.separator else ".",
            names=range(width),
            dtype=dict.fromkeys(words, str),
            index_col=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
        )

    def _number(self, cell: object) -> float:
        if not isinstance(cell, str):
            return float(cell)  # type: ignore[arg-type]
        if (word := cell.strip().casefold()) in ("true", "false"):
            return float(word == "true")
        return parse_number(word, self.decimal, thousands=self.thousands)

    def _place(self, row: int, column: int) -> str:
        return f"{self.path}, line {self.row(row).line}, column {self.names[column]!r}"

    def _refuse_cell(self, row: int, column: int, mend: str) -> NoReturn:
        cell = "".join(self.row(row).cells[column : column + 1])
        if cell.casefold() in _MISSING:
            problem = f"the value is missing{f' ({cell!r})' if cell else ''}"
            mend = mend or "Fill it in, or remove the row."
        else:
            problem = f"{cell[:80]!r} is not a finite number"
            if not self.thousands and math.isfinite(
                parse_number(cell, self.decimal, thousands=True)
            ):
                problem = f"{cell!r} may have a decimal mark or a thousands separator"
                mend = 'Name the decimal mark: data.decimal = "." or ",".'
            elif cell != (bare := cell.strip(_UNITS)) and looks_numeric(bare):
                mend = "Save the column as plain numbers, without a percent or currency sign."
            elif looks_numeric(cell) and ("," if self.decimal == "." else ".") in cell[-4:]:
                mend = 'Use one decimal mark throughout, and name it: data.decimal = "." or ",".'
        raise InputError(f"{self._place(row, column)}: {problem}. {mend or 'Correct the cell.'}")

    def _refuse_ragged(self) -> NoReturn:
        last = self.sample[0]
        for last in self._rows():
            if len(last.cells) > len(self.names):
                raise InputError(
                    f"{self.path}, line {last.line}: {len(last.cells)} cells, but the table has "
                    f"{len(self.names)} columns. Quote a cell that holds {self.separator!r}."
                )
        raise InputError(
            f"{self.path}, line {last.line}: the table cannot be read this far. Close any open "
            f"quote, and remove any extra {self.separator!r} from the ends of rows."
        )
