"""`push` and `pull`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tokenmill.cli.bars import progress_bars
from tokenmill.cli.output import Home, Json, Switch, print_json, say, warn
from tokenmill.cli.registry.common import open_registry, shown_to_the_team, size
from tokenmill.errors import InputError
from tokenmill.io.files import expand_home
from tokenmill.io.filesystems import download, remotely
from tokenmill.io.leases import temporary_folder
from tokenmill.io.locations import is_url, redact
from tokenmill.storage.db.schema import VersionRow
from tokenmill.storage.db.transfer import Arrival
from tokenmill.storage.home import resolve_home
from tokenmill.storage.lookups import is_same
from tokenmill.storage.registry import SQLITE_FILE, Registry
from tokenmill.storage.upkeep.bundle import Bundle, is_bundle, read_bundle, write_bundle
from tokenmill.storage.upkeep.transfer import pack, receive

_Everything = Annotated[Switch, Parameter(name="--all", help="Every version, alias and finished run.")]
_Store = Annotated[
    str | None,
    Parameter(help="The other registry's store. By default the one in its home; for a database URL, this one's."),
]

_BUNDLE_SUFFIXES = (".tar", ".bundle")
_MISLEADING_SUFFIXES = (".zip", ".gz", ".tgz", ".zst", ".xz", ".bz2", ".sqlite", ".db")


def push(
    *refs: str, to: str, everything: _Everything = False, store: _Store = None, home: Home = None, json: Json = False
) -> None:
    """Copy versions, with their lineage and runs, to another registry or into a bundle file.

    Args:
        refs: References such as dataset/web@3.
        to: Another home, a database URL, or a file or URL that ends in .tar or .bundle.
    """
    with open_registry(home) as registry, progress_bars():
        bundle, arrivals = pack(registry, _selection(refs, everything)), None
        if _is_bundle_name(to):
            _write(bundle, to)
        else:
            with _other_registry(registry, to, store, must_exist=False) as other:
                arrivals = receive(other, bundle)
    if text := sum(row["size"] for row in bundle.tables.stored("sample").values()):
        warn(f"The lineage includes the tokenizer's sample: {size(text)} of the corpus's own text went with it.")
    if arrivals is None:
        _report_bundle(bundle.tables.versions(), redact(to), json=json)
    else:
        _report(arrivals, json=json)


def pull(
    *refs: str,
    source: Annotated[str | None, Parameter(name="--from")] = None,
    everything: _Everything = False,
    store: _Store = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """Copy versions here from another registry, or all that a bundle file holds. Every hash and path is checked.

    Args:
        refs: References in the other registry; or, with no --from, a bundle file.
        source: Another home, a database URL, or a bundle file.
    """
    if source is None:
        if len(refs) != 1 or not (Path(refs[0]).is_file() or _is_bundle_name(refs[0])):
            raise InputError("Say where to pull from: tokenmill pull REF --from HOME_OR_URL, or tokenmill pull BUNDLE")
        source, refs = refs[0], ()
    with Registry.open(home) as registry, shown_to_the_team(registry), progress_bars():
        if _is_bundle_name(source) or (Path(source).is_file() and not source.endswith(_MISLEADING_SUFFIXES[-2:])):
            arrivals = _pull_bundle(registry, source, refs)
        else:
            with _other_registry(registry, source, store, must_exist=True) as other:
                arrivals = receive(registry, pack(other, _selection(refs, everything)))
    _report(arrivals, json=json)


def _selection(refs: Sequence[str], everything: bool) -> Sequence[str] | None:
    if bool(refs) == everything:
        raise InputError("Give either references, such as dataset/web@3, or --all.")
    return refs or None


def _is_bundle_name(place: str) -> bool:
    return place.lower().endswith(_BUNDLE_SUFFIXES) and not _is_database(place) and not Path(place).is_dir()


def _is_database(place: str) -> bool:
    return is_url(place) and place.startswith(("sqlite", "postgres"))


@contextmanager
def _other_registry(this: Registry, place: str, store: str | None, *, must_exist: bool) -> Iterator[Registry]:
    if _is_database(place):
        other = Registry(this.home, place, store or os.environ.get("TOKENMILL_STORE"))
    elif is_url(place) or (place.lower().endswith(_MISLEADING_SUFFIXES) and not Path(place).is_dir()):
        raise InputError(
            f"{redact(place)} is not a home, a sqlite:/// or postgresql:// URL, or a name that ends in .tar or .bundle."
        )
    elif must_exist and not (resolve_home(place) / SQLITE_FILE).is_file():
        raise InputError(f"{place}: no registry there. Give a home, a database URL or a bundle file.")
    else:
        other = Registry(resolve_home(place), None, store)
    with other:
        if is_same(other, this):
            raise InputError(f"{redact(place)} is this same registry. Name another.")
        yield other


def _write(bundle: Bundle, place: str) -> None:
    if is_url(place):
        with temporary_folder() as folder:
            write_bundle(bundle, folder / "bundle")
            remotely(place, lambda fs, path: fs.put_file(f"{folder}/bundle", path))
        return
    path = expand_home(place)
    if path.exists() and path.stat().st_size and not is_bundle(path):
        raise InputError(f"{place} exists, and is not a bundle. Choose another name, or remove it first.")
    write_bundle(bundle, path)


def _pull_bundle(registry: Registry, place: str, refs: Sequence[str]) -> list[Arrival]:
    with registry.store.scratch() as scratch:
        path = scratch / "bundle" if is_url(place) else expand_home(place)
        try:
            if is_url(place):
                download(place, path)
            path.stat()
        except FileNotFoundError:
            raise InputError(f"{redact(place)}: no such file. Check the path.") from None
        with read_bundle(path, redact(place)) as bundle:
            if not refs:
                return receive(registry, bundle)
            with Registry(scratch / "home") as unpacked:  # to resolve the references in
                receive(unpacked, bundle)
                return receive(registry, pack(unpacked, refs))


def _report_bundle(versions: Sequence[VersionRow], place: str, *, json: bool) -> None:
    if json:
        listed = [{"ref": each.ref, "digest": each.digest, "state": each.state} for each in versions]
        print_json({"bundle": place, "versions": listed})
        return
    for version in versions:
        _say("Bundled", version.ref, version.state, version.ref)
    say(f"Next, on the other machine: tokenmill pull {place}", style="dim")


def _report(arrivals: Sequence[Arrival], *, json: bool) -> None:
    if json:
        print_json({"versions": arrivals})
        return
    for arrival in arrivals:
        _say("Copied" if arrival.new else "Already there:", arrival.ref, arrival.state, arrival.source_ref)


def _say(verb: str, ref: str, state: str, source_ref: str) -> None:
    notes = [f"as a record only: it is {state}"] if state != "stored" else []
    if source_ref != ref:
        notes.append(f"{source_ref} at the source; that number was taken")
    say(f"{verb} {ref}" + (f" ({'; '.join(notes)})" if notes else ""))
