"""Tokens that span words: how many fewer they are, and the speed of training and encoding beside the stock libraries.

    python -m benchmarks.spanning CORPUS tokens [--vocab-size 32000 128000]
    python -m benchmarks.spanning CORPUS training [--mb 8]
    python -m benchmarks.spanning CORPUS encoding [--peer-python PYTHON_WITH_TOKENIZERS_1]

Each folder of the corpus is a domain. One document in twenty is held out. Times are those of calls in a warm process,
on all cores, and the encoders' caches start cold.
"""

import argparse
import io
import json
import re
import sys
import tempfile
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece

from benchmarks.harness import CORES, corpus_texts, factor, measure, print_table, timed
from benchmarks.training import cut
from tokenmill.arrays.ragged import Ragged
from tokenmill.compare.scripts import split_by_script
from tokenmill.tokenizer.engine import Engine
from tokenmill.tokenizer.formats.export import export_tokenizer
from tokenmill.tokenizer.formats.save import save_tokenizer
from tokenmill.tokenizer.model import SPACE_MARK, MergeModel, Model
from tokenmill.training.library import library_settings
from tokenmill.training.native import train_native
from tokenmill.training.options import TrainOptions
from tokenmill.training.rules import WordRules
from tokenmill.training.spanning import train_spanning

MODEL_TYPES = ("unigram", "bpe", "byte-bpe")
SPANNING = {"split_by_whitespace": False}
STRICT = {**SPANNING, "join_only_words": True}
READ_DIFFERENTLY = re.compile(rf"{SPACE_MARK}|<s>|<\||</?think>".encode())  # by some of the peers
HELD_OUT_MB = 16
BATCH_BYTES = 1 << 20
LEAST_SCRIPT_BYTES = 50_000


@dataclass(frozen=True)
class Texts:
    training: Ragged
    held_out: list[str]
    domains: list[str]


def read_texts(corpus: Path, megabytes: float) -> Texts:
    """Return shuffled passages. No held-out one is among those to train on."""
    share = 2e6 * megabytes / sum(path.stat().st_size for path in corpus.rglob("*.jsonl"))  # more than will be needed
    training, held_out = set(), {}
    for folder in sorted(filter(Path.is_dir, corpus.iterdir())):
        for text in map(str.encode, corpus_texts(folder)):
            if zlib.crc32(text) % 20:
                training.update(passage for passage in cut(text) if zlib.crc32(passage) < share * 2**32)
            else:
                held_out |= dict.fromkeys(cut(text), folder.name)
    unseen = first_shuffled(held_out.keys() - training, HELD_OUT_MB)
    passages = Ragged.of_bytes(first_shuffled(training, megabytes))
    return Texts(passages, [passage.decode() for passage in unseen], [held_out[passage] for passage in unseen])


def first_shuffled(passages: set[bytes], megabytes: float) -> list[bytes]:
    usable = (passage for passage in passages if not READ_DIFFERENTLY.search(passage))
    shuffled = sorted(usable, key=lambda passage: (zlib.crc32(passage), passage))
    return shuffled[: np.searchsorted(np.cumsum(list(map(len, shuffled))), megabytes * 1e6)]


def train(passages: Ragged, model_type: str, size: int, settings: dict[str, Any]) -> Model:
    options = TrainOptions.model_validate({"model_type": model_type, **settings})
    counts = WordRules.of(options).count(passages)
    if options.split_by_whitespace:
        return train_native(counts, options, size, CORES)[0]
    return train_spanning(counts, [(passages, None)], options, size, CORES)[0]


def report_tokens(texts: Texts, size: int, model_types: Sequence[str]) -> None:
    scripts, lines = zip(*(part for text in texts.held_out for part in split_by_script(text)), strict=True)
    rows = Ragged.of_strings([*texts.held_out, *lines])
    labels, whole = np.array([*texts.domains, *scripts]), np.arange(len(rows)) < len(texts.held_out)
    groups = {"All": whole} | {name: labels == name for name in [*sorted(set(texts.domains)), *sorted(set(scripts))]}
    groups = {name: chosen for name, chosen in groups.items() if rows.lengths[chosen].sum() >= LEAST_SCRIPT_BYTES}
    columns = {"MB": [rows.lengths[chosen].sum() / 1e6 for chosen in groups.values()]}
    for model_type in model_types:
        within, spanning, strict = (
            Engine(train(texts.training, model_type, size, settings)).encode(rows).lengths
            for settings in ({}, SPANNING, STRICT)
        )
        for title, tokens in ((model_type, spanning), (f"{model_type}, only words", strict)):
            columns[title] = [f"{1 - tokens[chosen].sum() / within[chosen].sum():.1%}" for chosen in groups.values()]
    print(f"Fewer tokens than within words: {size:,} ids, trained on {len(texts.training.data) / 1e6:.0f} MB\n")
    print_table(["Held-out text", *columns], list(zip(groups, *columns.values(), strict=True)))


def report_training(texts: Texts, size: int) -> None:
    held_out = Ragged.of_strings(texts.held_out)
    held_out = held_out.slice(*next(held_out.spans(5_000_000)))
    train(texts.training.slice(0, 20), "unigram", 500, SPANNING)  # loads the compiled kernels
    seconds, model = timed(lambda: train(texts.training, "unigram", size, SPANNING))
    tokens, written = len(Engine(model).encode(held_out).data), io.BytesIO()
    settings = library_settings(TrainOptions.model_validate(SPANNING), size)
    settings |= {"num_threads": CORES, "byte_fallback": True, "vocab_size": settings["vocab_size"] + 256}
    peer_seconds, _ = timed(
        lambda: sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts.training.strings()), model_writer=written, **settings
        )
    )
    peer = sentencepiece.SentencePieceProcessor(model_proto=written.getvalue())
    peer_tokens = sum(map(len, peer.encode(held_out.strings())))
    print(f"Unigram, {size:,} ids, trained on {len(texts.training.data) / 1e6:.0f} MB, {CORES} cores\n")
    rows = [("tokenmill", seconds, f"{tokens:,}"), ("sentencepiece", peer_seconds, f"{peer_tokens:,}")]
    print_table(["Trainer", "Seconds", "Held-out tokens"], rows)
    print(f"Speed: {factor(peer_seconds / seconds)}. Tokens: {factor(tokens / peer_tokens)}\n")


def time_ours(model: Model, batches: Sequence[Ragged]) -> tuple[float, list[Ragged]]:
    engine = Engine(model)
    engine.encode(batches[0].slice(0, 1))  # builds its tables, as the peers do when they load
    with ThreadPoolExecutor(CORES) as pool:
        return timed(lambda: list(pool.map(engine.encode, batches)))


def report_encoding(texts: Texts, size: int, model_types: Sequence[str], peer_python: Path | None) -> None:
    held_out = Ragged.of_strings(texts.held_out)
    batches, megabytes, rows = (
        [held_out.slice(*span) for span in held_out.spans(BATCH_BYTES)],
        len(held_out.data) / 1e6,
        [],
    )
    for model_type in model_types:
        model = train(texts.training, model_type, size, SPANNING)
        seconds, ids = time_ours(model, batches)
        checksum = zlib.crc32(np.concatenate([part.data for part in ids]))
        peers = [(sys.executable, "tiktoken" if isinstance(model, MergeModel) else "sentencepiece")]
        with tempfile.TemporaryDirectory() as name:
            save_tokenizer(model, folder := Path(name))
            if isinstance(model, MergeModel):
                export_tokenizer(folder, "tiktoken", folder / "ranks")
            (folder / "texts.json").write_text(json.dumps(texts.held_out))
            for python, library in [*peers, (peer_python or sys.executable, "tokenizers")]:
                peer = measure(
                    [python, "-P", Path(__file__).with_name("stock_encoders.py"), library, folder, CORES]
                ).json()
                speeds = (megabytes / seconds, peer["name"], megabytes / peer["seconds"])
                equal = "yes" if peer["checksum"] == checksum else "NO"
                rows.append((model_type, *speeds, factor(peer["seconds"] / seconds), equal))
    print(f"Encoding {megabytes:.0f} MB, {size:,} ids, {CORES} threads\n")
    print_table(["Model", "Our MB/s", "Peer", "Its MB/s", "Ratio", "Equal ids"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("measure", choices=["tokens", "training", "encoding"])
    parser.add_argument("--mb", type=float, help="of text to train on; by default 64, 8 and 12 for the three measures")
    parser.add_argument("--vocab-size", type=int, nargs="+", default=[32_000])
    parser.add_argument("--model-type", choices=MODEL_TYPES, nargs="+", default=MODEL_TYPES, help="not for training")
    parser.add_argument("--peer-python", type=Path, help="a Python that has another release of tokenizers")
    arguments = parser.parse_args()
    texts = read_texts(
        arguments.corpus, arguments.mb or {"tokens": 64, "training": 8, "encoding": 12}[arguments.measure]
    )
    for size in arguments.vocab_size:
        if arguments.measure == "encoding":
            report_encoding(texts, size, arguments.model_type, arguments.peer_python)
        elif arguments.measure == "tokens":
            report_tokens(texts, size, arguments.model_type)
        else:
            report_training(texts, size)


if __name__ == "__main__":
    main()
