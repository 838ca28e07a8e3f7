"""A flow's result for people: what was made, what was reused, what was dropped, and what to run next."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import TYPE_CHECKING

from tokenmill.actions.options import MODEL_TYPE
from tokenmill.cleaning.funnel import Funnel, has_rules
from tokenmill.errors import list_counts
from tokenmill.flows import results
from tokenmill.flows.report.blocks import Block, Line, Table
from tokenmill.flows.results import FlowResult, Published, VersionSummary
from tokenmill.kinds import KINDS

if TYPE_CHECKING:
    from tokenmill.compare.measure import Figures
    from tokenmill.json_records import Details
    from tokenmill.tokenizer.details import TokenizerDetails

SIZES = {"vocab_size": "ids", "documents": "documents", "tokens": "tokens", "shards": "shards"}
_COMPARED = ("bytes/token", "95% interval", "bits/byte", "fallback", "unknown", "round-trip fails", "vocab used")
_FAILURES_SHOWN, _FILES_SHOWN, _NAMES_SHOWN, _BAR_CELLS = 20, 10, 5, 32


def summarize(result: FlowResult, *, advise: bool = True) -> Iterator[Block]:
    """Yield the blocks that both the terminal and the UI print."""
    for version in [] if isinstance(result, results.CompareResult | results.PipelineResult) else versions_of(result):
        yield from _version(version)
    if isinstance(result, results.DatasetResult) and (ranges := result.ranges):
        encoded = f"{ranges.encoded:,} of {ranges.total:,}" if ranges.encoded else "none of the"
        reused = ranges.total - ranges.encoded
        yield Line(f"Encoded {encoded} input ranges" + (f"; {reused:,} unchanged and reused." if reused else "."))
    for label, counts in (
        ("Dropped", result.dropped),
        ("Repaired", result.repaired),
        ("Kept by language", result.languages),
    ):
        yield from [Line(f"{label}: {list_counts(counts)}")] if counts else []
    if result.funnel and has_rules(result.funnel):
        yield _funnel(result.funnel)
    for reason, files in (result.passed_over or {}).items():
        more = f" and {files.count - _NAMES_SHOWN:,} more" if files.count > _NAMES_SHOWN else ""
        yield Line(f"Passed over {files.count:,} {reason}: {', '.join(files.names[:_NAMES_SHOWN])}{more}")
    if isinstance(result, results.Verification):
        yield from _checks(result)
    yield from _particulars(result)
    yield from (Line(_moved(move)) for move in result.moved or ())
    if advise and result.passed is not False and (command := _next(result)):
        yield Line(f"Next: tokenmill {command}", "dim")


def headline(result: FlowResult) -> str:
    if result.passed is False:
        return f"Failed: {result.message}"
    published = _published(result)
    moves = " and ".join(f"{move.alias} to {move.ref}" for move in result.moved or ())
    moved = f" This run moved {moves}." if moves else ""
    if made := [version.ref for version in published if version.new_version]:
        return f"Made {', '.join(made)}.{moved}"
    if moved:
        return f"No new version.{moved}"
    if published:
        return f"No new version: nothing has changed since {', '.join(version.ref for version in published)}."
    return "All checks passed." if result.passed else "Finished."


def outcome_in_brief(result: FlowResult) -> str:
    """Return what a run made, for its name."""
    published = _published(result)
    parts = [version.ref for version in published if version.new_version]
    parts += sorted({f"moved {move.alias}" for move in result.moved or ()})
    return ", ".join(parts) or ("no new version" if published else "")


def _published(result: FlowResult) -> "list[Published[Details]]":
    return [each for each in versions_of(result) if isinstance(each, Published) and each.new_version is not None]


def _moved(move: results.AliasMove) -> str:
    return f"This run moved {move.alias}{f' from {move.previous}' if move.previous else ''} to {move.ref}."


def versions_of(result: FlowResult) -> list[VersionSummary]:
    """Return the versions that a run used, and then those that it made."""
    if isinstance(result, results.PipelineResult):  # a version that one step made is only used by the later ones
        first: dict[str, VersionSummary] = {}
        for each in (each for step in result.steps.values() for each in versions_of(step)):
            first.setdefault(each.ref, each)
        return list(first.values())
    parts = [part for value in vars(result).values() for part in (value if isinstance(value, list) else [value])]
    versions = {part.ref: part for part in parts if isinstance(part, VersionSummary)}.values()
    return sorted(versions, key=lambda each: (isinstance(each, Published), not each.ref.startswith("tokenizer/")))


def _version(version: VersionSummary) -> Iterator[Block]:
    state, sizes = "Using", ""
    if isinstance(version, Published):
        amounts = {unit: getattr(version.details, key, None) for key, unit in SIZES.items()}
        sizes = ", ".join(f"{amount:,} {unit}" for unit, amount in amounts.items() if amount is not None)
        if version.new_version is not None:
            state = "Unchanged" if not version.new_version else "Reused as" if version.reused else "Made"
    yield Line(f"{state} {version.ref}" + (f": {sizes}" if sizes else ""), "bold")
    yield Line(f"  {version.path}", "dim")


def _funnel(funnels: Mapping[str, Funnel]) -> Block:
    rows: list[tuple[str, str, int, str]] = []
    for domain, funnel in funnels.items():
        rows.append((domain, "read", funnel.read, ""))
        outcomes = [*((f"- {reason}", count) for reason, count in funnel.dropped.items()), ("kept", funnel.kept)]
        rows += [("", outcome, count, f"{count / funnel.read:6.1%}") for outcome, count in outcomes]
    return Table(("Domain", "Funnel", "Documents", "Share"), rows)


def _checks(result: results.Verification) -> Iterator[Block]:
    yield from [Line("Verification failed.", "red")] if result.failures else []
    yield from (Line(f"FAILED {failure.message}", "red") for failure in result.failures[:_FAILURES_SHOWN])
    if (more := len(result.failures) - _FAILURES_SHOWN) > 0:
        yield Line(f"... and {more:,} more; --json lists them.", "red")
    if result.checks and not result.failures:
        yield Line("Verification passed: " + ", ".join(check.name for check in result.checks), "green")


def _particulars(result: FlowResult) -> Iterator[Block]:
    match result:
        case results.TokenizerResult():
            yield from _tokenizer(result)
        case results.DistillResult(shards=shards):
            yield Line(f"The teacher ran for {shards.total - shards.reused:,} of {shards.total:,} shards.")
        case results.DatasetResult(dataset=dataset) if dataset and dataset.details.mix:
            rows = [(name, s.target_share, s.share, s.tokens, s.epochs) for name, s in dataset.details.mix.items()]
            yield Table(("Source", "Target", "Share", "Train tokens", "Epochs"), rows)
        case results.CompareResult():
            yield from _comparison(result)
        case results.ExportResult(export=export):
            names = list(export.files)
            more = f", and {len(names) - _FILES_SHOWN:,} more" if len(names) > _FILES_SHOWN else ""
            yield Line(
                f"{f'Copied to {export.out}' if export.out else 'Files'}: {', '.join(names[:_FILES_SHOWN])}{more}"
            )
        case results.ContributeResult(contribution=file):
            yield Line(f'Wrote {file.path}: {file.words:,} words from "{file.source}"', "bold")
            yield Line(
                f"Withheld {file.withheld_words:,} words, which are {file.withheld_share:.1%} of all occurrences."
            )
            yield Line(f"Next, at every site: tokenmill grow REF --from FILE..., where REF is {file.parent}", "dim")
        case results.ReproduceResult():
            if result.passed:
                yield Line(f"Reproduced {result.ref} in {result.steps:,} steps, with no reuse.", "green")
            yield Line(f"  recorded    {result.digest}")
            yield Line(f"  made again  {result.reproduced or 'nothing'}")
        case results.PipelineResult():
            for key, step in result.steps.items():
                yield from (Line(f"[{key}]", "bold"), *summarize(step, advise=False), Line(""))
            yield from (Line(f"Wrote {folder}") for folder in result.folders)
            yield from [Line(f"Lock file: {result.lock}", "dim")] if result.lock else []
        case results.ForecastResult(steps=steps):
            forecasts = [(key, each.flow, each.action, "; ".join(each.reasons)) for key, each in steps.items()]
            yield Table(("Step", "Flow", "Would", "Because"), forecasts)
        case results.AuditResult(audit=audit):
            yield from (Line(problem, "red") for problem in audit.problems[:_FAILURES_SHOWN])
            yield Line(f"Audited {audit.versions:,} versions, {audit.files:,} files and {audit.events:,} events.")
            yield Line(f"Head: {audit.head}")


def _tokenizer(result: results.TokenizerResult) -> Iterator[Block]:
    details = result.tokenizer.details
    if details.format:
        reason = f", since {details.encoder_reason}" if details.encoder_reason else ""
        fidelity = "lossless" if details.lossless else "lossy"
        yield Line(f"A {fidelity} {details.model_type} model. Encoder: {details.encoder}{reason}.")
    if report := result.report:
        yield Line("{episodes:,} episodes, {actions:,} actions, {merges:,} merges.".format_map(report))
        yield Line(
            "Tokens per action: {tokens_per_action_initial:.2f} before, {tokens_per_action:.2f} after "
            "({compression:.1f}x). The longest token spans {max_token_cells_observed} cells.".format_map(report)
        )
        if error := report.get("reconstruction_error"):
            yield Line("Reconstruction error: {rmse:.3g} root mean square, {max:.3g} at most.".format_map(error))
    if growth := result.growth:
        room, digest = details.room or 0, result.tokenizer.digest
        yield Line(f"Grown from {growth.parent}, with room for {room:,} more ids. Digest: {digest}")
        yield Table(("Source", "Tokens added"), list(growth.added.items()))
        texts = {"New": growth.new_text, "Old": growth.old_text}.items()
        rows = [(label, t.documents, t.before, t.after, f"{t.changed_share:.1%}") for label, t in texts if t]
        yield Table(("Held-out text", "Documents", "Bytes/token before", "After", "Split differently"), rows)
    if result.sizes:
        yield _sizes(result.sizes)
    if gate := result.gate:
        verdicts = [
            (name, v.current, v.candidate, f"{v.change_percent:+.2f}%", v.held_out, "passed" if v.passed else "FAILED")
            for name, v in gate.domains.items()
        ]
        unit = gate.metric.replace("_per_", "/")
        yield Table((unit, gate.current or "", gate.candidate, "gain", "held out", ""), verdicts)
        yield Line(gate.reason, "red" if result.passed is False else "green")


def mean_bytes_per_token(sizes: "Sequence[Published[TokenizerDetails]]") -> list[tuple[int, str, float]]:
    """Return each size's ids, version, and mean over the domains, smallest first."""
    measured = ((each, each.details.bytes_per_token) for each in sizes)
    return sorted((each.details.vocab_size, each.ref, fmean(domains.values())) for each, domains in measured if domains)


def _sizes(sizes: "Sequence[Published[TokenizerDetails]]") -> Block:
    """Draw a bar for each size, with what it gains over the one before."""
    if not (rows := mean_bytes_per_token(sizes)):
        return Line("No text was held out, so the sizes cannot be compared. Use `tokenmill compare` on other text.")
    means = [mean for *_, mean in rows]
    gains = ["", *(f"{after / before - 1:+.1%}" for before, after in pairwise(means))]
    eighths = (round(mean / max(means) * _BAR_CELLS * 8) for mean in means)
    bars = ("█" * (count // 8) + " ▏▎▍▌▋▊▉"[count % 8] for count in eighths)
    headers = ("size", "version", "bytes/token", "gain", "mean of the domains, on held-out text")
    return Table(headers, [(*row, gain, bar) for row, gain, bar in zip(rows, gains, bars, strict=True)])


def _comparison(result: results.CompareResult) -> Iterator[Block]:
    named = {each.ref.removeprefix("tokenizer/"): each.figures for each in result.tokenizers}
    first = result.tokenizers[0].figures
    rows = [[domain, name, *_cells(each.domains[domain])] for domain in first.domains for name, each in named.items()]
    yield Table(["domain", "tokenizer", *_COMPARED], rows)
    rows = [[script, name, *_cells(each.scripts[script])] for script in first.scripts for name, each in named.items()]
    yield Table(["script", "tokenizer", *_COMPARED], rows)
    yield Line(f"On all {first.documents:,} documents ({first.bytes:,} bytes):", "bold")
    yield Table(["tokenizer", *_COMPARED], [[name, *_cells(each)] for name, each in named.items()])
    rows = []
    for name, each in named.items():
        gap = f"{gap.ratio:.2f}x ({gap.best} / {gap.worst})" if (gap := each.script_gap) else ""
        rows.append([name, each.vocab_size, each.seldom_seen.count, each.never_seen.count, gap, each.speed])
    yield Table(["tokenizer", "ids", "seldom seen", "never seen", "script gap", "MB/s"], rows)
    yield from (Line(lead.sentence, "bold") for lead in result.verdicts)
    if result.html:
        yield Line(f"Wrote {result.html}")


def _cells(figures: "Figures") -> list[object]:
    return [
        figures.bytes_per_token,
        "–".join(f"{edge:.3f}" for edge in figures.interval or ()),
        figures.bits_per_byte,
        f"{figures.byte_fallback_share:8.2%}",
        f"{figures.unknown_share:7.2%}",
        figures.round_trip_failures,
        f"{figures.vocab_used_share:10.1%}",
    ]


def _next(result: FlowResult) -> str | None:
    match result:
        case results.DatasetResult(dataset=Published(ref=ref, details=details)):
            return f"{'peek' if KINDS[details.kind].has_documents else 'show'} {ref}"
        case results.VerifyResult(dataset=VersionSummary(ref=ref), kind=str(kind)):
            return f"{'peek' if KINDS[kind].has_documents else 'show'} {ref}"
        case results.TokenizerResult(tokenizer=tokenizer):
            command = "actions shard EPISODES" if tokenizer.details.model_type == MODEL_TYPE else "shard CORPUS"
            return f"{command} --tokenizer {tokenizer.ref} --name NAME"
        case results.ExportResult(export=export):
            return f"show {export.ref}"
    return None
