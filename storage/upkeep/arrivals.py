"""Honouring this registry's takedowns for what is made elsewhere: a bundle's versions, or a D2 dataset."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from tokenmill import progress
from tokenmill.arrays.hash_sets import NO_KEYS, hex_of
from tokenmill.errors import InputError
from tokenmill.storage.db import schema
from tokenmill.storage.db.database import Connection
from tokenmill.storage.db.runs import emptied_files
from tokenmill.storage.db.takedowns import add_takedown, advance
from tokenmill.storage.db.transfer import Arrival
from tokenmill.storage.records import TAKEDOWN, TRACE, Artifact
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.tables import Opener
from tokenmill.storage.upkeep.bundle import Bundle
from tokenmill.storage.upkeep.findings import Findings, Stored
from tokenmill.storage.upkeep.requests import Request
from tokenmill.storage.upkeep.search import Search, name_artifacts, search
from tokenmill.storage.upkeep.standing import lists_of, read_listing, standing_takedowns
from tokenmill.storage.upkeep.takedown import require_unchanged
from tokenmill.storage.upkeep.traces import trace_of_sample


def _request_for(registry: Registry, lists: Sequence[Artifact]) -> Request:
    keys = [read_listing(registry, listing) for listing in lists]
    documents, sources = ([NO_KEYS, *(each[name] for each in keys)] for name in ("documents", "sources"))
    return Request(np.sort(np.concatenate(documents)), np.sort(np.concatenate(sources)))


def _standing_request(registry: Registry) -> Request:
    return _request_for(registry, lists_of(registry, standing_takedowns(registry)))


def _refusal(registry: Registry, subject: str, remedy: str) -> InputError:
    return InputError(
        f"{subject} holds documents that a takedown keeps out of the registry at {registry.database.location}. "
        f"Nothing was registered. {remedy} `tokenmill takedowns` lists them."
    )


def screen_d2(registry: Registry, dataset: Artifact, open_file: Opener, place: str) -> None:
    found = Findings({dataset.digest: Stored(dataset, "dataset", has_sidecars=True)}, {})
    Search(open_file, found).run(_standing_request(registry))
    if found.hits:
        raise _refusal(registry, place, "Distill it again without them.")


def _search_bundle(bundle: Bundle, request: Request) -> Findings:
    """Search the files where they lie."""
    tables, children = bundle.tables, defaultdict(list)
    artifacts = tables.artifacts()
    for edge in tables[schema.parents]:
        children[edge["parent"]].append(edge["digest"])
    kinds = {digest: row["kind"] for digest, row in tables.stored().items() if row["kind"] not in (TAKEDOWN, TRACE)}
    found = Findings({digest: Stored(artifacts[digest], kind) for digest, kind in kinds.items()}, dict(children))
    name_artifacts(found, tables.versions())
    # A sample does not name its input files, so the runs that read those of a takedown must tell.
    sources, found.kept_from = set(hex_of(request.sources)), emptied_files(tables[schema.counts])
    for row in (row for row in tables[schema.inputs] if row["sha256"] in sources):
        found.read_by.setdefault(row["run"], set()).add(row["sha256"])
    for row in (row for row in tables[schema.steps] if row["run"] in found.read_by):
        found.made_by.setdefault(row["run"], set()).add(row["digest"])
    Search(bundle.open, found).run(request)
    return found


def screen_bundle(registry: Registry, bundle: Bundle) -> None:
    """Refuse a version that holds a document of a standing takedown. A sample that does arrives as its trace."""
    found, rows = _search_bundle(bundle, _standing_request(registry)), bundle.tables.stored()
    if refs := [ref for digest in found.hits for ref in found.stored[digest].refs]:
        raise _refusal(registry, refs[0], f"Purge them from {bundle.origin} too, and build it again.")
    for digest in found.hits:
        rows[digest]["state"], stored = "purged", found.stored[digest]
        if stored.kind == "sample" and (trace := trace_of_sample(stored.artifact)):
            bundle.tables.add_trace(digest, trace)
            progress.notice(f"The sample {digest[:19]} holds documents of a takedown, so only its hashes were copied.")


def register_with_takedowns(
    registry: Registry, bundle: Bundle, register: Callable[[Connection], list[Arrival]], run: str
) -> list[Arrival]:
    """Let the takedowns that came with `--all` stand here too, unless that would mean deleting anything.

    They share the transaction of `register`, or a crash would leave a registry that seems whole and keeps nothing out.
    """
    known, artifacts = {each.digest for each in registry.takedowns()}, bundle.tables.artifacts()
    new = [row for row in bundle.tables[schema.takedowns] if row["digest"] not in known]
    lists = [artifacts[row["digest"]] for row in new]

    def write(connection: Connection, found: Findings) -> list[Arrival]:
        require_unchanged(connection, registry, found, lists, own_run=run)
        arrivals = register(connection)
        for row, listing in zip(new, lists, strict=True):
            advance(connection, add_takedown(connection, listing, row["documents"], row["why"]), "finish")
        return arrivals

    try:
        if new:
            request = _request_for(registry, lists)
            here, arriving = search(registry, request, everywhere=True), _search_bundle(bundle, request)
            if any(found.hits or found.unreadable for found in (here, arriving)):
                raise InputError("It may hold their documents: name those to `tokenmill purge` there.")
            return registry.database.write(write, here)
    except InputError as error:
        progress.notice(f"The takedowns of {bundle.origin} do not stand at {registry.database.location}. {error}")
    return registry.database.write(register)
