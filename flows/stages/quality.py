"""Applying the quality rules and `--language` to a corpus."""

from collections.abc import Sequence
from typing import Any

from tokenmill.cleaning.quality.options import QualityOptions
from tokenmill.cleaning.quality.rules import LANGUAGE, PROSE_RULES
from tokenmill.cleaning.quality.verdicts import Findings
from tokenmill.corpus.inputs import Unit
from tokenmill.corpus.options import Reading
from tokenmill.flows.context import RunContext
from tokenmill.storage.records import StoredFile
from tokenmill.tasks.quality import IdentifyRange, JudgeRange, MeasureRange
from tokenmill.tasks.steps import Done, Output, Step

Files = list[StoredFile | None]


def judge_units(
    run: RunContext, units: Sequence[Unit], reading: Reading, options: QualityOptions
) -> tuple[Files, Files]:
    """Return each unit's rejections, and its table of languages."""
    policy, by_field = options.policy(), bool(reading.options.domain_field)
    policies = [policy if by_field else policy.within(unit.files[0].domain) for unit in units]
    measuring: list[MeasureRange | None] = []
    for unit, own in zip(units, policies, strict=True):
        prose = bool(own.rules() & PROSE_RULES.keys())
        needed = own.rules() - {LANGUAGE}
        measuring.append(MeasureRange(unit, reading, prose, prose and options.assume_english) if needed else None)
    counts = _files(_run_some(run, measuring))
    languages = _files(_run_some(run, [IdentifyRange(unit, reading) if options.language else None for unit in units]))
    judged = _run_some(
        run,
        [
            JudgeRange(list(filter(None, files)), own, options.language, options.assume_english) if any(files) else None
            for own, *files in zip(policies, counts, languages, strict=True)
        ],
    )
    findings = [done.output for done in judged if done]
    found_domains = {domain for found in findings for domain in found.domains}
    run.warn(*policy.warnings(found_domains if by_field else {unit.files[0].domain for unit in units}))
    _warn_of_languages(run, options, findings)
    return _files(judged), languages


def _run_some(run: RunContext, steps: Sequence[Step[Output] | None]) -> list[Done[Output] | None]:
    done = iter(run.steps(filter(None, steps)))
    return [next(done) if step else None for step in steps]


def _files(steps: Sequence[Done[Any] | None]) -> Files:
    return [done.made.files[0] if done and done.made else None for done in steps]


def _warn_of_languages(run: RunContext, options: QualityOptions, findings: Sequence[Findings]) -> None:
    others = sum(found.other_language for found in findings)
    dropped = sum(found.other_language_dropped for found in findings)
    if options.assume_english and dropped:
        run.warn(
            f"Documents that are not in English: {others:,}, of which the rules for English dropped {dropped:,}. "
            "To judge them fairly, leave out --assume-english."
        )
    elif others and not options.assume_english:
        run.warn(
            f"Documents that are not in English: {others:,}, of which the quality rules dropped {dropped:,}. "
            "The rules on stop words and the length of words did not apply to them, and their words and lines were "
            "measured by their letters." + ("" if options.language else " To keep only English, add --language en.")
        )
    if (unknown := sum(found.few_stop_words for found in findings)) and not (
        options.language or options.assume_english
    ):
        run.warn(
            f"Documents dropped for having the stop words of no known language: {unknown:,}. If they are in a rarer "
            "language in Latin letters, name it with --language, or add --rule few_stop_words=off."
        )
