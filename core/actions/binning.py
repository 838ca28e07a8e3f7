"""Turning float actions into cells, one dimension at a time, and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np

from tokenmill.arrays.ragged import Array
from tokenmill.errors import InputError
from tokenmill.io.files import read_json, write_json

SCHEMA = "tokenmill.action-bins.v1"
BINNING_FILE = "binning.json"

_LARGEST = 1e100  # squared errors of such values are still finite


def as_floats(steps: Array, place: str) -> Array:
    """Return float64 [steps, dimensions], or refuse a value that no bin could hold."""
    actions = steps.astype(np.float64)
    if not (usable := np.abs(actions) <= _LARGEST).all():
        step, dimension = divmod(int(usable.argmin()), actions.shape[1])
        value = "NaN" if np.isnan(actions[step, dimension]) else actions[step, dimension]
        raise InputError(
            f"{place}, step {step}, dimension {dimension}: the value is {value}. Correct it, or leave the episode out."
        )
    return actions


@dataclass(frozen=True)
class Binning:
    """In dimension d, cell c holds `edges[d][c] <= value < edges[d][c + 1]`, and decodes to `centers[d][c]`.

    The outer cells also take whatever lies beyond them.
    """

    method: str
    edges: Sequence[Array]
    centers: Sequence[Array]

    @classmethod
    def fit(cls, actions: Array, bins: Sequence[int], method: Literal["uniform", "quantile"]) -> Self:
        fit = _uniform if method == "uniform" else _quantile
        edges, centers = zip(
            *(fit(column + 0.0, count) for column, count in zip(actions.T, bins, strict=True)), strict=True
        )
        return cls(method, edges, centers)

    def cells(self, actions: Array) -> Array:
        columns = zip(self.edges, actions.T, strict=True)
        return np.stack([np.searchsorted(edges[1:-1], column, "right") for edges, column in columns], axis=1)

    def actions(self, cells: Array) -> Array:
        """Return float64 [steps, dimensions], with NaN for an inactive cell."""
        columns = [centers[column] for centers, column in zip(self.centers, cells.T, strict=True)]
        return np.where(cells < 0, np.nan, np.stack(columns, axis=1))

    def covers(self, actions: Array) -> bool:
        low, high = np.array([(edges[0], edges[-1]) for edges in self.edges]).T
        return bool(((low <= actions) & (actions <= high)).all())

    def write(self, path: Path) -> None:
        tables = {"edges": [row.tolist() for row in self.edges], "centers": [row.tolist() for row in self.centers]}
        write_json(path, {"schema": SCHEMA, "method": self.method, **tables})

    @classmethod
    def read(cls, path: Path, bins: Sequence[int]) -> Self:
        record = read_json(path)
        try:
            edges, centers = ([np.array(row, np.float64) for row in record[key]] for key in ("edges", "centers"))
            sound = record["schema"] == SCHEMA and all(
                (bounds.shape, middles.shape) == ((count + 1,), (count,))
                and np.isfinite([*bounds, *middles]).all()
                and (np.diff(bounds) >= 0).all()
                for bounds, middles, count in zip(edges, centers, bins, strict=True)
            )
            if sound:
                return cls(record["method"], edges, centers)
        except (KeyError, TypeError, ValueError, OverflowError):
            pass
        raise InputError(f"{path}: not a {SCHEMA} file with rising edges for the bins {list(bins)}. Restore it.")


def _uniform(values: Array, count: int) -> tuple[Array, Array]:
    low, high = values.min(), values.max()
    edges = np.append(np.minimum(low + (high - low) * (np.arange(count) / count), high), high)
    return edges, (edges[:-1] + edges[1:]) / 2


def _quantile(values: Array, count: int) -> tuple[Array, Array]:
    """A cell decodes to the middle of the values that it holds, so that a gripper's 0 and 1 come back exactly."""
    ranked = np.sort(values)
    edges = np.append(ranked[np.arange(count) * len(ranked) // count], ranked[-1])
    highest = np.append(ranked[np.maximum(np.searchsorted(ranked, edges[1:-1]) - 1, 0)], ranked[-1])
    return edges, (edges[:-1] + np.maximum(highest, edges[:-1])) / 2
