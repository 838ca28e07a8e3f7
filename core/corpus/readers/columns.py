"""From Arrow's batches of columns to rows, for both Parquet and Arrow files."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tokenmill.corpus import items
from tokenmill.corpus.blocks import CheckedFile
from tokenmill.corpus.fields import Fields, same_name
from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.items import Bad, Item, ReadRequest, Row, unknown
from tokenmill.corpus.streams import IS_LFS_POINTER
from tokenmill.io.files import LFS_POINTER
from tokenmill.io.remote_failures import is_passing

BATCH_ROWS = 256  # a value stored once may fill every row, so a batch's size on disk says little

_NO_PYTHON_FORM = (ValueError, OverflowError, KeyError)  # the last is for an unknown time zone


def needed_columns(names: Sequence[str], request: ReadRequest) -> list[str] | None:
    """Leave out columns such as images and embeddings when the text is a column of its own."""
    has_text = any(same_name(name, field) for name in names for field in request.text_fields)
    if request.other_fields is None or not has_text:
        return None
    wanted = [*request.text_fields, *request.other_fields]
    wanted += [field.partition(".")[0] for field in wanted]
    return [name for name in names if any(same_name(name, field) for field in wanted)]


def rows_of(batch: Any, first: int) -> list[Item]:
    """Convert a batch, or each of its rows alone when one of them is at fault."""
    problem = items.TOO_LARGE
    if batch.nbytes <= items.MAX_RECORD_BYTES:
        try:
            return [Row(number, fields) for number, fields in enumerate(_records(batch), first)]
        except UnicodeDecodeError:
            problem = "a string is not valid UTF-8. Correct or remove the row."
    if len(batch) == 1:
        return [Bad(first, problem)]
    return [item for row in range(len(batch)) for item in rows_of(batch.slice(row, 1), first + row)]


def damaged(kind: str, error: Exception) -> str:
    if is_passing(error):
        raise error
    return f"not a whole {kind} file ({str(error).strip()}). Download or copy the file again."


def unopened(file: InputFile, problem: str) -> Bad:
    is_pointer = CheckedFile(file).read(len(LFS_POINTER)) == LFS_POINTER
    return Bad(1, IS_LFS_POINTER, unknown) if is_pointer else Bad(1, problem, lambda: file.size)


def _records(batch: Any) -> list[Fields]:
    records: list[Fields] = [{} for _ in range(len(batch))]
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        try:
            values = column.to_pylist()
        except _NO_PYTHON_FORM:
            values = map(_value, column)
        for record, value in zip(records, values, strict=True):
            record[name] = value
    return records


def _value(scalar: Any) -> Any:
    """Return a value as Python holds it, with text for each part of it that Python cannot hold."""
    import pyarrow

    try:
        return scalar.as_py()
    except UnicodeDecodeError:
        raise
    except _NO_PYTHON_FORM:
        pass
    match scalar:
        case pyarrow.StructScalar():
            return {field.name: _value(scalar[index]) for index, field in enumerate(scalar.type)}
        case pyarrow.MapScalar():
            return [(_value(pair[0]), _value(pair[1])) for pair in scalar.values]
        case pyarrow.ListScalar():
            return [_value(item) for item in scalar.values]
        case pyarrow.TimestampScalar():
            return _timestamp(scalar.value, scalar.type.unit, scalar.type.tz)
        case pyarrow.Date32Scalar() | pyarrow.Date64Scalar():
            return str(np.datetime64(scalar.value // (1 if scalar.type.bit_width == 32 else 86_400_000), "D"))
        case pyarrow.Time64Scalar() if scalar.type.unit == "ns":  # cut to microseconds, as it is with pandas installed
            return _value(pyarrow.scalar(scalar.value // 1000, pyarrow.time64("us")))
        case _ if isinstance(scalar.value, pyarrow.Scalar):  # a dictionary's entry, a union or an extension type
            return _value(scalar.value)
    return f"{scalar.value} {scalar.type.unit}"  # a duration


def _timestamp(count: int, unit: Any, zone: str | None) -> str:
    """With pandas installed, pyarrow does hold nanoseconds. They are spelled as it would, so that ids are the same."""
    import pyarrow

    if unit == "ns":
        with suppress(*_NO_PYTHON_FORM):
            text = pyarrow.scalar(count // 1000, pyarrow.timestamp("us", zone)).as_py().isoformat("T", "microseconds")
            return f"{text[:26]}{count % 1000:03}{text[26:]}"
    return f"{np.datetime64(count, unit)}{'+00:00' if zone else ''}"
