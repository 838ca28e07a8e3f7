"""The sources of growth: a corpus counted here, or contributions that were counted elsewhere."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.arrays.documents import as_keys
from tokenmill.arrays.ragged import Array
from tokenmill.corpus.blocks import ChangedError, fetch
from tokenmill.corpus.discover import single_file
from tokenmill.corpus.inputs import Corpus, InputFile, Unit
from tokenmill.corpus.options import ReadOptions, chat_fields_of
from tokenmill.corpus.scan import scan_file
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError, list_counts
from tokenmill.growth.contribution import MAX_FILE_BYTES, Contribution
from tokenmill.growth.counted import COUNTS_FILE, Counting, join_parts, write_part
from tokenmill.growth.grow import Parent
from tokenmill.growth.words import ParentWords
from tokenmill.io.files import atomic_file
from tokenmill.io.hashing import fingerprint, sha256_file
from tokenmill.options import Options
from tokenmill.sampling.sample import HELD_OUT_FILE
from tokenmill.splits import TRAIN, SplitOptions
from tokenmill.storage.records import PART, Artifact, StepRecord, StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.cleaning import Dropping
from tokenmill.tasks.run import Run
from tokenmill.tasks.steps import Job, Output, artifact_of, run_job, run_jobs, step_task
from tokenmill.training.counts import WordCounts

CONTRIBUTION_DOMAIN = "(contribution)"

_PACKAGES = ("safetensors", "tokenizers")


@dataclass(frozen=True)
class Counted:
    """A corpus as a sample with word counts, and what became of its records."""

    sample: Artifact
    tally: Tally


@step_task
def count_range(store: Store, unit: Unit, counting: Counting, dropped: Mapping[str, Array]) -> Output:
    tally = Tally()
    with store.scratch() as folder:
        documents = write_part(folder, unit, counting, dropped, tally)
        return Output(store.put(folder), {"documents": documents, "tally": tally.to_json()})


@step_task
def join_counts(store: Store, files: Sequence[StoredFile]) -> Output:
    paths = ([store.file(file) for file in files if file.name == name] for name in (COUNTS_FILE, HELD_OUT_FILE))
    with store.scratch() as folder:
        table = join_parts(folder, *paths)
        return Output(store.put(folder), table.summary())


def count_corpus(run: Run, corpus: Corpus, words: ParentWords, settings: Options, dropping: Dropping) -> Counted:
    """Count the words of the `train` split. `settings` holds the options for reading and for splits."""
    counting = Counting(words, ReadOptions.of(settings), chat_fields_of(settings), SplitOptions.of(settings))
    if TRAIN not in counting.splits.split_names:
        raise InputError(f'Tokens are learned from the split named "{TRAIN}", and --splits has none. Add one.')
    parts = _count_units(run, corpus, counting, dropping)
    if not any(part.details["documents"] for part in parts):  # a corpus of one document may be held out whole
        parts = _count_units(run, corpus, replace(counting, splits=SplitOptions(splits={TRAIN: 1})), dropping)
        run.warn("Every document fell in a held-out split, so all of them were learned from instead.")
    tally = Tally()
    for part in parts:
        tally.add(Tally.from_json(part.details["tally"]))
    run.recorder.record_input_counts(tally.per_file)
    for warning in tally.warnings(corpus.files):
        run.warn(warning)
    if not any(part.details["documents"] for part in parts):
        reasons = list_counts(tally.dropped) or "none was found"
        raise InputError(
            f"No document is left to learn from ({reasons}). Check the inputs and the flags that drop them."
        )
    files = [file for part in parts for file in artifact_of(part).files]
    job = Job("join the counts", [file.sha256 for file in files], (files,))
    step = run_job(run, join_counts, job, kind="sample", label="Adding the counts", packages=_PACKAGES)
    if step.details["pruned_words"]:
        run.warn(f"The corpus has too many distinct words to hold; the {step.details['words']:,} most frequent count.")
    return Counted(artifact_of(step), tally)


def _count_units(run: Run, corpus: Corpus, counting: Counting, dropping: Dropping) -> list[StepRecord]:
    excluded = np.sort(as_keys(dropping.excluded))
    shared, jobs = [counting.identity(), hashlib.sha256(excluded.tobytes()).hexdigest()], []
    for unit in corpus.units:
        table = dropping.contaminated(unit)
        contaminated = excluded[:0] if table is None else np.sort(as_keys(table.array("content_hash")))
        identity = [unit.identity(), shared, hashlib.sha256(contaminated.tobytes()).hexdigest()]
        dropped = {"excluded": excluded, "contaminated": contaminated}
        jobs.append(Job(f"count {unit.name}", identity, (unit, counting, dropped), unit.size))
    return run_jobs(run, count_range, jobs, kind=PART, label="Counting words", packages=_PACKAGES)


def write_contribution(
    run: Run, counted: Counted, parent: Parent, source: str, min_count: int, out: Path
) -> dict[str, Any]:
    """Write the file, and return what the site should know of it."""
    table = WordCounts.load(run.store.file(counted.sample.file(COUNTS_FILE)))
    contribution = Contribution.withholding(parent.digest, source, min_count, table)
    if not len(contribution.table):
        raise InputError(
            f"No word occurs {min_count:,} times, so there is nothing to share. Add text, or lower --min-count."
        )
    with atomic_file(out) as temporary:
        contribution.write(temporary)
    return {
        "path": str(out),
        "sha256": sha256_file(out),
        "parent": parent.digest,
        "source": source,
        "min_count": min_count,
        "words": len(contribution.table),
        "withheld_words": len(table) - len(contribution.table),
        "withheld_share": round(1 - int(contribution.table.counts.sum()) / int(table.counts.sum()), 4),
    }


def receive_contributions(run: Run, locations: Sequence[str], parent: Parent) -> dict[str, Artifact]:
    """Check the files, one at a time, and store each one's counts under its source's name."""
    files = [_scan(location) for location in locations]
    run.recorder.record_inputs(files)
    words, received = parent.words(), dict[str, Artifact]()
    by_source, by_counts = dict[str, str](), dict[str, str]()
    for file in files:
        contribution = _read(file, parent, words)
        with run.store.scratch() as folder:
            contribution.table.save(folder / COUNTS_FILE)
            counts = run.store.put(folder)
        if earlier := by_source.get(contribution.source):
            raise InputError(
                f'{file.location} repeats the source "{contribution.source}" of {earlier}. Give one of them.'
            )
        if earlier := by_counts.get(counts.digest):
            raise InputError(f"{file.location} repeats the counts of {earlier} under another name. Give one of them.")
        by_source[contribution.source] = by_counts[counts.digest] = file.location
        run.recorder.record_step(
            f"receive {contribution.source}", fingerprint(["receive", file.sha256]), "counts", counts
        )
        received[contribution.source] = counts
    return received


def _scan(location: str) -> InputFile:
    found = single_file(location, CONTRIBUTION_DOMAIN)
    if found.size > MAX_FILE_BYTES:
        raise InputError(
            f"{location} has {found.size:,} bytes, and a contribution {MAX_FILE_BYTES:,} at most. Check the path."
        )
    return scan_file(found)


def _read(file: InputFile, parent: Parent, words: ParentWords) -> Contribution:
    data = fetch(file.address, 0, file.size) if file.size else b""
    if hashlib.sha256(data).hexdigest() != file.sha256:
        raise ChangedError(file.address)
    contribution = Contribution.parse(data, file.location)
    if contribution.parent != parent.digest:
        raise InputError(
            f"{file.location} was made for another parent: {contribution.parent[:71]!r}, not {parent.digest!r}. Grow "
            "that one, or send its site this one with `tokenmill push` and ask for a new contribution."
        )
    contribution.check_words(words, file.location)
    return contribution
