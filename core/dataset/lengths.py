"""A dataset's counts of documents by length, for people to read."""

from collections.abc import Sequence
from itertools import dropwhile


def by_length(counts: Sequence[int]) -> dict[str, int]:
    """Label entry i with its lengths, 2^i to 2^(i+1) - 1 tokens, from the first that has a document."""
    used = dropwhile(lambda entry: not entry[1], enumerate(counts))
    return {f"{2**power:,} – {2 ** (power + 1) - 1:,}": count for power, count in used}
