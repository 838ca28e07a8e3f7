"""From episode files to an action tokenizer's folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.actions.binning import BINNING_FILE, Binning, as_floats
from tokenmill.actions.cells import as_cells, check_bins, ragged_row, to_atoms
from tokenmill.actions.episodes import Episode
from tokenmill.actions.options import DEFAULT_MERGES, MODEL_TYPE, ActionTrainOptions
from tokenmill.actions.tokenizer import ActionTokenizer
from tokenmill.actions.training import train_bpe
from tokenmill.arrays.ragged import Array, Ragged, offsets_of
from tokenmill.errors import CheckError, InputError
from tokenmill.io.files import JsonObject, write_json
from tokenmill.tokenizer.details import TokenizerDetails

SCHEMA = "tokenmill.action-report.v1"
REPORT_FILE = "report.json"


class ActionDetails(TokenizerDetails):
    bins: list[int]
    binning: str | None
    report: JsonObject  # what `train_bpe` returns


def fit_tokenizer(
    folder: Path, episodes: Sequence[Episode], options: ActionTrainOptions, threads: int
) -> ActionDetails:
    """Write the tokenizer, check it as it was written, and return its details."""
    bins, offsets = _bins(episodes, options), offsets_of([len(episode.steps) for episode in episodes])
    binning, error = None, None
    if episodes[0].steps.dtype.kind == "f":
        actions = np.concatenate([as_floats(episode.steps, episode.place) for episode in episodes])
        binning = Binning.fit(actions, bins, options.binning)
        cells = binning.cells(actions)
        error = _reconstruction_error(binning.actions(cells) - actions)
        binning.write(folder / BINNING_FILE)
        del actions
    else:
        cells = np.concatenate([as_cells(episode.steps, episode.place) for episode in episodes])
    atoms = to_atoms(cells, offsets, bins, lambda index: episodes[index].place)
    vocab_size = options.vocab_size or sum(bins) + DEFAULT_MERGES
    vocabulary, report = train_bpe(
        Ragged(cells, offsets),
        bins,
        vocab_size=vocab_size,
        max_token_cells=options.max_token_cells,
        backend=options.backend,
        threads=threads,
    )
    report |= {"reconstruction_error": error} if error else {}
    vocabulary.save(folder)
    # The backend stays out of the files, so that both give one digest.
    write_json(folder / REPORT_FILE, {"schema": SCHEMA, **{k: v for k, v in report.items() if k != "trainer"}})
    _check_round_trip(folder, atoms, report["compression"])
    short = f"The episodes ran out of pairs: the vocabulary has {vocabulary.vocab_size:,} ids, not {vocab_size:,}."
    return ActionDetails(
        vocab_size=vocabulary.vocab_size,
        model_type=MODEL_TYPE,
        lossless=binning is None,
        bins=bins,
        binning=binning.method if binning else None,
        report=report,
        warnings=[short] if vocabulary.vocab_size < vocab_size else [],
    )


def _bins(episodes: Sequence[Episode], options: ActionTrainOptions) -> list[int]:
    if not episodes:
        raise InputError("The files hold no episodes. Give at least one.")
    first = episodes[0]
    width = first.steps.shape[1]
    for episode in episodes:
        if episode.steps.shape[1] != width:
            raise InputError(f"{ragged_row(episode.place, 0, episode.steps.shape[1], width)} Compare {first.place}.")
        if (episode.steps.dtype.kind == "f") != (first.steps.dtype.kind == "f"):
            raise InputError(
                f"{episode.place}: its values are {episode.steps.dtype}, but {first.place} has {first.steps.dtype}. "
                "Give either integer cells or float actions throughout."
            )
    bins = options.bins * width if len(options.bins) == 1 else options.bins
    if len(bins) != width:
        raise InputError(
            f"--bins has {len(bins)} numbers, but the episodes have {width} dimensions. Give 1 or {width}."
        )
    if options.vocab_size and options.vocab_size < sum(bins):
        raise InputError(
            f"--vocab-size {options.vocab_size} is less than the {sum(bins):,} ids that the bins of {width} dimensions "
            "take. Raise it, or lower --bins."
        )
    return list(check_bins(bins))


def _reconstruction_error(errors: Array) -> dict[str, Any]:
    """Rounded, since the last digits of a sum depend on the order of the episodes."""

    def rounded(value: float) -> float:
        return float(f"{value:.6g}")

    squares, largest = np.square(errors).mean(axis=0), np.abs(errors).max(axis=0)
    return {
        "rmse": rounded(np.sqrt(squares.mean())),
        "max": rounded(largest.max()),
        "rmse_per_dimension": list(map(rounded, np.sqrt(squares))),
        "max_per_dimension": list(map(rounded, largest)),
    }


def _check_round_trip(folder: Path, atoms: Ragged, compression: float) -> None:
    table = ActionTokenizer.load(folder).vocabulary._table
    ids = table.apply(atoms).data
    if len(atoms.data) / len(ids) != compression or not np.array_equal(table.expand(ids, len(atoms.data)), atoms.data):
        raise CheckError(
            "The saved tokenizer does not encode the episodes as training did. This is a fault in tokenmill."
        )
