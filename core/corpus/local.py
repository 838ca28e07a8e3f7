"""From a local folder, file or pattern to a list of files, each with its real path."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from operator import attrgetter
from pathlib import Path

from tokenmill.corpus.domains import OTHER, domain_of
from tokenmill.corpus.found import MAGIC, Found, fixed_part
from tokenmill.corpus.ignore import Ignore
from tokenmill.corpus.passed_over import BROKEN_LINK, HIDDEN, HOME, IGNORED, NOT_A_FILE
from tokenmill.corpus.readers import format_of
from tokenmill.errors import InputError, suggest
from tokenmill.io.files import expand_home
from tokenmill.io.remote_failures import is_passing

_ESCAPED = re.compile(r"\[([*?\[])\]")

_Listed = Iterator[tuple[str, Found]]


@dataclass(frozen=True)
class LocalLister:
    format_for: Callable[[str], str | None] = format_of
    ignore: Ignore | None = None
    own_folders: frozenset[str] = frozenset()  # the real paths of the home and the store

    def list(self, target: str) -> _Listed:
        """Folders count towards a domain from the given one, or a lone file's own, down."""
        path = Path(os.path.abspath(expand_home(target)))  # noqa: PTH100 - a link keeps its own name
        try:
            if not target:
                raise InputError("A corpus path is empty. Give a folder, a file, a pattern or a URL.")
            if path.is_dir():
                yield from self._walk(str(path), "", [path.name], set())
            elif path.exists():
                yield os.path.realpath(path), self._file(str(path), path.name, "", domain_of([path.parent.name]))
            elif MAGIC.search(target):
                yield from self._list_pattern(str(expand_home(target)))
            else:
                siblings = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
                raise InputError(f"{target}: no such file or folder. Check the path.{suggest(path.name, siblings)}")
        except OSError as error:
            if is_passing(error):
                raise
            remedy = "Mend it, or move it away." + (" --ignore leaves it out." if self.ignore is not None else "")
            raise InputError(f"{error.filename}: cannot be read ({error.strerror}). {remedy}") from error

    def _list_pattern(self, pattern: str) -> _Listed:
        top = Path(os.path.abspath(fixed_part(pattern)))  # noqa: PTH100
        # In "corpus [[]2024]/*", the corpus is that folder, though its escaped bracket looks like a wildcard.
        start = pattern[: len(fixed_part(_ESCAPED.sub("___", pattern) + "*"))]
        root = Path(os.path.abspath(_ESCAPED.sub(r"\1", start)))  # noqa: PTH100
        parts = [*filter(None, pattern.removeprefix(start).split("/"))]
        parts += ["*"] if parts[-1] == "**" else []
        visited: set[str] = set()
        for match, below, reason in sorted(self._match(root, "", parts, ())) if _is_folder(root) else ():
            folders = [top.name, *Path(os.path.relpath(match, top)).parts]
            if reason:
                yield _passed_over(str(match), f"{match.parent.resolve()}/{match.name}", reason)
            elif match.is_dir():
                yield from self._walk(str(match), f"{below}/", folders, visited)
            else:
                yield os.path.realpath(match), self._file(str(match), match.name, below, domain_of(folders[:-1]))

    def _match(
        self, folder: Path, above: str, parts: Sequence[str], entered: tuple[Path, ...]
    ) -> Iterator[tuple[Path, str, str]]:
        """Yield each match, its path below the corpus, and any reason to pass it over.

        Python's own glob would enter an ignored folder, and say nothing of one that cannot be read.
        """
        part, rest = parts[0], parts[1:]
        if part == "**":
            if (real := folder.resolve()) in entered:
                return
            yield from self._match(folder, above, rest, ())
            rest, entered = parts, (*entered, real)
        if MAGIC.search(part):
            entries = (entry for entry in _entries(folder) if not (rest and entry.is_file(follow_symlinks=False)))
            names = [entry.name for entry in entries if fnmatchcase(entry.name, part)]
        else:
            names = [part] if _mode(folder / part, follow=False) else []
        for name in names:
            path, below = Path(os.path.normpath(folder / name)), above + name
            reason = HIDDEN if name[0] == "." != part[0] else self._left_out(path, below)
            if not rest or (reason and _slash(path)):
                yield path, below, reason
            elif not reason and _is_folder(path):
                yield from self._match(path, f"{below}/", rest, entered)

    def _left_out(self, path: Path, below: str) -> str:
        if self.ignore and self.ignore.matches(below + _slash(path)):
            return IGNORED
        return HOME if os.path.realpath(path) in self.own_folders else ""

    def _walk(self, top: str, top_below: str, top_folders: Sequence[str], visited: set[str]) -> _Listed:
        """Follow links, but enter no folder twice. Linked folders come last, so that a file keeps its own path."""
        plain = [(top, os.path.realpath(top), top_below, top_folders)]
        linked = plain[:0]
        while plain or linked:
            folder, real, above, folders = (plain or linked).pop()
            if real in self.own_folders:
                yield _passed_over(folder, real, HOME)
            if real in visited or real in self.own_folders:
                continue
            visited.add(real)
            domain = domain_of(folders)
            for entry in _entries(folder):
                name = entry.name
                path, below = f"{real}/{name}", above + name
                if name[0] == "." or (self.ignore and self.ignore.matches(below + _slash(entry))):
                    yield _passed_over(entry.path, path, HIDDEN if name[0] == "." else IGNORED)
                    continue
                is_link = entry.is_symlink()
                path = os.path.realpath(entry.path) if is_link else path
                if entry.is_dir():
                    (linked if is_link else plain).append((entry.path, path, f"{below}/", [*folders, name]))
                else:
                    yield path, self._file(entry.path, name, below, domain, entry.is_file())

    def _file(self, path: str, name: str, below: str, domain: str, is_regular: bool = False) -> Found:
        kind = self.format_for(name)
        if kind is None and is_regular:
            return Found(path, None, domain, 0, None, below)
        try:
            status = os.stat(path)  # noqa: PTH116 - a Path for each of a million files would double the listing's time
        except FileNotFoundError:
            if format_of(name):  # data is missing, so the run cannot go on
                raise
            return Found(path, None, domain, 0, below=below, reason=BROKEN_LINK)
        if stat.S_ISREG(status.st_mode):
            return Found(path, kind, domain, status.st_size, None, below)
        return Found(path, None, domain, 0, below=below, reason=NOT_A_FILE)


def _passed_over(path: str, real: str, reason: str) -> tuple[str, Found]:
    return real, Found(path + _slash(path), None, OTHER, 0, reason=reason)


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as scan:
        return sorted(scan, key=attrgetter("name"))


def _slash(path: str | Path | os.DirEntry[str]) -> str:
    """Return "/" for a folder. This never raises, since what is left out need not be readable."""
    try:
        return "/" if (path if isinstance(path, os.DirEntry) else Path(path)).is_dir() else ""
    except OSError:
        return ""


def _mode(path: Path, *, follow: bool) -> int:
    """Return 0 for what is not there, but raise if that cannot be known."""
    try:
        return path.stat(follow_symlinks=follow).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0


def _is_folder(path: Path) -> bool:
    return stat.S_ISDIR(_mode(path, follow=True))
