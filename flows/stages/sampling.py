"""Sampling a corpus: index each unit, choose over all of them, fetch the chosen passages, and join them."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.flags import pack_flags, unpack_flags
from tokenmill.arrays.ragged import Array, Ragged, offsets_of
from tokenmill.cleaning.exclusions import Exclusions
from tokenmill.cleaning.funnel import Funnels
from tokenmill.cleaning.sieve import Sieve
from tokenmill.corpus.domains import OTHER, domain_order
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError, list_counts
from tokenmill.flows.context import RunContext
from tokenmill.flows.stages.cleaning import ScreenedCorpus
from tokenmill.flows.stages.languages import kept_languages
from tokenmill.io.files import JsonObject
from tokenmill.sampling.choose import Chooser
from tokenmill.sampling.index import IndexRules, read_index
from tokenmill.sampling.options import SampleOptions
from tokenmill.sampling.quotas import Quotas, plan_quotas, repeat_to_shares, settle, weighted_domains
from tokenmill.sampling.sample import HELD_OUT_BYTES, REPEATED_COUNTS
from tokenmill.splits import TRAIN, SplitOptions
from tokenmill.storage.records import StoredFile
from tokenmill.tasks.sampling import DomainShare, FetchPassages, Indexed, IndexRange, JoinSample, Sampled
from tokenmill.tasks.steps import Done


def sample_corpus(
    run: RunContext, screened: ScreenedCorpus, splits: SplitOptions, options: SampleOptions, *, by_size: bool = False
) -> tuple[Done[Sampled], Tally]:
    """Return the sample, and what became of the corpus's records. `by_size` weighs domains that have no weight."""
    corpus, reading = screened.corpus, screened.reading
    if TRAIN not in splits.split_names:
        raise InputError(f'A tokenizer learns from the split named "{TRAIN}", and --splits has none. Add one.')
    assert options.max_sentence_length
    by_folder = {file.domain for file in corpus.files}
    domains = tuple(sorted({OTHER, *weighted_domains(options), *by_folder}, key=domain_order))
    rules = IndexRules(splits, domains, options.max_sentence_length, options.seed)
    if not reading.options.domain_field:
        plan_quotas(options, by_folder, {} if by_size else None)  # refuses before any work

    indexes = run.steps(IndexRange(unit, reading, rules) for unit in corpus.units)
    tally = Tally.total(index.output.tally for index in indexes)
    run.report_reading(tally, corpus.files)
    if unweighted := sum(index.output.unweighted for index in indexes):
        run.warn(
            f'{unweighted:,} documents are in domains with no weight, and are sampled as "{OTHER}". '
            "To weigh such a domain, name it in --quota-weights."
        )
    by_field = {name for index in indexes for name in index.output.domains} if reading.options.domain_field else None
    exclusions = screened.exclusions(corpus.units)
    kept = list(_sift(run, screened, indexes, rules, exclusions, tally))
    quotas = plan_quotas(options, by_field or by_folder, _sizes(run, indexes, rules, kept) if by_size else None)

    offered, held_out = _choose(run, indexes, rules, quotas, kept)
    run.recorder.record_input_counts(tally.per_file)
    if not any(map(len, offered.values())):
        reasons = ", ".join(
            filter(None, [list_counts(tally.dropped), "the rest are held out" if len(held_out) else ""])
        )
        raise tally.nothing_left(
            f"No text is left to sample ({reasons or 'no documents in a domain with a quota'}). "
            "Check the inputs, --splits and the flags that drop documents.",
            corpus.files,
        )
    counts, warning = settle(quotas.capped, {name: len(rows) for name, rows in offered.items()}, options.on_shortfall)
    run.warn(*filter(None, [warning]))
    counted = repeat_to_shares(quotas.capped, counts) if options.on_shortfall == "repeat" else counts

    positions = np.sort(np.concatenate([held_out, *(offered[name][:count] for name, count in counts.items())]))
    join = JoinSample(
        index_keys=[index.key for index in indexes],
        index=_files_of(indexes),
        positions_sha256=hashlib.sha256(positions.tobytes()).hexdigest(),
        exclusions=exclusions,
        domains=domains,
        manifest=_manifest(options, quotas, counts) | ({} if counted == counts else {REPEATED_COUNTS: counted}),
        shares=_shares(quotas, counts, counted),
        kept=kept if screened.rejections else (),
        sources=screened.sources,
    )
    if (sample := run.executor.find(join)) is None:
        chosen = run.steps(_fetches(screened, rules, indexes, positions))
        sample = run.step(replace(join, chosen=_files_of(chosen)))
    return replace(sample, output=Sampled(domains={name: sample.output.domains[name] for name in counts})), tally


def _files_of(steps: Sequence[Done[Any]]) -> list[StoredFile]:
    return [file for done in steps if done.made for file in done.made.files]


def _sift(
    run: RunContext,
    screened: ScreenedCorpus,
    indexes: Sequence[Done[Indexed]],
    rules: IndexRules,
    exclusions: Exclusions,
    tally: Tally,
) -> Iterator[bytes]:
    """Yield, for each index file, a bit for each document: whether it stays. Count the others."""
    funnels, names = Funnels(), Ragged.of_strings(rules.domains)
    for unit, index in zip(screened.corpus.units, indexes, strict=True):
        sieve, lost = Sieve(exclusions, list(map(run.store.file, screened.rejected(unit)))), Tally()
        for table in (read_index(run.store.file(file)) for file in _files_of([index])):
            places = table.array("pool") // 2
            kept = sieve.keep(table.adding(domain=names.take(places)), lost)
            funnels.keep(dict(zip(rules.domains, np.bincount(places[kept]).tolist(), strict=False)))
            yield pack_flags(kept)
        funnels.drop(Tally.total([index.output.tally, lost]), unit.files[0].domain, rules.domains)
        tally.add(lost)
    run.funnel, run.languages = funnels.result(), kept_languages(screened)


def _tables(
    run: RunContext, indexes: Sequence[Done[Indexed]], kept: Sequence[bytes]
) -> Iterator[tuple[Documents, Array]]:
    for file, bits in zip(_files_of(indexes), kept, strict=True):
        table = read_index(run.store.file(file))
        yield table, unpack_flags(bits, len(table))


def _sizes(
    run: RunContext, indexes: Sequence[Done[Indexed]], rules: IndexRules, kept: Sequence[bytes]
) -> dict[str, int]:
    """Count each domain's passages that may be sampled. Unlike its files' bytes, these follow from its text alone."""
    pools = np.zeros(2 * len(rules.domains), np.int64)
    for table, stays in _tables(run, indexes, kept):
        np.add.at(pools, table.array("pool"), table.ragged("keys").lengths * stays)
    return dict(zip(rules.domains, pools[::2].tolist(), strict=True))


def _choose(
    run: RunContext, indexes: Sequence[Done[Indexed]], rules: IndexRules, quotas: Quotas, kept: Sequence[bytes]
) -> tuple[dict[str, Array], Array]:
    """A position numbers a passage in the whole corpus."""
    chooser = Chooser(rules.domains, quotas.capped, held_out=max(1, HELD_OUT_BYTES // rules.passage_bytes))
    start = 0
    for table, stays in _tables(run, indexes, kept):
        keys = table.ragged("keys")
        rows = np.flatnonzero(stays.repeat(keys.lengths))
        chooser.add(keys.data[rows], table.array("pool").repeat(keys.lengths)[rows], start + rows)
        start += len(keys.data)
    return chooser.candidates()


def _fetches(
    screened: ScreenedCorpus, rules: IndexRules, indexes: Sequence[Done[Indexed]], positions: Array
) -> Iterator[FetchPassages]:
    """Only the units that have a chosen passage are read again."""
    starts = offsets_of([index.output.passages for index in indexes])
    bounds = positions.searchsorted(starts)
    for number in np.flatnonzero(np.diff(bounds)).tolist():
        unit, index = screened.corpus.units[number], indexes[number]
        chosen = np.zeros(index.output.passages, bool)
        chosen[positions[bounds[number] : bounds[number + 1]] - starts[number]] = True
        yield FetchPassages(unit, screened.reading, rules, index.key, index.artifact.files, pack_flags(chosen))


def _manifest(options: SampleOptions, quotas: Quotas, counts: dict[str, int]) -> JsonObject:
    """These go into the sample and its tokenizers, so a key that is added must be left out at its default."""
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


def _shares(quotas: Quotas, counts: dict[str, int], counted: dict[str, int]) -> dict[str, DomainShare]:
    wanted, found = sum(quotas.capped.values()), sum(counted.values())
    return {
        name: DomainShare(
            quota=quota,
            passages=counts[name],
            target_share=quota / wanted,
            share=counted[name] / found,
            repeats=counted[name] / counts[name] if counted[name] > counts[name] else None,
        )
        for name, quota in quotas.capped.items()
    }
