"""Which row of a CSV or TSV file names the columns, and whether the names line up with them."""

import re
from pathlib import Path

from mpigc.data.readers.naming import fold
from mpigc.errors import InputError
from mpigc.textfiles import Row, looks_numeric, skip_titles

UNNAMED = "unnamed "
_COMMENT_MARK = re.compile(r"[#%]+|//")


def split_header(
    path: Path, rows: list[Row], separator: str, known: list[str], header: bool | None
) -> tuple[list[str], list[Row]]:
    """Return the names of the columns, and the rows of data."""
    named = _named_row(rows, separator, known) if header is not False else None
    rows = rows[_table_start(rows, separator, header) if named is None else named :]
    if len(rows) < (1 if header is False else 2):
        raise InputError(f"{path} has no rows of data.")
    line, cells = rows[0]
    if header is False:
        return [str(number + 1) for number in range(len(cells))], rows
    if header is None and named is None and _is_data(rows[0]):
        raise InputError(
            f"{path}, line {line}: this looks like data, not column names. Set data.header = false "
            "to call the columns 1, 2, 3, …, or data.header = true if these are their names."
        )
    names = _names(rows[0], separator)
    _refuse_shift(f"{path}, line {line}", names, rows[1:], separator)
    return [name or f"{UNNAMED}{number + 1}" for number, name in enumerate(names)], rows[1:]


def _refuse_shift(place: str, names: list[str], rows: list[Row], separator: str) -> None:
    """Nothing says which name is missing or spare, and a wrong guess would shift the others."""
    widths = [len(row.cells) for row in rows]
    if len(names) < min(widths):
        mend = (
            "Name every column. If the first holds row names, as from R's write.table, save "
            "with row.names = FALSE"
        )
    elif len(names) > max(widths) and (separator == " " or _COMMENT_MARK.fullmatch(names[0])):
        mend = "Give each column one name, and quote a name that holds a space"
    else:
        return
    raise InputError(
        f"{place}: the header has {len(names)} names, but line {rows[0].line} has {widths[0]} "
        f"cells. {mend}. If this is no header, set data.header = false."
    )


def _table_start(rows: list[Row], separator: str, header: bool | None) -> int:
    remarks = next((n for n, row in enumerate(rows) if not _is_remark(row)), len(rows))
    start = len(rows) - len(skip_titles(rows[remarks:]))
    # What was skipped as a comment, or for having a name too many or too few, may be the header.
    if header is not False and 0 < start < len(rows) and _is_data(rows[start]):
        fewest = max(2, len(rows[start].cells) - 1)
        return start - (len(_names(rows[start - 1], separator)) >= fewest)
    return start


def _named_row(rows: list[Row], separator: str, known: list[str]) -> int | None:
    """Find the row that holds the known names. A title or a comment may mention them too."""
    wanted = {fold(name) for name in known if not looks_numeric(name)}
    merits = {}
    for number, row in enumerate(rows if wanted else []):
        names = _names(row, separator)
        if wanted <= set(map(fold, names)):
            merits[number] = (len(names) == len(rows[-1].cells), len(names), not _is_remark(row))
        elif _is_data(row) and len(row.cells) >= max(3, len(rows[-1].cells)):
            break
    return max(merits, key=merits.__getitem__, default=None)


def _is_data(row: Row) -> bool:
    return 2 * sum(map(looks_numeric, row.cells)) >= len(row.cells)


def _is_remark(row: Row) -> bool:
    return row.cells[0].startswith("#") or bool(_COMMENT_MARK.fullmatch(row.cells[0]))


def _names(row: Row, separator: str) -> list[str]:
    """NumPy's `savetxt` writes its header as a comment. Between spaces, the mark is a cell."""
    first, *rest = row.cells
    if separator == " " and rest and _COMMENT_MARK.fullmatch(first):
        return rest
    return [first.removeprefix("# "), *rest]
