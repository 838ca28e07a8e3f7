"""Sampling a corpus: index each unit, choose over all of them, fetch the chosen passages, and join them."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tokenmill.arrays.documents import Documents, as_keys
from tokenmill.arrays.ragged import Array, offsets_of
from tokenmill.corpus.domains import OTHER, domain_order
from tokenmill.corpus.inputs import Corpus, Unit
from tokenmill.corpus.options import ReadOptions, chat_fields_of
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError
from tokenmill.options import Options
from tokenmill.sampling.assemble import write_sample
from tokenmill.sampling.choose import Chooser, is_among
from tokenmill.sampling.index import Recipe, read_chosen, read_index, write_chosen, write_index
from tokenmill.sampling.options import SampleOptions
from tokenmill.sampling.quotas import Quotas, plan_quotas, settle, weighted_domains
from tokenmill.splits import TRAIN, SplitOptions
from tokenmill.storage.records import PART, StepRecord, StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.cleaning import Dropping
from tokenmill.tasks.run import Run
from tokenmill.tasks.steps import Job, Output, reuse_step, run_job, run_jobs, step_task

HELD_OUT_BYTES = 1 << 20  # for each domain

_PACKAGES = ("safetensors",)


@step_task
def index_range(store: Store, unit: Unit, recipe: Recipe) -> Output:
    tally = Tally()
    with store.scratch() as folder:
        indexed = write_index(folder, unit, recipe, tally)
        return Output(store.put(folder) if indexed.passages else None, {**indexed._asdict(), "tally": tally.to_json()})


@step_task
def fetch_passages(store: Store, unit: Unit, recipe: Recipe, index: Sequence[StoredFile], marks: bytes) -> Output:
    """`marks` has a bit for each of the unit's passages."""
    with store.scratch() as folder:
        chosen = np.unpackbits(np.frombuffer(marks, np.uint8))
        write_chosen(folder, unit, recipe, [store.file(file) for file in index], chosen)
        return Output(store.put(folder))


@step_task
def join_sample(
    store: Store,
    chosen: Sequence[StoredFile],
    index: Sequence[StoredFile],
    dropped: Array,
    recipe: Recipe,
    manifest: dict[str, Any],
    shares: dict[str, dict[str, Any]],
) -> Output:
    def kept() -> Iterator[Documents]:
        for table in (read_index(store.file(file)) for file in index):
            yield table.take(np.flatnonzero(~is_among(as_keys(table.array("content_hash")), dropped)))

    with store.scratch() as folder:
        sizes = write_sample(
            folder, lambda: (read_chosen(store.file(file)) for file in chosen), kept(), recipe.domains, manifest
        )
        return Output(store.put(folder), {"domains": {name: {**shares[name], "bytes": sizes[name]} for name in shares}})


def sample_corpus(run: Run, corpus: Corpus, settings: Options, dropping: Dropping) -> StepRecord:
    """Return the sample's step, with each domain's quota and share and what was dropped in its details."""
    options = SampleOptions.of(settings).resolved()
    recipe = _recipe(corpus, settings, options)
    by_folder = {file.domain for file in corpus.files}
    quotas = None if recipe.reading.domain_field else plan_quotas(options, by_folder)  # refuses before any work
    shared = recipe.identity()
    jobs = [Job(f"index {unit.name}", [unit.identity(), shared], (unit, recipe), unit.size) for unit in corpus.units]
    indexes = run_jobs(run, index_range, jobs, kind=PART, label="Indexing", packages=_PACKAGES)
    tally = _read_counts(run, corpus, indexes)
    quotas = quotas or plan_quotas(options, {name for step in indexes for name in step.details["domains"]} or by_folder)

    dropped = _dropped_hashes(corpus, dropping)
    offered, held_out = _choose(run, indexes, recipe, quotas, dropped, tally)
    run.recorder.record_input_counts(tally.per_file)
    if not any(map(len, offered.values())):
        raise _nothing_left(tally, some_held_out=len(held_out) > 0)
    counts, warning = settle(quotas.capped, {name: len(rows) for name, rows in offered.items()}, options.on_shortfall)
    if warning:
        run.warn(warning)

    positions = np.sort(np.concatenate([held_out, *(offered[name][:count] for name, count in counts.items())]))
    left_out, manifest = np.sort(np.concatenate(list(dropped.values()))), _manifest(options, quotas, counts)
    arrays = [hashlib.sha256(array.tobytes()).hexdigest() for array in (positions, left_out)]
    identity = [[index.key for index in indexes], arrays, manifest]
    step = reuse_step(run, join_sample, "sample", identity, packages=_PACKAGES)
    if step is None:
        chosen = _fetch(run, corpus, recipe, indexes, positions)
        job = Job("sample", identity, (chosen, _files_of(indexes), left_out, recipe, manifest, _shares(quotas, counts)))
        step = run_job(run, join_sample, job, kind="sample", label="Joining the sample", packages=_PACKAGES)
    domains = {name: step.details["domains"][name] for name in counts}  # in their own order
    return replace(step, details={"domains": domains, "dropped": tally.dropped, "repaired": tally.repaired})


def _nothing_left(tally: Tally, *, some_held_out: bool) -> InputError:
    reasons = [f"{count:,} {reason}" for reason, count in tally.dropped.items()]
    reasons += ["the rest are held out"] if some_held_out else []
    return InputError(
        f"No text is left to sample ({', '.join(reasons) or 'no documents in a domain with a quota'}). "
        "Check the inputs, --splits and the flags that drop documents."
    )


def _recipe(corpus: Corpus, settings: Options, options: SampleOptions) -> Recipe:
    assert options.max_sentence_length
    reading, splits = ReadOptions.of(settings), SplitOptions.of(settings)
    if TRAIN not in splits.split_names:
        raise InputError(f'A tokenizer learns from the split named "{TRAIN}", and --splits has none. Add one.')
    domains = sorted({OTHER, *weighted_domains(options), *(file.domain for file in corpus.files)}, key=domain_order)
    return Recipe(reading, chat_fields_of(settings), splits, tuple(domains), options.max_sentence_length, options.seed)


def _files_of(steps: Sequence[StepRecord]) -> list[StoredFile]:
    return [file for step in steps if step.artifact for file in sorted(step.artifact.files, key=lambda f: f.name)]


def _read_counts(run: Run, corpus: Corpus, indexes: Sequence[StepRecord]) -> Tally:
    tally = Tally()
    for step in indexes:
        tally.add(Tally.from_json(step.details["tally"]))
    for warning in tally.warnings(corpus.files):
        run.warn(warning)
    if unweighted := sum(step.details["unweighted"] for step in indexes):
        run.warn(
            f'{unweighted:,} documents are in domains with no weight, and are sampled as "{OTHER}". '
            "To weigh such a domain, name it in --quota-weights."
        )
    return tally


def _dropped_hashes(corpus: Corpus, dropping: Dropping) -> dict[str, Array]:
    """Return each reason's sorted hashes. A document that has both is counted under the first, as in the shards."""
    tables = (table for unit in corpus.units if (table := dropping.contaminated(unit)) is not None)
    contaminated = [np.empty(0, "S32"), *(np.array(as_keys(table.array("content_hash"))) for table in tables)]
    return {"excluded": np.sort(as_keys(dropping.excluded)), "contaminated": np.unique(np.concatenate(contaminated))}


def _choose(
    run: Run, indexes: Sequence[StepRecord], recipe: Recipe, quotas: Quotas, dropped: dict[str, Array], tally: Tally
) -> tuple[dict[str, Array], Array]:
    """Go through the indexes, counting dropped documents. A position numbers a passage in the whole corpus."""
    chooser = Chooser(recipe.domains, quotas.capped, held_out=max(1, HELD_OUT_BYTES // recipe.passage_bytes))
    start = 0
    for table in (read_index(run.store.file(file)) for file in _files_of(indexes)):
        kept = np.ones(len(table), bool)
        for reason, hashes in dropped.items():
            lost = kept & is_among(as_keys(table.array("content_hash")), hashes)
            for source, count in Counter(map(bytes, table.array("source")[lost])).items():
                tally.drop(source.hex(), reason, count)
            kept &= ~lost
        keys = table.ragged("keys")
        rows = np.flatnonzero(kept.repeat(keys.lengths))
        chooser.add(keys.data[rows], table.array("pool").repeat(keys.lengths)[rows], start + rows)
        start += len(keys.data)
    return chooser.candidates()


def _fetch(
    run: Run, corpus: Corpus, recipe: Recipe, indexes: Sequence[StepRecord], positions: Array
) -> list[StoredFile]:
    """Read again only the units that have a chosen passage."""
    starts = offsets_of([step.details["passages"] for step in indexes])
    bounds = positions.searchsorted(starts)
    jobs = []
    for number in np.flatnonzero(np.diff(bounds)).tolist():
        unit, index = corpus.units[number], indexes[number]
        chosen = np.zeros(index.details["passages"], bool)
        chosen[positions[bounds[number] : bounds[number + 1]] - starts[number]] = True
        marks = np.packbits(chosen).tobytes()
        identity = [index.key, hashlib.sha256(marks).hexdigest()]
        jobs.append(Job(f"sample {unit.name}", identity, (unit, recipe, _files_of([index]), marks), unit.size))
    return _files_of(run_jobs(run, fetch_passages, jobs, kind=PART, label="Sampling", packages=_PACKAGES))


def _manifest(options: SampleOptions, quotas: Quotas, counts: dict[str, int]) -> dict[str, Any]:
    return {
        "profile": options.profile,
        "seed": options.seed,
        "requested_input_sentence_size": options.input_sentence_size,
        "effective_input_sentence_size": sum(counts.values()),
        "max_sentence_length": options.max_sentence_length,
        "quota_total_lines": options.quota_total_lines,
        "domain_weights": quotas.weights,
        "derived_quotas": quotas.derived,
        "corpus_total_lines": sum(counts.values()),
        "corpus_domain_counts": counts,
    }


def _shares(quotas: Quotas, counts: dict[str, int]) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "quota": quota,
            "passages": counts[name],
            "target_share": quota / sum(quotas.capped.values()),
            "share": counts[name] / sum(counts.values()),
        }
        for name, quota in quotas.capped.items()
    }
