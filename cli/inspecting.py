"""`tokenmill inspect`: a quick look at a corpus, with no server and no record."""

import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from humanize import naturalsize
from pydantic import Field

from tokenmill.cleaning.options import CleanOptions
from tokenmill.cli.making import settings_command
from tokenmill.cli.output import print_blocks, print_json, warn
from tokenmill.corpus.discover import split_argument
from tokenmill.corpus.options import ReadOptions, SourceOptions
from tokenmill.flows.report.blocks import Block, Line, Table
from tokenmill.flows.settings.base import CorpusPaths, HomeSettings, cut, flag_of
from tokenmill.inspection.inspect import Look, Survey, inspect_corpus
from tokenmill.json_records import to_json
from tokenmill.options import Count
from tokenmill.storage.home import resolve_home
from tokenmill.storage.refs import is_name

_SHOWN = 5  # of a domain's scripts or fields, and of the files passed over for one reason


class InspectSettings(HomeSettings, CleanOptions, ReadOptions, SourceOptions):
    corpus: CorpusPaths
    """Folders, files, globs or URLs. NAME=PATH sets a domain."""

    tokenizer: str | None = None
    """Also estimate tokens and disk space with this tokenizer: a reference, or the path of its folder or file."""

    sample_bytes: Count = Field(default=32_000_000, gt=0)
    """About how much of the files to read, such as 200M. A smaller corpus is read whole."""

    seed: int = Field(default=0, ge=0)
    """Decides which parts are read."""


def _inspect(given: InspectSettings, json: bool) -> int:
    settings = given.resolved()
    engine = None
    if settings.tokenizer:
        from tokenmill.cli.codec import find_tokenizer  # here, since it loads the registry and the encoders
        from tokenmill.tokenizer.engine import open_engine

        engine = open_engine(find_tokenizer(settings.tokenizer, settings.home))
    sources, reading = cut(settings, SourceOptions), cut(settings, ReadOptions)
    look = Look(settings.corpus, [resolve_home(settings.home)], sources, reading, settings.sample_bytes, settings.seed)
    survey = inspect_corpus(look, cut(settings, CleanOptions), engine)
    command = _build_command(given, survey.suggested)
    for warning in survey.warnings:
        warn(warning)
    if json:
        print_json(to_json(survey) | {"command": command})
    else:
        print_blocks([*_describe(survey), Line(""), Line("A command that fits:", "bold"), Line(f"  {command}")])
    return 0


inspect = settings_command(InspectSettings, _inspect)


def _build_command(given: InspectSettings, suggested: Mapping[str, object]) -> str:
    """Repeat the paths and the flags as they were given, and add the suggested ones."""
    own = {"corpus", "tokenizer", "sample_bytes", "seed"}
    values = {name: value for name, value in given if name in given.model_fields_set - own} | dict(suggested)
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", Path(split_argument(given.corpus[0])[1]).name.partition(".")[0]).strip("-_")
    words = ["tokenmill", "build", *given.corpus, "--name", name if is_name(name) else "corpus"]
    for key, value in values.items():
        flag = f"--{key.replace('_', '-')}"
        if isinstance(value, bool):
            words += [flag] if value else []
        elif isinstance(value, list) and flag_of(InspectSettings.model_fields[key]).many:
            words += [flag, *value]
        else:
            for text in map(str, value if isinstance(value, list) else [value]):
                words += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return shlex.join(words)


def _describe(survey: Survey) -> Iterator[Block]:
    sample = survey.sample
    about = "" if sample.whole else "about "
    yield Line(
        f"{survey.files:,} files of {naturalsize(survey.file_bytes)}: {about}{survey.documents:,} documents, with "
        f"{about}{naturalsize(survey.bytes)} of text.",
        "bold",
    )
    if survey.tokens is not None and survey.disk_bytes is not None:
        yield Line(f"As text, about {survey.tokens:,} tokens in {naturalsize(survey.disk_bytes)} of shards.", "bold")
    yield Line(
        "All of it was read."
        if sample.whole
        else f"Estimated from {sample.documents:,} documents in {naturalsize(sample.file_bytes)} of {sample.files:,} "
        f"files, with seed {sample.seed}. Duplicates and bad records are those of that sample; the rest may have more."
    )
    rows, contents = [], []
    for name, domain in survey.domains.items():
        lengths = list(vars(domain.lengths).values()) if domain.lengths else [None] * 4
        counts = [domain.files, domain.documents, naturalsize(domain.bytes), *lengths, domain.duplicates_in_sample]
        rows.append([name, *counts, *([] if survey.tokens is None else [domain.tokens])])
        contents.append([name, _shares(domain.scripts), _shares(domain.fields, most=4 * _SHOWN)])
    headers = ["Domain", "Files", "Documents", "Text", "Min bytes", "Median", "99th", "Max", "Duplicates"]
    yield Table([*headers, *([] if survey.tokens is None else ["Tokens"])], rows)
    yield Table(["Domain", "Scripts", "Fields"], contents)
    passed = [[reason, each.count, _some(each.names, each.count)] for reason, each in survey.passed_over.items()]
    yield Table(["Passed over as", "Files", "Such as"], passed)
    yield Table(["The first bad records"], [[problem] for problem in survey.bad_records])
    at_least = "" if sample.whole else " (at least)"
    drops = [
        [rule + at_least * (rule == "duplicate"), each.documents, each.in_sample]
        for rule, each in survey.dropped.items()
    ]
    yield Table(["Dropped as", "Documents", "In the sample"], drops)
    examples = [[rule, x.place, x.match, repr(x.text)] for rule, each in survey.dropped.items() for x in each.examples]
    yield Table(["Dropped as", "For example", "Match", "Text"], examples)


def _shares(shares: Mapping[str, float], most: int = _SHOWN) -> str:
    parts = [name if share >= 0.995 else f"{name} {max(share, 0.01):.0%}" for name, share in shares.items()]
    return _some(parts, len(parts), most)


def _some(names: list[str], count: int, most: int = _SHOWN) -> str:
    return ", ".join(names[:most]) + (f" and {count - most:,} more" if count > most else "")
