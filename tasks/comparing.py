"""Choosing held-out text, and measuring tokenizers on it.

This work runs in the flow's own process and is never reused: speeds are comparable only on one machine at one time,
and the chosen text stays out of the store, where a takedown would have to find it.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tokenmill import progress
from tokenmill.arrays.documents import Documents
from tokenmill.cleaning.reading import read_edited
from tokenmill.cleaning.sieve import Sieve
from tokenmill.cleaning.takedowns import Takedowns
from tokenmill.compare.heldout import choose, mark_seen
from tokenmill.compare.measure import Measurement, measure
from tokenmill.compare.probe import Probe
from tokenmill.corpus.inputs import Corpus, Unit
from tokenmill.corpus.options import Reading
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError
from tokenmill.sampling.sample import Sample
from tokenmill.storage.records import Artifact
from tokenmill.storage.store.base import Store
from tokenmill.tasks.batches import local_task
from tokenmill.tasks.steps import Declaration, Step, Unkeyed
from tokenmill.tokenizer.engine import Engine


@local_task
def choose_text(
    corpus: Corpus,
    samples: Sequence[Sample],
    reading: Reading,
    domain_bytes: int,
    workers: int,
    takedowns: Takedowns,
    sieve: Callable[[Unit], Sieve] | None = None,
) -> tuple[Documents, Tally]:
    total = Tally()

    def read(unit: Unit) -> tuple[Documents | None, Tally]:
        tally = Tally()
        batches = takedowns.sift(read_edited(unit, reading, tally), tally)
        if sieve:
            batches = sieve(unit).sift(batches)
        chosen = choose((mark_seen(batch, samples) for batch in batches), domain_bytes)
        advance(unit.size)
        return chosen, tally

    def parts() -> Iterator[Documents]:
        for chosen, tally in pool.map(read, corpus.units):
            total.add(tally)
            yield from [chosen] if chosen else []

    size = sum(unit.size for unit in corpus.units)
    with progress.stage("Choosing held-out text", size) as advance, ThreadPoolExecutor(workers) as pool:
        documents = choose(parts(), domain_bytes)
    if documents is None:
        raise InputError("There is no document to measure on. Check the corpus, and --where.")
    return documents, total


class Measure(Step[Measurement]):
    declaration = Declaration("measure", 1, "measure {ref}", "Measuring", (), "measurement", reusable=False, local=True)
    ref: str
    tokenizer: Artifact
    engine: Unkeyed[Engine]
    probe: Unkeyed[Probe]

    def run(self, store: Store, folder: Path) -> Measurement:
        return measure(self.engine, self.probe)
