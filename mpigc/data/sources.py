"""Reading whatever `data.source` and `data.test` name."""

from dataclasses import replace
from pathlib import Path

from mpigc import plugins
from mpigc.data.generated import generate
from mpigc.data.named import read_named
from mpigc.data.raw import RawData
from mpigc.data.readers import read_path
from mpigc.job.data import GENERATED, NAMES, DataTable


def read_source(
    table: DataTable, *, classification: bool, blocks: int, seed: int
) -> tuple[RawData, RawData | None]:
    """Return the training rows, and the test rows unless they are to be held out from those."""

    def read(source: str, table: DataTable) -> RawData:
        if source in GENERATED:
            return generate(source, table.options, blocks, seed)
        if source in NAMES:
            return read_named(source)
        if plugins.is_reference(source):
            from mpigc.data.readers.own import read_own

            return read_own(source, table, classification)
        return read_path(Path(source), table, classification)

    train = read(table.source, table)
    test = None if table.test_fraction else train.test
    if table.test:
        test = read(table.test, _same_columns(table, train))
        test = test.test or test
    if train.first_index is not None:
        from mpigc.data.readers.libsvm import align

        train, test = align(train, test)
    return replace(train, test=test), test


def _same_columns(table: DataTable, train: RawData) -> DataTable:
    """Ask a test file for the training file's columns, in their order."""
    columns = {"features": train.feature_names, "target": train.target_names, "ignore": None}
    return table.model_copy(update={"group": None} | (columns if train.feature_names else {}))
