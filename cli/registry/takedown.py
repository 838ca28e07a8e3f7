"""`find` and `purge`."""

import hashlib
import re
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from tokenmill.cli.output import Home, Json, print_json, print_table, say, warn
from tokenmill.cli.registry.common import Why, Yes, counted, line, open_registry, size
from tokenmill.cli.registry.models import find_folder
from tokenmill.errors import InputError
from tokenmill.io.files import JsonObject, atomic_file, expand_home
from tokenmill.io.hashing import sha256_file
from tokenmill.io.locations import HUB_DATASETS, is_url, is_web, open_filesystem, redact
from tokenmill.json_records import to_json
from tokenmill.storage.lookups import holders
from tokenmill.storage.registry import Registry

if TYPE_CHECKING:
    from tokenmill.storage.upkeep.takedown import Findings, Hit

_Text = Annotated[
    str | None, Parameter(allow_leading_hyphen=True, help='One document\'s exact text, or "-" to read it from stdin.')
]
_Source = Annotated[str | None, Parameter(help="An input file, or its SHA-256.")]
_HASHES_HELP = "A file of document hashes, as --exclude takes."
_HASHES_LISTED = 1000


def find(
    path: str | None = None,
    /,
    *,
    source: _Source = None,
    text: _Text = None,
    hashes: Annotated[str | None, Parameter(help=_HASHES_HELP)] = None,
    out: Path | None = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """Find the versions that hold a file, or the datasets and tokenizers that hold an input file or a document.

    Args:
        path: A shard, a tokenizer file or any other file of a version, under any name; its SHA-256; or a whole folder.
        out: Add the documents' hashes to this file, for --exclude and purge.
    """
    _require_one({"PATH": path, "--source": source, "--text": text, "--hashes": hashes})
    with open_registry(home) as registry:
        if path is not None:
            _find_file(registry, path, json=json)
            return
        found = _search(registry, source, text, hashes, parts=False)
    if out:
        _add_hashes(out, found)
    if json:
        print_json(_as_json(found))
        return
    if text is not None:
        say(f"The document's hash: {_hex(found)[0]}")
    _print_findings(found)
    if out:
        say(f"Next: build again with --exclude {out}, then run `tokenmill purge {out}`.", style="dim")


def purge(
    hashes: Annotated[str | None, Parameter(name=["HASHES", "--hashes", "--exclude"], help=_HASHES_HELP)] = None,
    *,
    source: _Source = None,
    text: _Text = None,
    yes: Yes = False,
    why: Why = "",
    home: Home = None,
    json: Json = False,
) -> int:
    """Delete every stored file that holds these documents. The versions that had them become tombstones."""
    from tokenmill.storage.upkeep import takedown

    _require_one({"HASHES": hashes, "--source": source, "--text": text})
    with open_registry(home) as registry:
        found = _search(registry, source, text, hashes, parts=True)
        aliases = registry.aliases()
        waiting = takedown.purge(registry, found, why=why) if yes else None
    refs = [ref for digest in found.hits for ref in found.stored[digest].refs]
    files = {hit.file.sha256: hit.file.size for hits in found.hits.values() for hit in hits}
    if waiting:
        warn(f"Files that no artifact names were not searched, and had to stay: {waiting}.")
    if json:
        outcome = {"dry_run": not yes, "versions": refs, "files": len(files), "bytes": sum(files.values())}
        print_json(_as_json(found) | outcome)
    else:
        _print_findings(found)
        if files:
            amount = f"{counted(len(files), 'file')} ({size(sum(files.values()))})"
            fate = f", and with them {', '.join(refs)}" if refs else ""
            say(f"Deleted {amount}{fate}." if yes else f"Would delete {amount}{fate}. Add --yes to do it.")
        for alias in (alias for alias in aliases if alias.ref in refs):
            say(f"The alias {alias.alias} of {alias.ref} {'went' if yes else 'would go'} too.")
    return 1 if found.unreadable else 0


def _require_one(choices: dict[str, str | None]) -> None:
    if sum(value is not None for value in choices.values()) != 1:
        raise InputError(f"Give exactly one of {', '.join(choices)}.")


def _hash_of(place: str) -> str:
    try:
        if is_web(place) or place.startswith(HUB_DATASETS):  # as a run reads it, so that the hash is the recorded one
            from tokenmill.corpus.discover import single_file
            from tokenmill.corpus.scan import scan_file

            return scan_file(single_file(place, "")).sha256
        if is_url(place):
            filesystem, path = open_filesystem(place)
            with filesystem.open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        if (given := re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})", place.lower())) and not Path(place).exists():
            return given[1]
        return sha256_file(expand_home(place))
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{redact(place)}: no such file. Check the path, or give the file's SHA-256.") from None
    except IsADirectoryError:
        raise InputError(f"{place} is a folder. Give one file in it, such as manifest.json.") from None


def _find_file(registry: Registry, path: str, *, json: bool) -> None:
    if expand_home(path).is_dir():
        find_folder(registry, path, json=json)
        return
    sha256 = _hash_of(path)
    found = holders(registry, sha256)
    if json:
        print_json({"sha256": sha256, "versions": found})
    elif found:
        print_table(["Version", "File", "State"], [(each.ref, line(each.file), each.state) for each in found])
    else:
        say("No version holds this file. If it is an input, try --source.")


def _search(
    registry: Registry, source: str | None, text: str | None, listing: str | None, *, parts: bool
) -> "Findings":
    """The imports are late, so that finding a file by its hash needs no NumPy."""
    import numpy as np

    from tokenmill.cli.bars import progress_bars
    from tokenmill.storage.upkeep.takedown import search

    hashes = None
    if text is not None:
        data = sys.stdin.buffer.read() if text == "-" else text.encode(errors="surrogateescape")
        hashes = np.frombuffer(hashlib.sha256(data).digest(), np.uint8).reshape(1, 32)
    elif listing is not None:
        from tokenmill.cleaning.exclusions import read_hashes

        hashes = read_hashes(Path(listing))
    with progress_bars():
        found = search(registry, hashes=hashes, source=None if source is None else _hash_of(source), parts=parts)
    for name in dict.fromkeys(found.unreadable):
        warn(f"{name} is damaged, and could not be searched. Run `tokenmill audit`; rebuild or remove what it names.")
    return found


def _hex(found: "Findings", limit: int | None = None) -> list[str]:
    return [key.hex() for key in found.hashes[:limit].view("V32").tolist()]


def _add_hashes(path: Path, found: "Findings") -> None:
    """Add to the list, since one that lost an earlier takedown would let those documents back in."""
    before = path.read_bytes() if path.exists() else b""
    if b"\0" in before:
        raise InputError(f"{path} is not a list of hashes in UTF-8. Give another file to --out.")
    known = set(before.split())
    new = b"".join(key + b"\n" for key in map(str.encode, _hex(found)) if key not in known)
    with atomic_file(path) as temporary:
        temporary.write_bytes(before + (b"" if before.endswith(b"\n") or not before else b"\n") + new)


def _as_json(found: "Findings") -> JsonObject:
    def shards(digest: str) -> list[JsonObject]:
        return [{"shard": h.file.name, "count": h.count, "documents": to_json(h.documents)} for h in found.hits[digest]]

    def files(digest: str) -> list[JsonObject]:
        return [{"file": hit.file.name, "count": hit.count} for hit in found.hits[digest]]

    return {
        "hashes": _hex(found, _HASHES_LISTED),
        "documents": len(found.hashes),
        "read_by": found.read_by,
        "datasets": [{"ref": ref, "digest": digest, "shards": shards(digest)} for ref, digest in found.datasets()],
        "tokenizers": to_json(found.tokenizers()),
        "others": [{"kind": s.kind, "refs": s.refs, "digest": d, "files": files(d)} for d, s in found.others().items()],
        "unreadable": list(dict.fromkeys(found.unreadable)),
    }


def _print_findings(found: "Findings") -> None:
    hits, tokenizers, others = found.hits, found.tokenizers(), found.others()
    if rows := [(ref, line(hit.file.name), hit.count, _first(hit)) for ref, d in found.datasets() for hit in hits[d]]:
        print_table(["Dataset", "Shard", "Documents", "First"], rows)
    else:
        say("No dataset holds it.")
    for tokenizer in tokenizers:
        amount = "perhaps some of the documents" if tokenizer.count is None else counted(tokenizer.count, "document")
        say(f"{tokenizer.ref} learned from a sample that has text of {amount}.")
    if not tokenizers:
        say("No tokenizer's stored sample was trained on it.")
    for digest, other in others.items():
        if other.refs:
            verb = "is also in" if all(hit.count for hit in hits[digest]) else "may also be in"
            say(f"It {verb} {', '.join(other.refs)}.")
    if unnamed := Counter(other.kind for other in others.values() if not other.refs):
        listed = ", ".join(f"{count:,} {kind}" for kind, count in unnamed.items())
        say(f"Stored intermediates with its text or words: {listed}.")


def _first(hit: "Hit") -> str:
    if not hit.documents:
        return ""
    first = hit.documents[0]
    return line(f"document {first.document}, record {first.record}" + (f", id {first.id}" if first.id else ""))
