"""Matching two lists one to one, as comparing inputs, shards and vocabularies needs."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

A = TypeVar("A")
B = TypeVar("B")


def pair_off(
    left: Iterable[A], right: Iterable[B], key: Callable[[Any], Hashable]
) -> tuple[list[tuple[A, B]], list[A], list[B]]:
    """Return the pairs with equal keys, and what is left of each side. Each item is used once, earliest first.

    >>> pair_off("aab", "Ac", str.lower)
    ([('a', 'A')], ['a', 'b'], ['c'])
    """
    remaining = dict(enumerate(left))
    waiting: dict[Hashable, deque[int]] = defaultdict(deque)
    for place, item in remaining.items():
        waiting[key(item)].append(place)
    pairs, unmatched = [], []
    for other in right:
        if places := waiting.get(key(other)):
            pairs.append((remaining.pop(places.popleft()), other))
        else:
            unmatched.append(other)
    return pairs, list(remaining.values()), unmatched
