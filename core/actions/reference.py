"""Action BPE in plain Python: the `python` backend, and the encoder that verification compares with."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

Pair = tuple[int, int]

_NONE = -1  # between episodes, and where a token has been merged away


class _Chain:
    """Linked tokens, with the positions at which each adjacent pair starts."""

    def __init__(self, episodes: Iterable[list[int]]) -> None:
        self.tokens = [_NONE]
        for episode in episodes:
            self.tokens += [*episode, _NONE]
        self._before = list(range(-1, len(self.tokens) - 1))
        self._after = list(range(1, len(self.tokens) + 1))
        self.places: defaultdict[Pair, set[int]] = defaultdict(set)
        for position in range(len(self.tokens) - 1):
            if _NONE not in (pair := self._pair_at(position)):
                self.places[pair].add(position)

    def _pair_at(self, position: int) -> Pair:
        return self.tokens[position], self.tokens[self._after[position]]

    def merge(self, pair: Pair, new: int) -> set[Pair]:
        """Replace a pair from left to right, and return the pairs that this made."""
        made = set()
        for position in sorted(self.places[pair]):
            if position not in self.places[pair]:  # it overlapped the one before
                continue
            before, right = self._before[position], self._after[position]
            for start in (before, position, right):
                self.places[self._pair_at(start)].discard(start)
            self.tokens[position], self.tokens[right] = new, _NONE
            self._after[position] = self._after[right]
            self._before[self._after[right]] = position
            for start in (before, position):
                if _NONE not in (fresh := self._pair_at(start)):
                    self.places[fresh].add(start)
                    made.add(fresh)
        return made

    def remaining(self) -> list[int]:
        return [token for token in self.tokens if token != _NONE]


def learn(
    episodes: Iterable[list[int]], atoms: int, limit: int, max_token_cells: int, advance: Callable[[int], object]
) -> tuple[list[Pair], int, int]:
    """Return the merges, the number of tokens left, and the number of pairs skipped for their size."""
    chain, spans, skipped = _Chain(episodes), [1] * atoms, 0
    merges: list[Pair] = []
    heap = sorted((-len(positions), pair) for pair, positions in chain.places.items())
    while heap and len(merges) < limit:
        queued, pair = heapq.heappop(heap)
        count, span = len(chain.places[pair]), spans[pair[0]] + spans[pair[1]]
        if not count:
            continue
        if count != -queued:
            heapq.heappush(heap, (-count, pair))
        elif span > max_token_cells:
            skipped += 1
        else:
            for fresh in chain.merge(pair, len(spans)):
                heapq.heappush(heap, (-len(chain.places[fresh]), fresh))
            merges.append(pair)
            spans.append(span)
            advance(1)
    return merges, len(chain.remaining()), skipped


def encode(atoms: list[int], merges: Mapping[Pair, int]) -> list[int]:
    """Apply merges, given as pair -> id, in the order of their ids."""
    chain = _Chain([atoms])
    heap = sorted((merges[pair], pair) for pair in chain.places if pair in merges)
    while heap:
        new, pair = heapq.heappop(heap)
        for fresh in chain.merge(pair, new):
            if fresh in merges:
                heapq.heappush(heap, (merges[fresh], fresh))
    return chain.remaining()
