"""Parquet, a few rows at a time. A range holds the row groups that start in its share of the file."""

from collections.abc import Iterator
from typing import Any

from tokenmill.corpus import items
from tokenmill.corpus.blocks import CheckedFile
from tokenmill.corpus.inputs import RANGE_BYTES, InputFile
from tokenmill.corpus.items import Bad, Item, ReadRequest, unknown
from tokenmill.corpus.readers.columns import BATCH_ROWS, damaged, needed_columns, rows_of, unopened

_BATCH_BYTES = 4 << 20


def read_parquet(file: InputFile, request: ReadRequest) -> Iterator[Item]:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(
            CheckedFile(file), buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        columns = needed_columns(table.schema_arrow.names, request)
        groups = [table.metadata.row_group(index) for index in range(table.num_row_groups)]
        if sum(group.num_rows for group in groups) != table.metadata.num_rows:
            raise pyarrow.ArrowInvalid("its counts of rows disagree")
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        problem = damaged("Parquet", error)
        if not request.part:  # the other ranges would only count it again
            yield unopened(file, problem)
        return
    # Sizes before compression, since asking for a column's own size aborts the process if the footer is damaged.
    sizes = [max(1, group.total_byte_size) for group in groups]
    number, start, total = 1, 0, sum(sizes)
    for index, (group, size) in enumerate(zip(groups, sizes, strict=True)):
        if group.num_rows > 0 and request.part in (None, start * file.size // total // RANGE_BYTES):
            yield from _read_group(table, index, columns, number)
        number, start = number + max(0, group.num_rows), start + size


def _read_group(table: Any, index: int, columns: list[str] | None, number: int) -> Iterator[Item]:
    import pyarrow

    group = table.metadata.row_group(index)
    last, row_bytes = number + group.num_rows - 1, max(0, group.total_byte_size) // group.num_rows + 1
    if row_bytes > items.MAX_RECORD_BYTES:
        yield Bad(number, f"from here to row {last}, {items.TOO_LARGE}", unknown, last)
        return
    rows = min(BATCH_ROWS, _BATCH_BYTES // row_bytes + 1)
    try:
        for batch in table.iter_batches(rows, [index], columns, use_threads=False):
            yield from rows_of(batch, number)
            number += len(batch)
        if number <= last:
            raise pyarrow.ArrowInvalid("rows are missing")
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        yield Bad(number, f"from here to row {last}, {damaged('Parquet', error)}", unknown, last)
