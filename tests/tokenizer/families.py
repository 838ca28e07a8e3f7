"""Other people's pipelines, around small vocabularies made at random."""

import json
import random

from tests.tokenizer.models import random_pairs
from tokenmill.tokenizer.formats.hf_parts import added_token, byte_level, description, name_of_bytes, regex_splitter
from tokenmill.tokenizer.layout import BYTE_PIECES
from tokenmill.tokenizer.text import deepseek
from tokenmill.tokenizer.text.patterns import PATTERNS

KNOWN = [*"aabe  \n.1é中"]
PARTS = [
    *KNOWN * 4,
    *"Zſ'🙂▁\0\t\r²,の・\u3099\u3040\u200b\u0301\u0323\u0338\u093c\u212b\u1100\u1161\u11a8\u07fd\u1acf<>",
    *("<s>", "</s>", "<0x41>", "<a>", "<a>>", "b e", "▁▁", "1234", " " * 20),
]

NFC = {"type": "NFC"}
PREPEND = {"type": "Prepend", "prepend": "▁"}
MARKING = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
UNMARKING = [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
    {"type": "ByteFallback"},
    {"type": "Fuse"},
]
STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}


def split(regex):
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False}


def metaspace(scheme, split=False):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


def vocabulary(*, by_character):
    """Return tokens and merges. As in Llama 2, a token has a merge for each way to make it."""
    spell = (lambda text: text.replace(" ", "▁")) if by_character else lambda text: name_of_bytes(text.encode())
    start = sorted(set(spell("".join(KNOWN))))
    learned = ["".join(pair) for pair in random_pairs(random.Random(0), start, str.__add__, 300)]
    base = [*BYTE_PIECES, *start] if by_character else [name_of_bytes(bytes([byte])) for byte in range(256)]
    vocab = {name: token_id for token_id, name in enumerate(["<unk>", "<s>", "</s>", *base, *learned])}
    cuts = ((name[:at], name[at:]) for name in learned for at in range(1, len(name)))
    return vocab, [cut for cut in cuts if cut[0] in vocab and cut[1] in vocab]


def file_of(*, raw=(), normal=(), strip=None, settings=(), **steps):
    """With `strip`, true or false, the model falls back on bytes."""
    by_character = strip is not None
    vocab, merges = vocabulary(by_character=by_character)
    ids = dict(vocab)
    added = [added_token(vocab[name], name, special=True) for name in ("<unk>", "<s>", "</s>")]
    for name in (*raw, *normal):
        added.append(added_token(ids.setdefault(name, len(ids)), name, special=False, normalized=name in normal))
    decoder = (
        {"type": "Sequence", "decoders": UNMARKING + [STRIP] * strip} if by_character else byte_level(use_regex=True)
    )
    model = {"type": "BPE", "byte_fallback": by_character, "vocab": vocab, "merges": merges, **dict(settings)}
    return description(added_tokens=added, **{"decoder": decoder, **steps}, model=model)


_CHAIN = [split(regex.replace(r"\r", "\r").replace(r"\n", "\n")) for regex in deepseek.SPLITS]

FAMILIES = {
    "qwen2": {"normalizer": NFC, "pre_tokenizer": regex_splitter(PATTERNS["qwen2"]), "raw": ["<a>", "<a>>"]},
    "pythia": {
        "normalizer": NFC,
        "pre_tokenizer": byte_level(use_regex=True),
        "raw": ["b e"],
        "normal": ["  ", "   ", " " * 8, "é 中"],
    },
    "deepseek3": {
        "normalizer": {"type": "Sequence", "normalizers": []},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*_CHAIN, byte_level(use_regex=False)]},
        "normal": ["<a>", "▁▁"],
    },
    "whole-words": {"pre_tokenizer": regex_splitter(PATTERNS["qwen2"]), "settings": {"ignore_merges": True}},
    "llama2": {"normalizer": {"type": "Sequence", "normalizers": [PREPEND, MARKING]}, "strip": True, "raw": ["<a>"]},
    "mistral": {"pre_tokenizer": metaspace("first"), "strip": True, "raw": ["<a>"], "normal": ["b e", "▁▁"]},
    "always": {"pre_tokenizer": metaspace("always", split=True), "strip": True, "raw": ["<a>"], "normal": ["b e"]},
    "never": {"pre_tokenizer": metaspace("never"), "strip": False},
    "gemma": {
        "normalizer": MARKING,
        "pre_tokenizer": {
            "type": "Split",
            "pattern": {"String": " "},
            "behavior": "MergedWithPrevious",
            "invert": False,
        },
        "strip": False,
        "raw": ["\n", "\n\n", "▁▁", "<a>"],
        "normal": ["b e"],
    },
}


def write_family(name, folder, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(file_of(**FAMILIES[name] | changes)))
    return folder / "tokenizer.json"


def family_texts(seed=0, count=600):
    rng = random.Random(seed)
    return ["".join(rng.choices(rng.choice([KNOWN, PARTS]), k=rng.choice([0, 1, 2, 5, 40]))) for _ in range(count)]
