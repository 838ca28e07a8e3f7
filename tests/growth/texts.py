"""Text in a made-up language, and growth without a registry."""

import random

from tokenmill.arrays.ragged import Ragged
from tokenmill.growth.grow import Parent, grow_child
from tokenmill.growth.options import GrowthOptions
from tokenmill.tokenizer.formats.save import save_tokenizer

DEVANAGARI = [consonant + vowel for consonant in "कगचतदनपमरलसह" for vowel in ("", "ा", "ि", "े")]
GREEK = [consonant + vowel for consonant in "βγδκλμνπρστφ" for vowel in "αεηιο"]


def language(syllables=DEVANAGARI, documents=200, seed=0):
    """Documents from one vocabulary, whose words are as unevenly frequent as real ones."""
    rng = random.Random(0)
    words = ["".join(rng.choices(syllables, k=rng.randint(1, 4))) for _ in range(400)]
    weights, rng = [1 / rank for rank in range(1, 401)], random.Random(seed)
    return [" ".join(rng.choices(words, weights, k=40)) + "." for _ in range(documents)]


def saved(model, folder):
    save_tokenizer(model, folder)
    return Parent.read(folder, "sha256:" + "0" * 64)


def grown(parent, sources, **options):
    """`sources` is a list of texts, or such lists by source name."""
    named = sources if isinstance(sources, dict) else {"new": sources}
    tables = {name: parent.words().count(Ragged.of_strings(texts)) for name, texts in named.items()}
    return grow_child(parent, tables, GrowthOptions(**options))
