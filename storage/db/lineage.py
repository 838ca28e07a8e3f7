"""Lineage: what a version was made from, down to input files, and what was made from it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from sqlalchemy import Connection, Row, select

from tokenmill.storage.db import schema
from tokenmill.storage.db.artifacts import kinds_of, walk
from tokenmill.storage.db.database import rows_in, select_in
from tokenmill.storage.db.events import as_event
from tokenmill.storage.db.runs import load_inputs
from tokenmill.storage.db.schema import VersionRow
from tokenmill.storage.db.versions import versions_of
from tokenmill.storage.records import EXTERNAL, MODEL, Ancestor, Input, Lineage, Node, State, is_corpus


def trace(connection: Connection, version: VersionRow) -> Lineage:
    above = walk(connection, [version.digest], upward=True, parts=False)
    below = walk(connection, [version.digest], upward=False, parts=False)
    parents = defaultdict(list, above)
    for parent, children in below.items():
        for child in children:
            if child not in above:
                parents[child].append(parent)
    nodes = _load_nodes(connection, parents, version)
    _credit_intermediates(connection, nodes, above)
    read = {run: load_inputs(connection, run) for run in {nodes[digest].run for digest in above}}
    for digest in above:
        nodes[digest] = replace(nodes[digest], inputs=tuple(_own_inputs(nodes[digest], nodes, read)))
    return Lineage(
        ref=version.ref,
        node=nodes[version.digest],
        ancestors=tuple(nodes[digest] for digest in above if digest != version.digest),
        descendants=tuple(nodes[digest] for digest in below if digest not in above),
    )


def outline(connection: Connection, digests: Iterable[str], limit: int) -> dict[str, Ancestor]:
    """Return the nearest ancestors, without the input files that make a full lineage slow to load."""
    parents = dict(islice(walk(connection, digests, upward=True, parts=False).items(), limit))
    kinds, refs = kinds_of(connection, parents), {row.digest: row.ref for row in versions_of(connection, parents)}
    return {d: Ancestor(kinds[d], refs.get(d), parents[d]) for d in parents if d in kinds}


def models_of(connection: Connection, digests: Iterable[str]) -> list[VersionRow]:
    """Return the models among these artifacts, and those made from them or their exports.

    The way leads through no other dataset, since a mix may have drawn nothing of a given file.
    """
    reached = list(digests)
    children = walk(connection, reached, upward=False, parts=False)
    onward = {digest for digest, kind in kinds_of(connection, children).items() if kind in ("export", MODEL)}
    for digest in reached:
        reached += (found := [child for child in children[digest] if child in onward])
        onward.difference_update(found)
    return versions_of(connection, set(reached), kind=MODEL, state="stored")


def _load_nodes(connection: Connection, parents: dict[str, list[str]], subject: VersionRow) -> dict[str, Node]:
    """An artifact is credited to the run that first made it, and the subject to the run that gave it its version."""
    rows = rows_in(connection, schema.artifacts.c.digest, parents)
    runs = {row.digest: row.run for row in rows} | {subject.digest: subject.run}
    query = select(schema.runs.c.id, schema.runs.c.flow)
    flows = {row.id: row.flow for row in select_in(connection, query, schema.runs.c.id, set(runs.values()))}
    named = defaultdict(list)
    for version in versions_of(connection, parents):
        named[version.digest].append(version)
    states = {row.digest: _state(row, named[row.digest]) for row in rows}
    gone = [digest for digest, state in states.items() if state != "stored"]
    events = rows_in(connection, schema.events.c.digest, gone)
    tombstones = {row.digest: as_event(row) for row in events if row.action in ("remove", "purge", "erase")}
    return {
        row.digest: Node(
            digest=row.digest,
            kind=row.kind,
            refs=_refs(named[row.digest]),
            state=states[row.digest],
            tombstone=tombstones.get(row.digest),
            run=runs[row.digest],
            flow=flows.get(runs[row.digest]),
            parents=tuple(parents[row.digest]),
        )
        for row in rows
    }


def _credit_intermediates(connection: Connection, nodes: dict[str, Node], ancestry: Iterable[str]) -> None:
    """Equal samples can come from different files. Show those that the tokenizer's own run read."""
    steps = schema.steps.c
    for child in ancestry:
        run, flow = nodes[child].run, nodes[child].flow
        if unnamed := [parent for parent in nodes[child].parents if not nodes[parent].refs]:
            for step in select_in(connection, select(steps.digest).where(steps.run == run), steps.digest, unnamed):
                nodes[step.digest] = replace(nodes[step.digest], run=run, flow=flow)


def _refs(versions: Sequence[VersionRow]) -> tuple[str, ...]:
    return tuple(row.ref for row in [row for row in versions if row.state == "stored"] or versions)


def _state(artifact: Row[Any], versions: Sequence[VersionRow]) -> State:
    """An artifact whose versions are all gone counts as gone, even before `gc` takes its files."""
    states = [version.state for version in versions]
    own: State = "stored" if artifact.state == EXTERNAL else artifact.state
    return states[-1] if own == "stored" and states and "stored" not in states else own


def _own_inputs(node: Node, nodes: dict[str, Node], read: dict[str, list[Input]]) -> Iterable[Input]:
    """A sample lists its corpus. A version lists what its run read besides, and other intermediates nothing."""
    if not node.refs:
        return (file for file in read[node.run] if node.kind == "sample" and is_corpus(file))
    samples = [nodes[parent] for parent in node.parents if nodes[parent].kind == "sample"]
    sampled = {file.sha256 for sample in samples for file in read[sample.run] if is_corpus(file)}
    return (file for file in read[node.run] if file.sha256 not in sampled)
