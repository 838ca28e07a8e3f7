"""Parquet, a few rows at a time. A range holds the row groups that start in its share of the file."""

from collections.abc import Iterator
from typing import Any

from tokenmill.corpus import items
from tokenmill.corpus.blocks import CheckedFile
from tokenmill.corpus.fields import same_name
from tokenmill.corpus.inputs import RANGE_BYTES, InputFile
from tokenmill.corpus.items import Bad, Item, ReadRequest, Row, unknown
from tokenmill.corpus.streams import IS_LFS_POINTER
from tokenmill.io.files import LFS_POINTER
from tokenmill.io.locations import is_passing

_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 256  # a value stored once may fill every row, so a batch's size on disk says little


def read_parquet(file: InputFile, request: ReadRequest) -> Iterator[Item]:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(
            CheckedFile(file), buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        columns = _needed_columns(table.schema_arrow.names, request)
        groups = [table.metadata.row_group(index) for index in range(table.num_row_groups)]
        if sum(group.num_rows for group in groups) != table.metadata.num_rows:
            raise pyarrow.ArrowInvalid("its counts of rows disagree")
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        problem = _damaged(error)
        if not request.part:  # the other ranges would only count it again
            is_pointer = CheckedFile(file).read(len(LFS_POINTER)) == LFS_POINTER
            yield Bad(1, IS_LFS_POINTER, unknown) if is_pointer else Bad(1, problem, lambda: file.size)
        return
    # Sizes before compression, since asking for a column's own size aborts the process if the footer is damaged.
    sizes = [max(1, group.total_byte_size) for group in groups]
    number, start, total = 1, 0, sum(sizes)
    for index, (group, size) in enumerate(zip(groups, sizes, strict=True)):
        if group.num_rows > 0 and request.part in (None, start * file.size // total // RANGE_BYTES):
            yield from _read_group(table, index, columns, number)
        number, start = number + max(0, group.num_rows), start + size


def _needed_columns(names: list[str], request: ReadRequest) -> list[str] | None:
    """Leave out columns such as images and embeddings when the text is a column of its own."""
    has_text = any(same_name(name, field) for name in names for field in request.text_fields)
    if request.other_fields is None or not has_text:
        return None
    wanted = [*request.text_fields, *request.other_fields]
    wanted += [field.partition(".")[0] for field in wanted]
    return [name for name in names if any(same_name(name, field) for field in wanted)]


def _read_group(table: Any, index: int, columns: list[str] | None, number: int) -> Iterator[Item]:
    import pyarrow

    group = table.metadata.row_group(index)
    last, row_bytes = number + group.num_rows - 1, max(0, group.total_byte_size) // group.num_rows + 1
    if row_bytes > items.MAX_RECORD_BYTES:
        yield Bad(number, f"from here to row {last}, {items.TOO_LARGE}", unknown, last)
        return
    rows = min(_BATCH_ROWS, _BATCH_BYTES // row_bytes + 1)
    try:
        for batch in table.iter_batches(rows, [index], columns, use_threads=False):
            yield from _rows(batch, number)
            number += len(batch)
        if number <= last:
            raise pyarrow.ArrowInvalid("rows are missing")
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        yield Bad(number, f"from here to row {last}, {_damaged(error)}", unknown, last)


def _rows(batch: Any, first: int) -> list[Item]:
    """Convert a batch, or each of its rows alone when one of them is at fault."""
    problem = items.TOO_LARGE
    if batch.nbytes <= items.MAX_RECORD_BYTES:
        try:
            return [Row(number, fields) for number, fields in enumerate(batch.to_pylist(), first)]
        except UnicodeDecodeError:
            problem = "a string is not valid UTF-8. Correct or remove the row."
        except (ValueError, OverflowError) as error:
            problem = f"a value cannot be read ({error}). Correct or remove its column."
    if len(batch) == 1:
        return [Bad(first, problem)]
    return [item for row in range(len(batch)) for item in _rows(batch.slice(row, 1), first + row)]


def _damaged(error: Exception) -> str:
    if is_passing(error):
        raise error
    return f"not a whole Parquet file ({str(error).strip()}). Download or copy the file again."
