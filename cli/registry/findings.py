"""What `find` and `purge` found: as JSON, for people, and as a list of hashes."""

import re
from collections import Counter
from pathlib import Path

from tokenmill.arrays.documents import is_among
from tokenmill.arrays.hash_sets import HashSet, hex_of, keys_of
from tokenmill.cli.output import print_table, say
from tokenmill.cli.registry.common import counted, line
from tokenmill.errors import InputError
from tokenmill.io.files import JsonObject, atomic_file
from tokenmill.io.leases import temporary_folder
from tokenmill.json_records import to_json
from tokenmill.storage.upkeep.findings import Findings, Hit

_HASHES_LISTED = 1000
_HASHES_AT_ONCE = 1 << 12
_LISTED = re.compile(r"(?im)^\W*(?:sha256:)?([0-9a-f]{64})\b")
_COMMENT = re.compile(r"(?m)^\s*#.*")


def add_hashes(path: Path, found: Findings) -> None:
    """Add to the list, since one that lost an earlier takedown would let those documents back in."""
    with atomic_file(path) as temporary, temporary.open("wb") as out, temporary_folder() as folder:
        listed, last = HashSet(folder), b"\n"
        with (path if path.exists() else temporary).open("rb") as before:
            while block := before.read(1 << 18) + before.readline():
                if b"\0" in block:
                    raise InputError(f"{path} is not a list of hashes in UTF-8. Give another file to --out.")
                listed.add(keys_of(_LISTED.findall(_COMMENT.sub("", block.decode("utf-8-sig", errors="replace")))))
                out.write(last := block)
        out.write(b"" if last.endswith(b"\n") else b"\n")
        known = listed.sorted()
        for start in range(0, len(found.hashes), _HASHES_AT_ONCE):
            keys = found.hashes[start : start + _HASHES_AT_ONCE]
            out.write("".join(f"{key}\n" for key in hex_of(keys[~is_among(keys, known)])).encode())


def as_json(found: Findings, how: str) -> JsonObject:
    def shards(digest: str) -> list[JsonObject]:
        return [{"shard": h.file.name, "count": h.count, "documents": to_json(h.documents)} for h in found.hits[digest]]

    def files(digest: str) -> list[JsonObject]:
        return [{"file": hit.file.name, "count": hit.count} for hit in found.hits[digest]]

    return {
        "hashes": hex_of(found.hashes[:_HASHES_LISTED]),
        "documents": found.documents,
        "read_by": list(found.read_by),
        "datasets": [{"ref": ref, "digest": digest, "shards": shards(digest)} for ref, digest in found.datasets()],
        "tokenizers": to_json(found.tokenizers()),
        "others": [{"kind": s.kind, "refs": s.refs, "digest": d, "files": files(d)} for d, s in found.others().items()],
        "models": to_json(found.reached_models()),
        "purged": to_json(found.purged()),
        "near_copies": {"documents": len(found.near_copies), "hashes": hex_of(found.near_copies[:_HASHES_LISTED])},
        "dropped_by": found.dropped_by,
        "unsearched": found.unsearched(),
        "takedowns": [takedown.number for takedown in found.takedowns],
        "searched": _scope(found, how),
        "unreadable": list(dict.fromkeys(found.unreadable)),
    }


def print_findings(found: Findings, how: str) -> None:
    hits, tokenizers, others = found.hits, found.tokenizers(), found.others()
    say(line(_scope(found, how)), style="dim")
    if rows := [(ref, line(hit.file.name), hit.count, _first(hit)) for ref, d in found.datasets() for hit in hits[d]]:
        print_table(["Dataset", "Shard", "Documents", "First"], rows)
    else:
        say("No stored dataset holds it.")
    for version in found.purged():
        cause = f"Takedown {version.takedown} purged" if version.takedown else "Another registry purged"
        say(f"{cause} {version.ref}, which held {_amount(version.count)}.")
    for tokenizer in tokenizers:
        say(f"{tokenizer.ref} learned from {_amount(tokenizer.count)}.")
    if not tokenizers:
        say("No tokenizer's sample is known to have had it.")
    for model in found.reached_models():
        ways = {"was trained on": ", ".join(model.datasets), "uses": ", ".join(model.tokenizers)}
        say(f"{model.ref} " + ", and ".join(f"{verb} {refs}" for verb, refs in ways.items() if refs) + ".")
    for digest, other in others.items():
        if other.refs:
            verb = "is also in" if all(hit.count for hit in hits[digest]) else "may also be in"
            say(f"It {verb} {', '.join(other.refs)}.")
    if unnamed := Counter(other.kind for other in others.values() if not other.refs):
        listed = ", ".join(f"{kind}: {count:,}" for kind, count in unnamed.items())
        say(f"Its text, its words or figures made from it are also in stored working files ({listed}).")
    for ref in found.dropped_by:
        say(f"{ref} left it out, and has its id and any match in its list of dropped documents. A purge keeps that.")
    for takedown in found.takedowns:
        say(f"Takedown {takedown.number} keeps {'it' if found.documents == 1 else 'some or all'} out of every run.")


def _scope(found: Findings, how: str) -> str:
    kinds = Counter(each.kind for each in found.stored.values())
    traced = sum(each.kind in ("dataset", "sample") and each.trace is not None for each in found.erased.values())
    places = f"{counted(kinds['dataset'], 'dataset')}, {counted(kinds['sample'], 'sample')} and their intermediates"
    gone = f" Of {traced:,} that were purged, only the hashes could be searched." if traced else ""
    only = "" if found.everywhere else " Only what was made from those files was searched; purge finds copies too."
    return f"Searched {places} for {how}.{gone}{only}"


def _amount(count: int | None) -> str:
    return "perhaps some of the documents" if count is None else f"{count:,} of the documents"


def _first(hit: Hit) -> str:
    if not hit.documents:
        return ""
    first = hit.documents[0]
    return line(f"document {first.document}, record {first.record}" + (f", id {first.id}" if first.id else ""))
