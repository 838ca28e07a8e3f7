"""Episodes of integer cells: their rules, and their atoms.

An episode is [steps, dimensions]. A column holds cells from 0 to its bins - 1, or -1 throughout if it is inactive. A
cell's atom is its value plus the bins of all earlier dimensions, so an atom also tells its dimension.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tokenmill.arrays.kernels import bare_kernel
from tokenmill.arrays.ragged import Array, Ragged, offsets_of
from tokenmill.errors import InputError
from tokenmill.training.options import MAX_VOCAB_SIZE

INACTIVE = -1


def whole_number(value: Any, name: str, *, least: int) -> int:
    try:
        if not isinstance(value, bool) and operator.index(value) >= least:
            return operator.index(value)
    except TypeError:
        pass
    raise InputError(f"{name} is {value!r}. Give a whole number of at least {least:,}.")


def check_bins(bins: Iterable[int]) -> tuple[int, ...]:
    checked = tuple(whole_number(n, "An entry of bins", least=1) for n in bins) if np.iterable(bins) else ()
    if not 0 < sum(checked) <= MAX_VOCAB_SIZE:
        raise InputError(f"Give bins as one number for each dimension, and at most {MAX_VOCAB_SIZE:,} in all.")
    return checked


def as_steps(episode: Any, place: str) -> Array:
    """Return an episode as [steps, dimensions], with at least one of each."""
    try:
        steps = np.asarray(episode)
    except ValueError:
        steps = np.empty(0, object)
    if steps.dtype == object and np.iterable(episode):
        widths = [len(list(row)) if np.iterable(row) else 1 for row in episode]
        for step, width in enumerate(widths):
            if width != widths[0]:
                raise ragged_row(place, step, width, widths[0])
    if steps.ndim != 2 or not steps.size:
        raise InputError(
            f"{place}: its shape is {list(steps.shape)}. Give [steps, dimensions], with at least one of each."
        )
    return steps


def ragged_row(place: str, step: int, width: int, expected: int) -> InputError:
    return InputError(
        f"{place}, step {step}: {width} values, where {expected} are expected. Give every row one for each dimension."
    )


def as_cells(episode: Any, place: str) -> Array:
    """Return an int64 copy, since an iterator may fill one buffer again and again."""
    steps = as_steps(episode, place)
    if steps.dtype.kind not in "iu":
        raise InputError(f"{place}: its values are {steps.dtype}. Give integer cells; bin floats first.")
    return (np.minimum(steps, 2**63 - 1) if steps.dtype == np.uint64 else steps).astype(np.int64)


def cell_chunks(episodes: Iterable[ArrayLike], max_chunk_rows: int = 1_000_000) -> Iterator[tuple[Array, Array]]:
    """Yield (cells, episode_offsets) of whole episodes: episode i is `cells[offsets[i]:offsets[i + 1]]`.

    `episodes` is read once. An episode longer than `max_chunk_rows` is a chunk of its own.
    """
    max_chunk_rows = whole_number(max_chunk_rows, "max_chunk_rows", least=1)
    pending: list[Array] = []
    rows = width = 0
    for number, episode in enumerate(episodes):
        cells = as_cells(episode, f"episode {number}")
        if cells.shape[1] != (width := width or cells.shape[1]):
            raise ragged_row(f"episode {number}", 0, cells.shape[1], width)
        if pending and rows + len(cells) > max_chunk_rows:
            yield np.concatenate(pending), offsets_of(list(map(len, pending)))
            pending, rows = [], 0
        pending.append(cells)
        rows += len(cells)
    if pending:
        yield np.concatenate(pending), offsets_of(list(map(len, pending)))


def to_atoms(cells: Array, offsets: Array, bins: Sequence[int], place: Callable[[int], str]) -> Ragged:
    """Check a chunk, and flatten each episode row by row over its active columns. `place` names an episode."""
    if cells.shape[1] != len(bins):
        raise ragged_row(place(0), 0, cells.shape[1], len(bins))
    atoms, ends = np.empty(cells.size, np.int32), np.zeros(len(offsets), np.int64)
    wrong = _flatten(np.require(cells, np.int64, ["C", "W"]), offsets, offsets_of(bins), atoms, ends)
    if wrong >= 0:
        row, dimension = divmod(wrong, len(bins))
        episode = int(np.searchsorted(offsets, row, "right")) - 1
        where = f"{place(episode)}, step {row - offsets[episode]}, dimension {dimension}"
        if INACTIVE in (cells[row, dimension], cells[offsets[episode], dimension]):
            raise InputError(f"{where}: -1 is mixed with other cells. An inactive dimension is -1 in every step.")
        raise InputError(
            f"{where}: the cell {cells[row, dimension]} is out of range (0 to {bins[dimension] - 1}). "
            "Correct it, or train with more bins."
        )
    if len(idle := np.flatnonzero(ends[1:] == ends[:-1])):
        raise InputError(f"{place(int(idle[0]))}: every dimension is inactive (-1). Leave the episode out.")
    return Ragged(atoms[: ends[-1]], ends)


@bare_kernel
def _flatten(cells: Array, offsets: Array, starts: Array, atoms: Array, ends: Array) -> int:
    """Fill `atoms` and each episode's end in it. Return the flat index of the first wrong cell, or -1."""
    count = 0
    for episode in range(len(offsets) - 1):
        first = cells[offsets[episode]]
        for row in range(offsets[episode], offsets[episode + 1]):
            step = cells[row]
            for dimension in range(len(step)):
                cell = step[dimension]
                if first[dimension] != INACTIVE and 0 <= cell < starts[dimension + 1] - starts[dimension]:
                    atoms[np.uint64(count)] = starts[dimension] + cell
                    count += 1
                elif first[dimension] != INACTIVE or cell != INACTIVE:
                    return row * len(step) + dimension
        ends[episode + 1] = count
    return -1


def from_atoms(atoms: Array, bins: Sequence[int], active_dims: ArrayLike | None) -> Array:
    """Undo `to_atoms` for one episode."""
    starts = offsets_of(bins)
    dimensions = np.searchsorted(starts, atoms, "right") - 1
    active = np.flatnonzero(np.bincount(dimensions)) if active_dims is None else _dimensions(active_dims, len(bins))
    if not len(atoms):
        return np.empty((0, len(bins)), np.int64)
    if len(atoms) % len(active) or (dimensions.reshape(-1, len(active)) != active).any():
        raise InputError(
            f"The ids are not whole steps over the dimensions {active.tolist()}. Give all of one episode's ids."
        )
    cells = np.full((len(atoms) // len(active), len(bins)), INACTIVE, np.int64)
    cells[:, active] = atoms.reshape(-1, len(active)) - starts[active]
    return cells


def _dimensions(active_dims: ArrayLike, count: int) -> Array:
    given = np.asarray(active_dims)
    if given.dtype == np.bool_ and given.shape == (count,):
        given = np.flatnonzero(given)
    if given.ndim != 1 or not given.size or given.dtype.kind not in "iu" or not 0 <= given.min() <= given.max() < count:
        raise InputError(f"Give active_dims as one or more dimensions from 0 to {count - 1}, or as a mask of {count}.")
    return np.unique(given).astype(np.int64)
