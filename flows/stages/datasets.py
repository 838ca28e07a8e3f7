"""From encoded units to a registered dataset: drop what must go, check the counts, join, verify and publish."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Protocol

from tokenmill.cleaning.funnel import Funnel, Funnels
from tokenmill.cleaning.rejections import NEAR_DUPLICATE
from tokenmill.corpus.inputs import Corpus, Unit
from tokenmill.corpus.tally import Tally
from tokenmill.corpus.text_forms import empty_split_advice, unsplit_warnings
from tokenmill.dataset.losses import Losses, find_repeats, with_repeats
from tokenmill.dataset.manifest import ANCESTORS_FOLDER, TOKENIZER_FOLDER, Encoding, Manifest, ShardEntry
from tokenmill.dataset.repeats import ShardSet, example_keys
from tokenmill.errors import CheckError, list_counts
from tokenmill.flows.context import RunContext
from tokenmill.flows.results import DatasetResult, Ranges
from tokenmill.flows.settings.corpus import DatasetPlan
from tokenmill.flows.stages.cleaning import ScreenedCorpus
from tokenmill.flows.stages.languages import kept_languages
from tokenmill.flows.stages.verifying import publish_dataset
from tokenmill.io.files import JsonObject
from tokenmill.kinds import KINDS
from tokenmill.storage.records import Artifact, StoredFile
from tokenmill.storage.store.tables import open_table
from tokenmill.tasks.datasets import Cleaned, DropDocuments, StoredShard, WriteManifest, shards_of
from tokenmill.tasks.encoding import EncodedRange, ShardSpec
from tokenmill.tasks.left_out import count_dropped
from tokenmill.tasks.steps import Done


class Encoder(Protocol):
    vocab_size: int
    framing: JsonObject  # goes into the manifest, and is all that the kind's checker is told


def shard_spec(kind: str, encoder: Encoder, tokenizer: Artifact, plan: DatasetPlan) -> ShardSpec:
    values = {"kind": kind, "framing": encoder.framing, "tokenizer": tokenizer.digest, "vocab_size": encoder.vocab_size}
    return ShardSpec(tokenizer, Encoding.model_validate(values), plan.splits, plan.shard_tokens)


def make_dataset(
    run: RunContext,
    corpus: Corpus,
    parts: Sequence[Done[EncodedRange]],
    spec: ShardSpec,
    plan: DatasetPlan,
    screened: ScreenedCorpus | None = None,
) -> DatasetResult:
    """`parts` has the shards of each of the corpus's units."""
    splits = plan.splits.split_names
    placed = [(unit, shard) for unit, part in zip(corpus.units, parts, strict=True) for shard in shards_of(part)]
    placed.sort(key=lambda pair: splits.index(pair[1].sidecar.split))

    planned = enumerate(zip(placed, _plan_losses(run, placed, screened, dedup=plan.dedup), strict=True))
    drops = {
        number: DropDocuments(shard, spec.encoding, losses, screened.rejected(unit) if screened else ())
        for number, ((unit, shard), losses) in planned
        if losses
    }
    rewrites = run.steps(drops.values())
    rewritten = dict(zip(drops, map(shards_of, rewrites), strict=True))
    shards = [kept for number, (_, shard) in enumerate(placed) for kept in rewritten.get(number, [shard])]

    tally = _balance(run, parts, rewrites)
    if not shards:
        reasons = list_counts(tally.dropped) or "none was found"
        problem = f"No document is left to train on ({reasons}). Check the inputs and the flags that drop them."
        raise tally.nothing_left(problem, corpus.files)

    run.funnel = _funnel(run, corpus, parts, rewrites, shards)
    if screened:
        lists = [done.artifact.file(done.output.dropped.file) for done in rewrites]
        run.languages = kept_languages(screened, zip((placed[n][0] for n in drops), lists, strict=True))
    parents = [spec.tokenizer.digest, *(screened.sources if screened else ())]
    whole = join_shards(run, spec.encoding, splits, shards, [spec.tokenizer], parents, rewrites)
    kind, dropped, repaired = KINDS[spec.encoding.kind], tally.dropped, tally.repaired
    why_few = empty_split_advice(corpus.files)
    result = publish_dataset(run, plan.name, whole, kind, why_few=why_few, dropped=dropped, repaired=repaired)
    run.report_reading(tally, corpus.files)
    run.warn(*unsplit_warnings(corpus.files, tally))
    ranges = Ranges(total=len(parts), encoded=sum(not part.reused for part in parts))
    typed = _typed_control_tokens(run, parts)
    return replace(result, dropped=dropped, repaired=repaired, ranges=ranges, typed_control_tokens=typed)


def _typed_control_tokens(run: RunContext, parts: Sequence[Done[EncodedRange]]) -> dict[str, int] | None:
    """Warn of any. Return their counts, commonest first, or None if some range has none on record."""
    counted = [part.output.typed_control_tokens for part in parts if part.output.typed_control_tokens is not None]
    total: Counter[str] = Counter()
    for counts in counted:
        total.update(counts)
    ranked, complete = sorted(total.items(), key=lambda item: (-item[1], item[0])), len(counted) == len(parts)
    if ranked:
        listed = list_counts(dict(ranked[:5])) + (", and others" if len(ranked) > 5 else "")
        scope = "" if complete else f" This counts {len(counted):,} of {len(parts):,} ranges; 0.1.0 encoded the rest."
        run.warn(
            f"The text spells out control tokens ({listed}), which are encoded as plain text and not as their ids. "
            "If it is rendered conversations, give their messages with --chat. If a token stands between documents "
            f"in a text file, name it with --text-separator.{scope}"
        )
    return dict(ranked) if complete else None


def _plan_losses(
    run: RunContext, placed: Sequence[tuple[Unit, StoredShard]], screened: ScreenedCorpus | None, *, dedup: bool
) -> Iterator[Losses | None]:
    listed = _listed_losses(run, placed, screened) if screened else {}
    copies = "duplicate" if dedup else NEAR_DUPLICATE if screened and screened.drops_copies else ""
    # Without groups a text's own hash decides its split, so it cannot lie in two.
    if not copies and not (screened and screened.reading.options.group_field):
        yield from map(listed.get, range(len(placed)))
        return
    files, splits = [shard.file for _, shard in placed], [shard.sidecar.split for _, shard in placed]
    counts = [shard.entry.documents for _, shard in placed]
    shards = ShardSet(files, splits, counts, partial(open_table, run.store), run.spread)
    with run.store.scratch() as scratch:
        for number, repeats in enumerate(find_repeats(shards, scratch, copies, listed, example_keys)):
            yield with_repeats(listed.get(number), repeats)


def _listed_losses(
    run: RunContext, placed: Sequence[tuple[Unit, StoredShard]], screened: ScreenedCorpus
) -> dict[int, Losses]:
    """Return, by its place, what each shard loses whatever the others hold. A unit's lists are read once."""
    places = defaultdict[int, list[int]](list)
    for number, (unit, _) in enumerate(placed):
        places[id(unit)].append(number)
    jobs, numbers = [], []
    for own in places.values():
        lists = screened.lists(placed[own[0]][0])
        if len(screened.excluded) or lists.matches or lists.rejected:
            jobs.append((lists, [placed[number][1].file for number in own]))
            numbers += own
    found = run.spread.each(screened.left_out.losses, jobs, lambda job: sum(file.size for file in job[1]))
    return {number: losses for number, losses in zip(numbers, chain.from_iterable(found), strict=True) if losses}


def _funnel(
    run: RunContext,
    corpus: Corpus,
    parts: Sequence[Done[EncodedRange]],
    rewrites: Sequence[Done[Cleaned]],
    shards: Sequence[StoredShard],
) -> dict[str, Funnel]:
    funnels = Funnels()
    for unit, part in zip(corpus.units, parts, strict=True):
        funnels.drop(part.output.tally, unit.files[0].domain)
    tables = [done.artifact.file(done.output.dropped.file) for done in rewrites]
    for counts in run.spread.each(partial(count_dropped, run.store), tables):
        funnels.drop_listed(counts)
    for shard in shards:
        funnels.keep({name: amount.documents for name, amount in shard.sidecar.domains.items()})
    return funnels.result()


def _balance(run: RunContext, parts: Sequence[Done[EncodedRange]], rewrites: Sequence[Done[Cleaned]]) -> Tally:
    """Check that, for each input file, read = written + dropped, and record the counts."""
    tally, written = Tally.total(part.output.tally for part in parts), Counter[str]()
    for part in parts:
        written.update(part.output.written)
    for reason, lost in (item for done in rewrites for item in done.output.lost.items()):
        written.subtract(lost)
        tally.drop_each(lost, reason)
    counts = {source: {**file, "written": written[source]} for source, file in tally.per_file.items()}
    for source, file in counts.items():
        if file["read"] != file["written"] + sum(file["dropped"].values()):
            raise CheckError(f"The input with SHA-256 {source} does not balance: {file}. This is a fault in tokenmill.")
    run.recorder.record_input_counts(counts)
    return tally


def join_shards(
    run: RunContext,
    encoding: Encoding,
    splits: Sequence[str],
    shards: Sequence[StoredShard],
    tokenizers: Sequence[Artifact],
    parents: Sequence[str],
    rewrites: Sequence[Done[Cleaned]] = (),
) -> Done[Any]:
    """Join shards in the order given, with their tokenizers and the lists of what `rewrites` took out of them."""
    linked: list[StoredFile] = []
    copies: Counter[str] = Counter()

    def link(file: StoredFile) -> str:
        """Equal files, as from equal inputs, need distinct names. The store still keeps only one."""
        copies[file.name] += 1
        stem, _, suffix = file.name.rpartition(".")
        name = file.name if copies[file.name] == 1 else f"{stem}-copy{copies[file.name]}.{suffix}"
        linked.append(replace(file, name=name))
        return name

    entries: dict[str, list[ShardEntry]] = {name: [] for name in splits}
    for shard in shards:
        names = {"file": link(shard.file), "sidecar": link(shard.sidecar_file)}
        entries[shard.sidecar.split].append(shard.entry.model_copy(update=names))
    dropped = [
        done.output.dropped.model_copy(update={"file": link(done.artifact.file(done.output.dropped.file))})
        for done in rewrites
    ]
    for tokenizer in tokenizers:
        is_own = tokenizer.digest == encoding.tokenizer
        folder = TOKENIZER_FOLDER if is_own else f"{ANCESTORS_FOLDER}/{tokenizer.digest.removeprefix('sha256:')}"
        for file in tokenizer.files:
            link(replace(file, name=f"{folder}/{file.name}"))
    return run.step(WriteManifest(Manifest.of(encoding, entries, dropped), linked, sorted(parents)))
