"""Reading episodes from .npy, .npz and Parquet files. Nothing is ever unpickled."""

import io
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from tokenmill.actions.cells import as_steps, ragged_row
from tokenmill.actions.options import EpisodeOptions
from tokenmill.arrays.ragged import Array
from tokenmill.corpus.blocks import CheckedFile
from tokenmill.corpus.fields import same_name
from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.streams import IS_LFS_POINTER
from tokenmill.errors import InputError
from tokenmill.io.files import LFS_POINTER
from tokenmill.io.remote_failures import is_passing

MAX_VALUES = 500_000_000
MAX_EPISODES = 1_000_000
"""Both are for one file, which is held whole."""

_BATCH_ROWS = 4096
_Labelled = Iterator[tuple[str, Array]]


@dataclass(frozen=True)
class Episode:
    file: InputFile
    record: int
    """Its number in the file, from 1."""
    label: str
    """What the file calls it: an index, or an array's name."""
    steps: Array

    @property
    def place(self) -> str:
        return _place(self.file, self.label)


def _place(file: InputFile, label: str) -> str:
    return f"{file.location}, episode {label}"


def read_episodes(file: InputFile, options: EpisodeOptions) -> Iterator[Episode]:
    """Yield arrays [steps, dimensions] of integers or floats."""
    if CheckedFile(file).read(len(LFS_POINTER)) == LFS_POINTER:
        raise InputError(f"{file.location}: {IS_LFS_POINTER}")
    values = 0
    try:
        for record, (label, steps) in enumerate(READERS[file.format](file, options), 1):
            _check_size(values := values + steps.size, file.location)
            if record > MAX_EPISODES:
                raise InputError(f"{file.location}: more than {MAX_EPISODES:,} episodes. Split it into several files.")
            yield Episode(file, record, label, as_steps(steps, _place(file, label)))
    except (
        ValueError,
        OSError,
        EOFError,
        RuntimeError,
        SyntaxError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        if isinstance(error, InputError) or is_passing(error):
            raise
        raise InputError(
            f"{file.location}: not a whole {file.format} file ({str(error).strip()}). Download or copy it again."
        ) from error


def _read_npy(file: InputFile, options: EpisodeOptions) -> _Labelled:
    return _split_array(_load(io.BufferedReader(CheckedFile(file)), file.location, file.size), None)


def _read_npz(file: InputFile, options: EpisodeOptions) -> _Labelled:
    with zipfile.ZipFile(io.BufferedReader(CheckedFile(file))) as archive:
        members = {m.filename.removesuffix(".npy"): m for m in archive.infolist() if m.filename.endswith(".npy")}

        def load(name: str) -> Array:
            with archive.open(members[name]) as stream:
                return _load(stream, f"{file.location}, array {name}", members[name].file_size)

        action, episode = _columns(file, list(members), options, required=False)
        if action is None:
            for name in members:
                yield from _split_array(load(name), name)
        elif episode is None:
            yield from _split_array(load(action), None)
        else:
            actions, indexes = load(action), load(episode)
            if not indexes.ndim or indexes.shape not in (actions.shape[:1], (*actions.shape[:1], 1)):
                raise InputError(
                    f'{file.location}: "{episode}" must have one entry for each row of "{action}". Correct it.'
                )
            yield from ((label, _as_rows(actions[rows])) for label, rows in _group(indexes.ravel()))


def _parquet_columns(file: InputFile, options: EpisodeOptions) -> Any:
    """Read the action and the episode column. Sizes come from the rows: damaged metadata makes pyarrow abort."""
    import pyarrow.parquet

    reader = pyarrow.parquet.ParquetFile(CheckedFile(file), buffer_size=1 << 20, pre_buffer=False)
    names = list(_columns(file, reader.schema_arrow.names, options, required=True))
    batches, values = [], 0
    for batch in reader.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
        column = batch[names[0]]
        values += max(len(column), len(getattr(column, "values", ())))
        _check_size(values, file.location)
        batches.append(batch.select(names))
    return pyarrow.Table.from_batches(batches, pyarrow.schema(map(reader.schema_arrow.field, names)))


def _read_parquet(file: InputFile, options: EpisodeOptions) -> _Labelled:
    import pyarrow

    table = _parquet_columns(file, options)
    action, episode = table.column_names
    indexes, column = table[1], table[0].combine_chunks()
    if indexes.null_count or pyarrow.types.is_nested(indexes.type):
        row = int(indexes.is_null().to_numpy().argmax()) + 1
        raise InputError(f'{file.location}, row {row}: "{episode}" has no single value. Give every row its episode.')
    values, widths = column, np.ones(len(column), np.int64)
    if hasattr(column, "value_lengths"):
        values, widths = column.flatten(), column.value_lengths().fill_null(0).to_numpy()
    if not (pyarrow.types.is_integer(values.type) or pyarrow.types.is_floating(values.type)):
        raise InputError(f'{file.location}: "{action}" holds {column.type}. Give a list of numbers in each row.')
    episodes = list(_group(indexes.to_numpy()))
    width = int(np.bincount(widths).argmax()) if episodes else 1
    nulls = np.zeros(len(column), np.bool_)
    nulls[np.searchsorted(np.cumsum(widths), np.flatnonzero(values.is_null().to_numpy(False)), "right")] = True
    for label, rows in episodes:
        if len(wrong := np.flatnonzero(widths[rows] != width)):
            raise ragged_row(_place(file, label), int(wrong[0]), int(widths[rows[wrong[0]]]), width)
        if len(wrong := np.flatnonzero(nulls[rows])):
            raise InputError(
                f"{_place(file, label)}, step {wrong[0]}: a value is null or NaN. Correct or remove the row."
            )
    actions = values.to_numpy().reshape(len(column), width)
    yield from ((label, actions[rows]) for label, rows in episodes)


READERS: dict[str, Callable[[InputFile, EpisodeOptions], _Labelled]] = {
    "npy": _read_npy,
    "npz": _read_npz,
    "parquet": _read_parquet,
}
SUFFIXES = {"npy": "npy", "npz": "npz", "parquet": "parquet", "pq": "parquet"}


def _columns(file: InputFile, names: Sequence[str], options: EpisodeOptions, *, required: bool) -> tuple[Any, Any]:
    """Return the names of the action and the episode column; None for one that is optional and absent."""

    def find(flag: str, given: str | None, usual: list[str]) -> str | None:
        for wanted in [given] if given else usual:
            for name in sorted(names, key=lambda name: name != wanted):
                if same_name(name, wanted):
                    return name
        if given or required:
            found = ", ".join(names[:20]) or "none"
            raise InputError(
                f'{file.location}: no "{given or usual[0]}" (found {found}). Name it with --{flag}-column.'
            )
        return None

    action = find("action", options.action_column, ["action", "actions"])
    return action, find("episode", options.episode_column, ["episode_index", "episode"])


def _check_size(values: int, place: str) -> None:
    if values > MAX_VALUES:
        raise InputError(f"{place}: {values:,} values, and the limit is {MAX_VALUES:,}. Split it into several files.")


def _load(stream: IO[bytes], place: str, size: int) -> Array:
    """Read one array, after its header has shown that this is safe."""
    first_version = np.lib.format.read_magic(stream) == (1, 0)
    header = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
    shape, fortran_order, dtype = header(stream)
    if dtype.hasobject:
        raise InputError(
            f"{place}: it holds pickled objects, which are never loaded. Ragged rows are not allowed; "
            "save episodes of unequal length as separate arrays, with numpy.savez."
        )
    if dtype.kind not in "iuf":
        raise InputError(f"{place}: its values are {dtype}. Give integers or floats.")
    _check_size(math.prod(max(length, 1) for length in shape), place)
    if not 0 <= math.prod(shape) * dtype.itemsize <= size:
        raise ValueError("it is cut short")
    values = np.frombuffer(stream.read(math.prod(shape) * dtype.itemsize), dtype)
    return values.reshape(shape, order="F" if fortran_order else "C").astype(dtype.newbyteorder("="), copy=False)


def _as_rows(array: Array) -> Array:
    return array[:, None] if array.ndim == 1 else array


def _split_array(array: Array, name: str | None) -> _Labelled:
    """[steps] and [steps, dimensions] are one episode; [episodes, steps, dimensions] are several."""
    if array.ndim != 3:
        yield name or "0", _as_rows(array)
    else:
        yield from ((f"{name}[{index}]" if name else str(index), steps) for index, steps in enumerate(array))


def _group(indexes: Array) -> _Labelled:
    """Yield each episode's index and rows. The rows keep their order, and need not be next to each other."""
    labels, codes, counts = np.unique(indexes, return_inverse=True, return_counts=True)
    return zip(map(str, labels), np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1]), strict=False)
