"""Hindi for gpt2: `tokenmill grow` against `add_tokens` with the top new tokens of a freshly trained tokenizer.

Most of the Hindi help is still in English, so there are two texts: its whole pages, and only their translated lines.
The fresh tokenizer splits words as gpt2 does, which is what `train_new_from_iterator` gives, or keeps their marks.
Every result is run by the tokenizers library, on documents that none learned from.
"""

import argparse
import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from benchmarks.harness import factor, print_table, tokenmill
from tokenmill.tokenizer.text.patterns import PATTERNS

PARENT = "openai-community/gpt2"
HINDI_FILES = "web/libreoffice-help-hi-*.jsonl"
FRESH_VOCAB_SIZE = 16_000
FRESH_SPLITS = {"gpt2's split": "gpt2", "a split that keeps marks": "gpt2-marks"}

_DEVANAGARI = re.compile("[\u0900-\u097f]")


def hindi_lines(page: str) -> str:
    return "\n".join(line for line in page.splitlines() if 2 * len(_DEVANAGARI.findall(line)) > len(line))


def load(version: dict[str, str]) -> Tokenizer:
    return Tokenizer.from_file(str(Path(version["path"], "tokenizer.json")))


def add_tokens(tokenizer: Tokenizer, texts: Sequence[str], count: int, split: str) -> Tokenizer:
    fresh, known = Tokenizer(models.BPE()), tokenizer.get_vocab()
    steps = [pre_tokenizers.Split(Regex(PATTERNS[split]), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    fresh.pre_tokenizer, fresh.decoder = pre_tokenizers.Sequence(steps), decoders.ByteLevel()
    fresh.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=FRESH_VOCAB_SIZE, show_progress=False))
    new = sorted(token_id for name, token_id in fresh.get_vocab().items() if name not in known)
    # add_tokens takes text, so a token that ends inside a character cannot be given, and the next one takes its place.
    tokenizer.add_tokens([text for token_id in new if "\ufffd" not in (text := fresh.decode([token_id]))][:count])
    return tokenizer


def compete(name: str, documents: list[str], parent: dict[str, str], count: int, folder: Path) -> list[list[object]]:
    train, held_out = [text for number, text in enumerate(documents) if number % 10], documents[::10]
    (folder / "hindi.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in train))
    flags = ("--add", count, "--source", "hindi", "--splits", "train=1", "--name", name)
    grown = tokenmill("grow", parent["ref"], folder / "hindi.jsonl", *flags, home=folder / "home")
    peers = {f"add_tokens, {how}": add_tokens(load(parent), train, count, split) for how, split in FRESH_SPLITS.items()}
    contestants = {"tokenmill grow": load(grown.json()["tokenizer"]), **peers, "gpt2 as it is": load(parent)}
    size, rows = sum(len(text.encode()) for text in held_out), []
    tokens = {label: sum(map(len, each.encode_batch_fast(held_out))) for label, each in contestants.items()}
    for label, each in contestants.items():
        ratio = factor(tokens["tokenmill grow"] / tokens[label]) if label in peers else ""
        rows.append([name, label, f"{each.get_vocab_size():,}", f"{tokens[label]:,}", size / tokens[label], ratio])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--add", type=int, default=2000, help="tokens to add")
    parser.add_argument("--every", type=int, default=1, help="use every Nth page")
    arguments = parser.parse_args()
    lines = (line for path in sorted(arguments.corpus.glob(HINDI_FILES)) for line in path.read_bytes().splitlines())
    pages = [json.loads(line)["text"] for line in lines][:: arguments.every]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        parent = tokenmill("import", PARENT, "--name", "gpt2", home=Path(folder, "home")).json()["tokenizer"]
        for name, texts in (("pages", pages), ("hindi-lines", map(hindi_lines, pages))):
            rows += compete(name, list(dict.fromkeys(filter(None, texts))), parent, arguments.add, Path(folder))
    print_table(("Text", "Tokenizer", "Ids", "Held-out tokens", "Bytes per token", "Our tokens / its"), rows)


if __name__ == "__main__":
    main()
