"""The pages of a run's report in the UI: the summary that the terminal prints, and further details."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from tokenmill.dataset.lengths import by_length
from tokenmill.flows import results
from tokenmill.flows.report.blocks import Block, Chart, Line, Table
from tokenmill.flows.report.markdown import MAX_ROWS, Link, bullets, graph, plain, render, text
from tokenmill.flows.report.summary import headline, mean_bytes_per_token, summarize, versions_of
from tokenmill.flows.results import FlowResult

Lineage = tuple[Mapping[str, str], Iterable[tuple[str, str]]]  # the label of each artifact, and (parent, child) pairs

DESCRIPTIONS = {
    "sampling": "Quota against achieved share, for each domain.",
    "dropped": "What was dropped or repaired, and why.",
    "checks": "Each check and its outcome.",
    "charts": "Bytes per token, and the length of documents.",
}


def report(result: FlowResult, lineage: Lineage, current: str | None = None) -> dict[str, str]:
    """Return the pages that have something to say, by key. `current` is the address of the registry's page."""
    only_checks = isinstance(result, results.AuditResult | results.VerifyResult)
    pages = {
        "failure": failure(None if only_checks else result.run, result.message or "", [])
        if result.passed is False
        else "",
        "summary": "\n\n".join(_summary(result, lineage, current)),
        "sampling": render(_sampling(result)),
        "dropped": render(_dropped(result)),
        "checks": render(_checks(result)),
        "charts": render(_charts(result)),
    }
    return {key: page for key, page in pages.items() if page}


def failure(run_id: str | None, cause: str, warnings: Sequence[str], current: str | None = None) -> str:
    """`run_id` is None for a run that makes nothing, and so leaves nothing to reuse."""
    lines = [text(line) for line in cause.splitlines()[:MAX_ROWS]]
    after = [f"The next run reuses any steps that run `{run_id}` finished."] if run_id else []
    return "\n\n".join(["## The run failed", *lines, *after, *_link(current), *_warnings(warnings)])


def _link(current: str | None) -> list[str]:
    link = text(Link("the registry's page", current or ""))
    return [f"This is how the run ended. For the versions and aliases as they are now, see {link}."] if current else []


def _warnings(warnings: Sequence[str]) -> list[str]:
    return ["### Warnings", bullets(warnings)] if warnings else []


def _summary(result: FlowResult, lineage: Lineage, current: str | None) -> Iterator[str]:
    yield from (f"### {text(headline(result))}", *_link(current))
    yield from (render(summarize(result)), *_warnings(result.warnings))
    if lineage[0]:
        yield from ("### Lineage", graph(*lineage))
    if versions := versions_of(result)[:MAX_ROWS]:
        lines = [f"    {plain(line)}" for version in versions for line in (version.ref, version.digest)]
        yield from ("### Digests", "\n".join(lines))  # indented, so shown as it is, and scrolled instead of folded
    yield f"Run `{result.run}` in the registry."


def _sampling(result: FlowResult) -> Iterator[Block]:
    if isinstance(result, results.TokenizerResult) and result.sample:
        rows = [
            [name, d.quota, d.passages, d.bytes, f"{d.target_share:.1%}", f"{d.share:.1%}"]
            for name, d in result.sample.domains.items()
        ]
        yield Table(["Domain", "Quota", "Passages", "Bytes", "Target share", "Achieved share"], rows)


def _dropped(result: FlowResult) -> Iterator[Block]:
    outcomes = {"dropped": result.dropped or {}, "repaired": result.repaired or {}}
    if rows := [[outcome, reason, count] for outcome, counts in outcomes.items() for reason, count in counts.items()]:
        yield Table(["What", "Why", "Documents"], rows)
        yield Line("The registry has these counts for each input file.")
    elif result.dropped is not None:
        yield Line("No document was dropped or repaired.")


def _checks(result: FlowResult) -> Iterator[Block]:
    if isinstance(result, results.Verification):
        yield Table(["Failure"], [[failure.message] for failure in result.failures])
        yield Table(["Check", "Outcome"], [[c.name, "passed" if c.passed else "FAILED"] for c in result.checks])


def _charts(result: FlowResult) -> Iterator[Chart]:
    if isinstance(result, results.CompareResult):
        values = {each.ref: each.figures.bytes_per_token for each in result.tokenizers}
        yield Chart("Bytes per token", "Bytes per token", values)
    if isinstance(result, results.TokenizerResult):
        if means := {f"{size:,}": mean for size, _, mean in mean_bytes_per_token(result.sizes or ())}:
            yield Chart(
                "Bytes per token by size", "Bytes per token by vocabulary size, as the mean of the domains", means
            )
        for version in result.sizes or [result.tokenizer]:
            if by_domain := version.details.bytes_per_token:
                yield Chart("Bytes per token", f"Bytes per token of {version.ref}, on held-out text", by_domain)
    dataset = result.dataset if isinstance(result, results.DatasetResult) else None
    if dataset and (bars := by_length(dataset.details.document_lengths or ())):
        yield Chart("Document length", f"Documents of {dataset.ref}, by length in tokens", bars)
