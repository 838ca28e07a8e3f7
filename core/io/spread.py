"""Work on many files that is no step, such as hashing them: done here, or by a cluster's workers.

What is given to a cluster must pickle, so it is a module's function, a `partial` of one, or a small record's method.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
P = TypeVar("P")


class Spread:
    """Does it all in this process, as it is asked for. `size` gives the bytes that an item reads."""

    is_remote = False

    def over(
        self, work: Callable[[Sequence[T]], Iterable[R]], items: Sequence[T], size: Callable[[T], int] | None = None
    ) -> Iterator[R]:
        """Cut the items into lots, and yield in order all that `work` gives for each lot."""
        return iter(work(items) if items else ())

    def each(self, work: Callable[[T], R], items: Sequence[T], size: Callable[[T], int] | None = None) -> Iterator[R]:
        return self.over(partial(map, work), items, size)

    def one(self, work: Callable[[T], R], item: T) -> R:
        (result,) = self.each(work, [item])
        return result

    def partitions(self, entries: int, files: int) -> int:
        """How many partitions a shuffle of the entries in some files should have. With one, sort them on a disk."""
        return 1

    def shuffle(
        self, split: Callable[[T], Mapping[int, P]], lots: Sequence[T], join: Callable[[Sequence[P]], Iterable[R]]
    ) -> Iterator[R]:
        """`split` cuts a lot into pieces, by partition. `join` is given each partition's, in the order of the lots.

        With one partition nothing is shuffled, so this is only the plain reference for a cluster's.
        """
        pieces = list(map(split, lots))
        for partition in sorted(set().union(*pieces)):
            yield from join([each[partition] for each in pieces if partition in each])


HERE = Spread()
