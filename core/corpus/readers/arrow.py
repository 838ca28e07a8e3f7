"""Arrow's stream format, in which `datasets` saves and caches, and its file format (Feather 2)."""

from collections.abc import Iterator
from typing import Any

from tokenmill.corpus.blocks import CheckedFile
from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.items import Bad, DamageError, Item, ReadRequest
from tokenmill.corpus.readers.columns import BATCH_ROWS, damaged, needed_columns, rows_of, unopened

_FILE_MAGIC = b"ARROW1"
_INDEX = (
    "this is an index that `datasets` keeps for a shuffle or a filter, not the data. "
    "Save the dataset with save_to_disk, and give that folder."
)


class _Source(CheckedFile):
    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        self.size = file.size

    def read(self, size: int = -1) -> bytes:
        """A damaged length may ask for more bytes than there is memory."""
        return super().read(min(size, max(0, self.size - self.tell())))


def read_arrow(file: InputFile, request: ReadRequest) -> Iterator[Item]:
    import pyarrow

    source = _Source(file)
    is_stream = source.read(len(_FILE_MAGIC)) != _FILE_MAGIC
    source.seek(0)
    try:
        reader = pyarrow.ipc.open_stream(source) if is_stream else pyarrow.ipc.open_file(source)
        names = reader.schema.names
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        yield unopened(file, damaged("Arrow", error))
        return
    if names == ["indices"]:
        yield Bad(1, _INDEX, lambda: file.size)
        return
    columns = needed_columns(names, request)
    chosen = [index for index, name in enumerate(names) if columns is None or name in columns]
    number, done = 1, 0
    try:
        for whole in _stream(reader, source) if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
            batch = whole.select(chosen)
            batch.validate(full=True)  # the format has no checksums, and a wrong offset would crash the process
            for start in range(0, len(batch), BATCH_ROWS):
                yield from rows_of(batch.slice(start, BATCH_ROWS), number + start)
            number, done = number + len(batch), source.tell()
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        yield Bad(number, damaged("Arrow", error), lambda: file.size - done or None)
    except DamageError as error:
        yield error.at(number)


def _stream(reader: Any, source: _Source) -> Iterator[Any]:
    """pyarrow stops in silence both at the mark that ends a stream and where the bytes run out."""
    end = source.tell()
    for batch in reader:
        end = source.tell()
        yield batch
    if source.tell() - end not in (4, 8):  # the mark's two forms
        raise DamageError("the Arrow stream is cut short, or its writer was not closed. Copy or write the file again.")
    if source.tell() < source.size:
        problem = "more bytes follow the end of the Arrow stream. Restore the file, or keep each stream in its own."
        raise DamageError(problem, lambda: source.size - source.tell())
