"""Small models made at random, with many ties, and texts that exercise them."""

import random

from tokenmill.tokenizer.layout import FIRST_BYTE_ID, FIRST_MERGE_ID, Extras, new_merge_model, new_piece_model
from tokenmill.tokenizer.model import Normalization
from tokenmill.tokenizer.text.nfkc import lossy_normalization

KNOWN = [*"aabbc  \n.1é中"]
PARTS = [
    *KNOWN * 4,
    *"Z🙂▁\0\t²\u0301<>|",
    "<think>",
    "</think>",
    "<s>",
    "<|eos|>",
    "<0x41>",
    "c.c",
    "a" * 20,
    "中" * 50,
]
EXTRAS = Extras(user_symbols=["c.c", "1 b"], special_tokens=["<|tool|>"], reserved_tokens=2)


def random_pairs(rng, symbols, join, count):
    """Yield merges of earlier symbols, each of which spells something new."""
    symbols, made = list(symbols), 0
    while made < count:
        left, right = (symbols[int(len(symbols) * rng.random() ** 3)] for _ in range(2))
        if len(join(left, right)) <= 8 and join(left, right) not in symbols:
            symbols.append(join(left, right))
            made += 1
            yield left, right


def piece_model(model_type, seed=0, *, byte_fallback=True, lossless=True, extras=EXTRAS):
    rng = random.Random(seed)
    characters = list(dict.fromkeys(KNOWN))
    pieces = [left + right for left, right in random_pairs(rng, characters, str.__add__, 150)]
    pieces = [piece for piece in pieces if piece not in extras.user_symbols] + characters
    scores = [-rng.randrange(2, 8) / 2 if model_type == "unigram" else -rank for rank in range(len(pieces))]
    normalization = Normalization() if lossless else lossy_normalization()
    return new_piece_model(
        model_type, pieces, scores, byte_fallback=byte_fallback, normalization=normalization, extras=extras
    )


def merge_model(split="o200k", seed=0, *, extras=EXTRAS):
    ids = {bytes([byte]): FIRST_BYTE_ID + byte for byte in "".join(KNOWN).encode()}
    pairs = []
    for left, right in random_pairs(random.Random(seed), list(ids), bytes.__add__, 200):
        ids[left + right] = FIRST_MERGE_ID + len(pairs)
        pairs.append((ids[left], ids[right]))
    return new_merge_model(pairs, split=split, extras=extras)


def random_texts(seed=0, count=400):
    rng = random.Random(seed)
    return ["".join(rng.choices(rng.choice([KNOWN, PARTS]), k=rng.choice([0, 1, 3, 10, 100]))) for _ in range(count)]


MODELS = {
    **{
        f"{kind}{'' if lossless else '-lossy'}{'' if fallback else '-unk'}": (
            lambda seed=0, kind=kind, lossless=lossless, fallback=fallback: piece_model(
                kind, seed, lossless=lossless, byte_fallback=fallback
            )
        )
        for kind in ("unigram", "bpe")
        for lossless in (True, False)
        for fallback in (True, False)
    },
    "byte-bpe": lambda seed=0: merge_model("o200k", seed),
    "byte-bpe-digits": lambda seed=0: merge_model("o200k-digits", seed),
    "byte-bpe-unsplit": lambda seed=0: merge_model(None, seed),
}
