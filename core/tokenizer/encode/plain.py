"""BPE in plain Python: for the few words that saving a model needs, and as the reference for the kernel."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import AnyStr, TypeVar

from tokenmill.tokenizer.model import MergeModel

T = TypeVar("T")


def merge_symbols(symbols: Sequence[T], lookup: Callable[[T, T], tuple[float, T] | None], floor: int = 1) -> list[T]:
    """Merge the pair of lowest rank, the leftmost on ties, until none has a (rank, result) or `floor` are left."""
    symbols = list(symbols)
    while len(symbols) > floor:
        choices = [(found[0], at, found[1]) for at, pair in enumerate(pairwise(symbols)) if (found := lookup(*pair))]
        if not choices:
            break
        _, at, result = min(choices)
        symbols[at : at + 2] = [result]
    return symbols


def plain_encoder(model: MergeModel) -> Callable[[Sequence[str]], list[list[int]]]:
    """Return a function that merges each text's bytes as one word. It takes quadratic time."""
    table = {(left, right): (rank, result) for rank, (left, right, result) in enumerate(model.merges)}
    byte_ids = model.byte_ids
    return lambda texts: [
        merge_symbols([byte_ids[byte] for byte in text.encode()], lambda *pair: table.get(pair)) for text in texts
    ]


def implied_merges(ranks: Mapping[AnyStr, float]) -> list[tuple[AnyStr, AnyStr]]:
    """Return a merge list that acts as ranks of tokens do in SentencePiece and tiktoken.

    There, any two neighbours that spell a token may merge. But merging inside a span does not depend on what lies
    around it, so a token only ever forms from the two parts that its own text comes down to.
    """

    def lookup(left: AnyStr, right: AnyStr) -> tuple[float, AnyStr] | None:
        token = left + right
        return (ranks[token], token) if token in ranks else None

    merges = []
    for token in sorted(ranks, key=ranks.__getitem__):
        cuts = [at for at in range(1, len(token)) if token[:at] in ranks and token[at:] in ranks]
        if len(cuts) > 1:
            parts = merge_symbols([token[at : at + 1] for at in range(len(token))], lookup, floor=2)
            cuts = [at for at in cuts if len(parts) == 2 and at == len(parts[0])]
        merges += [(token[:at], token[at:]) for at in cuts]
    return merges
