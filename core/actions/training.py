"""Learning merges over episodes of integer cells."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from tokenmill.actions import reference
from tokenmill.actions.cells import cell_chunks, check_bins, to_atoms, whole_number
from tokenmill.actions.vocabulary import ActionVocabulary
from tokenmill.arrays.ragged import Ragged
from tokenmill.errors import InputError
from tokenmill.io.cores import available_cores
from tokenmill.progress import stage
from tokenmill.training.bpe import learn_merges

_CHUNK_ROWS = 1 << 13  # small enough that checking a chunk stays in the processor's cache


def train_bpe(
    episodes: Iterable[ArrayLike],
    bins: Iterable[int],
    *,
    vocab_size: int,
    max_token_cells: int,
    backend: Literal["auto", "native", "python"] = "auto",
    threads: int = 0,
    progress: bool = False,
) -> tuple[ActionVocabulary, dict[str, Any]]:
    """Learn a vocabulary of at most `vocab_size` ids from integer arrays [steps, dimensions], and report on it.

    Each step takes the most frequent adjacent pair, the smallest (left, right) on ties. Merges cross time steps but
    never episodes, and span at most `max_token_cells` cells. All backends learn the same merges. `threads` (0 for every
    core) check and flatten the episodes while more are read. `progress` draws a bar on stderr.
    """
    bins = check_bins(bins)
    limit = whole_number(vocab_size, "vocab_size, which includes an id for every bin,", least=sum(bins)) - sum(bins)
    max_token_cells = whole_number(max_token_cells, "max_token_cells", least=1)
    if backend not in ("auto", "native", "python"):
        raise InputError(f'There is no backend {backend!r}. Choose "auto", "native" or "python".')
    atoms, actions = _read(episodes, bins, whole_number(threads, "threads", least=0) or available_cores())
    with _reporting(limit, progress) as advance:
        if backend == "python":
            rows = (row.tolist() for row in atoms)
            merges, tokens, skipped = reference.learn(rows, sum(bins), limit, max_token_cells, advance)
            vocabulary = ActionVocabulary(bins, merges)
        else:
            weights, sizes = np.ones(len(atoms), np.int64), np.ones(sum(bins), np.int64)
            learned = learn_merges(atoms, weights, sizes, limit=limit, max_size=max_token_cells, advance=advance)
            vocabulary = ActionVocabulary(bins, learned.pairs)
            tokens, skipped = int(learned.usage.sum()), learned.oversized
    return vocabulary, {
        "episodes": len(atoms),
        "actions": actions,
        "atoms": sum(bins),
        "merges": vocabulary.vocab_size - sum(bins),
        "vocab_size": vocabulary.vocab_size,
        "cells": len(atoms.data),
        "tokens_per_action_initial": len(atoms.data) / actions,
        "tokens_per_action": tokens / actions,
        "compression": len(atoms.data) / tokens,
        "max_token_cells": max_token_cells,
        "max_token_cells_observed": int(vocabulary._spans.max()),
        "oversized_pairs_skipped": skipped,
        "trainer": "python" if backend == "python" else "native",
    }


def _read(episodes: Iterable[ArrayLike], bins: tuple[int, ...], threads: int) -> tuple[Ragged, int]:
    """Return each episode's atoms, and the number of rows. Only a chunk for each thread is held as cells."""
    parts: list[Ragged] = []
    waiting: deque[Future[Ragged]] = deque()
    count = rows = 0
    with ThreadPoolExecutor(threads) as pool:
        for cells, offsets in cell_chunks(episodes, _CHUNK_ROWS):
            waiting.append(pool.submit(to_atoms, cells, offsets, bins, _numbered_from(count)))
            count, rows = count + len(offsets) - 1, rows + len(cells)
            if len(waiting) > threads:
                parts.append(waiting.popleft().result())
        parts += [future.result() for future in waiting]
    if not parts:
        raise InputError("There are no episodes. Give at least one.")
    return Ragged.concat(parts), rows


def _numbered_from(first: int) -> Callable[[int], str]:
    return lambda index: f"episode {first + index}"


@contextmanager
def _reporting(total: int, draw: bool) -> Iterator[Callable[[int], object]]:
    if not draw:
        with stage("Merging", total, "merges") as advance:
            yield advance
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True)) as bar:
        task = bar.add_task("Merging", total=total)
        yield lambda merges: bar.advance(task, merges)
