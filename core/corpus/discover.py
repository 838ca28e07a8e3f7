"""From corpus arguments (folders, globs, files and URLs, each perhaps as NAME=PATH) to a list of files."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tokenmill.corpus import passed_over
from tokenmill.corpus.companions import find_companions
from tokenmill.corpus.domains import OTHER, canonical_domain, domain_order, folder_domain
from tokenmill.corpus.found import Found, fixed_part
from tokenmill.corpus.ignore import Ignore
from tokenmill.corpus.inputs import name_order, shown
from tokenmill.corpus.local import LocalLister
from tokenmill.corpus.options import SourceOptions
from tokenmill.corpus.passed_over import ARCHIVE, COMPANION, HIDDEN, HOME, IGNORED, UNKNOWN_TYPE, count_of, name_some
from tokenmill.corpus.readers import FORMATS, format_of
from tokenmill.corpus.remote import list_remote, name_in
from tokenmill.corpus.saved_datasets import check_saved_datasets
from tokenmill.corpus.text_forms import with_forms
from tokenmill.errors import InputError
from tokenmill.io.files import SizeLimit
from tokenmill.io.locations import is_url, redact

_NAMED = re.compile(r"(\w[\w.-]*)=(.+)", re.DOTALL)


class Listing(NamedTuple):
    files: list[Found]
    warnings: list[str]
    passed_over: dict[str, list[str]]
    """For each reason, the sorted addresses of the files that were found and are not read."""
    folders_in_other: list[str]
    """The folders directly under the corpus that `--domains-from-folders` would tell apart, if there are several."""


def split_argument(argument: str) -> tuple[str | None, str]:
    """Return the domain, if one is set outright, and the path. An existing path such as lang=en/ is left whole."""
    named = _NAMED.fullmatch(argument)
    if named and not os.path.lexists(fixed_part(argument) or argument):
        return canonical_domain(named[1]), named[2]
    return None, argument


def discover(
    arguments: Sequence[str],
    own_folders: Iterable[Path] = (),
    suffixes: Mapping[str, str] | None = None,
    sources: SourceOptions | None = None,
    was_read: Callable[[Found], bool] = lambda companion: False,
) -> Listing:
    """List each file once. A domain set outright beats one taken from folders, whatever the arguments' order.

    `suffixes` gives the format for each suffix, in place of the formats of text. `sources` is None for inputs to which
    its flags do not apply. `was_read` picks the companions that a run which is being repeated took for documents.
    """
    options = sources or SourceOptions()
    ignore = Ignore(options.ignore) if sources else None
    by_name = partial(_by_name, options.input_format) if options.input_format else format_of
    format_for = partial(_by_suffix, suffixes) if suffixes else by_name
    lister = LocalLister(format_for, ignore, frozenset(map(os.path.realpath, own_folders)))
    chosen: dict[str, Found] = {}
    named: dict[str, str] = {}
    for argument in arguments:
        domain, target = split_argument(argument)
        target = target.removeprefix("file://")
        listed = list(_list(target, lister, retype=bool(suffixes)))
        if all(found.reason in (HIDDEN, HOME) for _, found in listed):
            raise InputError(f"{redact(target)}: no files there (hidden ones are passed over). Check the path.")
        if options.expect_appends:
            listed.sort(key=lambda pair: name_order(pair[1].address))
        companions = set() if suffixes else find_companions(found for _, found in listed)
        for real, found in listed:
            if found.address in companions and not (found.format and was_read(found)):
                found = found._replace(format=None, reason=COMPANION)
            elif options.domains_from_folders and "/" in found.below:
                found = found._replace(domain=folder_domain(found.below.partition("/")[0]))
            earlier = chosen.get(real)
            chosen[real] = found if earlier is None else min(earlier, found, key=_preference)
            if domain and found.format and named.setdefault(real, domain) != domain:
                raise InputError(f'{shown(found.address)} is given as both "{named[real]}" and "{domain}". Choose one.')

    read = {real: found for real, found in chosen.items() if found.format}
    passed = _by_reason(chosen, entered={os.path.realpath(split_argument(each)[1]) for each in arguments})
    if not read:
        raise InputError(_explain_nothing(passed, suffixes, sources))
    files = [found._replace(domain=named[real]) if real in named else found for real, found in read.items()]
    in_other = [found for real, found in read.items() if found.domain == OTHER and real not in named]
    warnings = [*passed_over.warn_of(passed), *(ignore.warnings() if ignore else ()), *_idle(options, files, in_other)]
    warnings += check_saved_datasets(files)
    folders = [] if options.domains_from_folders else _several_folders(in_other)
    return Listing(with_forms(files, options), warnings, passed, folders)


def single_file(target: str, domain: str, limit: SizeLimit | None = None) -> Found:
    """Describe one file that is to be read as text, whatever its name."""
    listed = [found for _, found in _list(target, LocalLister(lambda name: "text")) if found.reason != HIDDEN]
    if len(listed) != 1:
        raise InputError(f"{redact(target)}: this is {len(listed)} files, not one. Check the path.")
    if listed[0].reason:
        raise InputError(f"{target}: a pipe or a device cannot be hashed and read again. Save it as a file.")
    if limit:
        limit.check(redact(target), listed[0].size)
    return listed[0]._replace(format="text", domain=domain)


def _by_name(fallback: str, name: str) -> str | None:
    return format_of(name) or (None if passed_over.is_archive(name) else fallback)


def _by_suffix(suffixes: Mapping[str, str], name: str) -> str | None:
    return suffixes.get(name.rpartition(".")[2].lower())


def _list(target: str, lister: LocalLister, *, retype: bool = False) -> Iterator[tuple[str, Found]]:
    """Yield each file's real path and description, which has either a format or a reason."""
    for real, found in _list_remote(target, lister, retype) if is_url(target) else lister.list(target):
        if found.format or found.reason:
            yield real, found
        else:
            yield (
                real,
                found._replace(reason=ARCHIVE if passed_over.is_archive(name_in(found.address)) else UNKNOWN_TYPE),
            )


def _list_remote(url: str, lister: LocalLister, retype: bool) -> Iterator[tuple[str, Found]]:
    """Hold a flat listing to the rules that the local one applies on its way."""
    for address, found in list_remote(url):
        if "/." in f"/{found.below}":
            yield address, found._replace(format=None, reason=HIDDEN)
        elif found.below and lister.ignore and lister.ignore.covers(found.below):
            yield address, found._replace(format=None, reason=IGNORED)
        else:
            keep = found.format and not retype
            yield address, found if keep else found._replace(format=lister.format_for(name_in(found.address)))


def _preference(found: Found) -> tuple[object, ...]:
    """Rank the paths by which one file was reached."""
    return found.format is None, found.domain == OTHER, domain_order(found.domain), found.address


def _by_reason(chosen: Mapping[str, Found], entered: Collection[str]) -> dict[str, list[str]]:
    """A folder that one argument passes over may be given as another."""
    passed = defaultdict(list)
    for real, found in chosen.items():
        if found.reason and not (found.address.endswith("/") and real in entered):
            passed[found.reason].append(found.address)
    return {reason: sorted(addresses) for reason, addresses in passed.items()}


def _several_folders(files: Iterable[Found]) -> list[str]:
    folders = {found.below.partition("/")[0] for found in files if "/" in found.below}
    return sorted(map(folder_domain, folders)) if len(folders) > 1 else []


def _idle(options: SourceOptions, files: Iterable[Found], in_other: Iterable[Found]) -> Iterator[str]:
    """Warn where a flag does less than the user may think."""
    if options.input_format and all(format_of(name_in(found.address)) for found in files):
        yield "--input-format changes nothing: it is for names with no known suffix, and none is read."
    if options.domains_from_folders and (loose := [found.address for found in in_other if "/" not in found.below]):
        yield (
            f'The domain "{OTHER}" takes {count_of(loose, "file")} in no folder under the corpus: {name_some(loose)}. '
            "Give the folder that holds the domains' folders, or set a domain with NAME=PATH."
        )


def _explain_nothing(
    passed: Mapping[str, Collection[str]], suffixes: Mapping[str, str] | None, sources: SourceOptions | None
) -> str:
    reasons = (UNKNOWN_TYPE, passed_over.NOT_A_FILE, passed_over.BROKEN_LINK)
    unknown = [address for reason in reasons for address in passed.get(reason, ())]
    sentences = []
    if archives := passed.get(ARCHIVE):
        sentences += [f"An archive is not read: {name_some(archives)}. Unpack it, and give the folder."]
    if unknown or not passed:
        known = ", ".join(f".{entry.suffixes[0]}" for entry in FORMATS.values())
        known += " or a source file's suffix, and then perhaps .gz, .zst, .xz or .bz2"
        known = ", ".join(f".{suffix}" for suffix in suffixes) if suffixes else known
        sentences += [
            f"No file of a known type among: {name_some(unknown) or 'no paths'}. Give files that end in {known}."
        ]
        sentences += ["For other names, give --input-format."] if sources and UNKNOWN_TYPE in passed else []
    if ignored := passed.get(IGNORED):
        sentences += [f"--ignore leaves out {name_some(ignored)}."]
    if companions := passed.get(COMPANION):
        sentences += [f"These only describe data. To read one, give it as an argument: {name_some(companions)}."]
    return " ".join(sentences if archives or unknown else ["No file is left to read.", *sentences])
