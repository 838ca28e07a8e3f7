"""Source families: requests that are not independent samples, because they draw on the same material."""

from collections.abc import Sequence

from tokenmill.distill.format import SequenceEntry
from tokenmill.io.hashing import fingerprint

Unit = tuple[str, str | int]


def source_families(split: str, requests: Sequence[SequenceEntry]) -> dict[str | int, str]:
    """Map each seq_id to its family's id. Requests that share a unit, directly or through others, are one family."""
    parents: dict[Unit, Unit] = {}

    def root(unit: Unit) -> Unit:
        while (parent := parents.setdefault(unit, unit)) != unit:
            parents[unit] = parents[parent]  # halving the path keeps long chains from taking quadratic time
            unit = parents[unit]
        return unit

    for request in requests:
        first, *others = _units(request)
        joined = root(first)
        for unit in others:
            parents[root(unit)] = joined
    members: dict[Unit, list[Unit]] = {}
    for unit in sorted(parents, key=lambda unit: (unit[0], isinstance(unit[1], str), unit[1])):
        members.setdefault(root(unit), []).append(unit)
    ids = {unit: fingerprint([split, units]) for unit, units in members.items()}
    return {request.seq_id: ids[root(_units(request)[0])] for request in requests}


def _units(request: SequenceEntry) -> list[Unit]:
    return [("document", document) for document in request.source_docs] or [("prompt", request.prompt_sha256 or "")]
