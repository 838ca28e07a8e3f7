"""From corpus arguments (folders, globs, files and URLs, each perhaps as NAME=PATH) to a list of files."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from tokenmill.corpus.domains import canonical_domain, domain_of, domain_order
from tokenmill.corpus.found import MAGIC, Found, fixed_part
from tokenmill.corpus.inputs import name_order, shown
from tokenmill.corpus.options import SourceOptions
from tokenmill.corpus.readers import FORMATS, format_of
from tokenmill.corpus.remote import list_remote
from tokenmill.corpus.text_forms import with_forms
from tokenmill.errors import InputError, suggest
from tokenmill.io.files import expand_home
from tokenmill.io.locations import is_passing, is_url, redact

_NAMED = re.compile(r"(\w[\w.-]*)=(.+)", re.DOTALL)


class Listing(NamedTuple):
    files: list[Found]
    warnings: list[str]
    passed_over: dict[str, list[str]]
    """For each reason, the sorted addresses of the files that were found and are not read."""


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
) -> Listing:
    """List each file once. A domain set outright beats one taken from folders, whatever the arguments' order.

    `suffixes` gives the format for each suffix, in place of the formats of text.
    """
    skipped = {os.path.realpath(folder) for folder in own_folders}
    chosen: dict[str, Found] = {}
    named: dict[str, str] = {}
    for argument in arguments:
        domain, target = split_argument(argument)
        target = target.removeprefix("file://")
        listed = list(_list_remote(target) if is_url(target) else _list_local(target, skipped))
        if not listed:
            raise InputError(f"{redact(target)}: no files there (hidden ones are passed over). Check the path.")
        if suffixes:
            listed = [(real, _by_suffix(found, suffixes)) for real, found in listed]
        if sources and sources.expect_appends:
            listed.sort(key=lambda pair: name_order(pair[1].address))
        for real, found in listed:
            earlier = chosen.get(real)
            chosen[real] = found if earlier is None else min(earlier, found, key=_preference)
            if domain and named.setdefault(real, domain) != domain:
                raise InputError(f'{shown(found.address)} is given as both "{named[real]}" and "{domain}". Choose one.')
    files = [found._replace(domain=named[real]) if real in named else found for real, found in chosen.items()]
    return _listing(with_forms(files, sources or SourceOptions()), suffixes)


def _preference(found: Found) -> tuple[object, ...]:
    """Rank the paths by which one file was reached."""
    return found.format is None, domain_order(found.domain), found.address


def single_file(target: str, domain: str) -> Found:
    """Describe one file that is to be read as text, whatever its name."""
    listed = [found for _, found in (_list_remote(target) if is_url(target) else _list_local(target, set()))]
    if len(listed) != 1:
        raise InputError(f"{redact(target)}: this is {len(listed)} files, not one. Check the path.")
    [found] = listed
    size = found.size if is_url(target) else Path(found.address).stat().st_size
    if not (is_url(target) or Path(found.address).is_file()):
        raise InputError(f"{target}: a pipe or a device cannot be hashed and read again. Save it as a file.")
    return found._replace(format="text", domain=domain, size=size)


def _by_suffix(found: Found, suffixes: Mapping[str, str]) -> Found:
    kind = suffixes.get(found.address.partition("::")[0].rpartition(".")[2].lower())
    if kind is None or is_url(found.address):
        return found._replace(format=kind)
    path = Path(found.address)
    return found._replace(format=kind, size=path.stat().st_size) if path.is_file() else found._replace(format=None)


def _listing(everything: list[Found], suffixes: Mapping[str, str] | None) -> Listing:
    files = [found for found in everything if found.format]
    unknown = sorted(found.address for found in everything if not found.format)
    names = ", ".join(map(shown, unknown[:10])) + (f" and {len(unknown) - 10:,} more" if len(unknown) > 10 else "")
    if not files:
        known = ", ".join(f".{entry.suffixes[0]}" for entry in FORMATS.values())
        known += " or a source file's suffix, and then perhaps .gz, .zst, .xz or .bz2"
        known = ", ".join(f".{suffix}" for suffix in suffixes) if suffixes else known
        raise InputError(f"No file of a known type among: {names or 'no paths'}. Give files that end in {known}.")
    count = "1 file" if len(unknown) == 1 else f"{len(unknown):,} files"
    warnings = [f"Passed over {count} of unknown type: {names}"] if unknown else []
    return Listing(files, warnings, {"unknown_type": unknown} if unknown else {})


def _list_remote(url: str) -> Iterator[tuple[str, Found]]:
    return ((address, found) for address, found in list_remote(url) if "/." not in f"/{found.below}")


def _list_local(target: str, skipped: set[str]) -> Iterator[tuple[str, Found]]:
    """Yield each file's real path and description. Folders count from the given one, or a lone file's own, down."""
    path = Path(os.path.abspath(expand_home(target)))  # noqa: PTH100 - a link keeps its own name
    try:
        if not target:
            raise InputError("A corpus path is empty. Give a folder, a file, a pattern or a URL.")
        if path.exists():
            matches, top = [path], path if path.is_dir() else path.parent
        elif MAGIC.search(target):
            pattern = str(expand_home(target))
            top = Path(os.path.abspath(fixed_part(pattern)))  # noqa: PTH100
            matches = sorted(Path(os.path.abspath(match)) for match in glob.iglob(pattern, recursive=True))  # noqa: PTH100, PTH207
            below = skipped.difference(_real_lineage(top))
            matches = [match for match in matches if below.isdisjoint(_real_lineage(match))]
        else:
            siblings = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
            raise InputError(f"{target}: no such file or folder. Check the path.{suggest(path.name, siblings)}")
        visited = set(skipped)
        for match in matches:
            folders = [top.name, *Path(os.path.relpath(match, top)).parts]
            if match.is_dir():
                yield from _walk(str(match), os.path.realpath(match), folders, visited)
            else:
                yield os.path.realpath(match), _local_file(str(match), match.name, domain_of(folders[:-1]))
    except OSError as error:
        if is_passing(error):
            raise
        raise InputError(f"{error.filename}: cannot be read ({error.strerror}). Mend it, or move it away.") from error


def _real_lineage(path: Path) -> Iterator[str]:
    real = path.resolve()
    return map(str, [real, *real.parents])


def _walk(top: str, real_top: str, top_folders: list[str], visited: set[str]) -> Iterator[tuple[str, Found]]:
    """Follow links, but enter no folder twice. Linked folders come last, so that a file keeps its own path."""
    plain = [(top, real_top, top_folders)]
    linked: list[tuple[str, str, list[str]]] = []
    while plain or linked:
        folder, real, folders = (plain or linked).pop()
        if real in visited:
            continue
        visited.add(real)
        domain = domain_of(folders)
        with os.scandir(folder) as scan:
            entries = sorted([entry for entry in scan if entry.name[0] != "."], key=attrgetter("name"))
        for entry in entries:
            is_link = entry.is_symlink()
            real_path = os.path.realpath(entry.path) if is_link else f"{real}/{entry.name}"
            if entry.is_dir():
                (linked if is_link else plain).append((entry.path, real_path, [*folders, entry.name]))
            else:
                yield real_path, _local_file(entry.path, entry.name, domain)


def _local_file(path: str, name: str, domain: str) -> Found:
    kind = format_of(name)
    if kind is None:
        return Found(path, None, domain, 0)
    status = os.stat(path)  # noqa: PTH116 - a Path for each of a million files would double the listing's time
    return Found(path, kind if stat.S_ISREG(status.st_mode) else None, domain, status.st_size)
