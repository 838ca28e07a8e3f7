"""Encoding against sentencepiece and gigatoken: one model, one text, the same threads, cold caches, equal ids.

    python -m benchmarks.encoding CORPUS [--every N]

Each contestant starts from the documents in memory, in the form that it takes fastest, and ends with arrays of ids.
Ours includes building its tables; the peers' loading is left out.
"""

import argparse
import hashlib
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import awkward
import gigatoken
import numpy as np
import sentencepiece

from benchmarks.harness import CORES, corpus_texts, factor, print_table, timed
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.tokenizer.engine import Engine
from tokenmill.tokenizer.formats.save import HF_FILE, SPM_FILE, read_folder, save_tokenizer
from tokenmill.tokenizer.model import SPACE_MARK
from tokenmill.training.native import train_native
from tokenmill.training.options import TrainOptions
from tokenmill.training.rules import WordRules

VOCAB_SIZE = 32_000
BATCH_BYTES = 4 << 20
TRAINING_BYTES = 24 << 20

Timing = tuple[float, str]  # seconds, and a hash of the ids


def train(texts: Ragged, model_type: str, folder: Path) -> None:
    options = TrainOptions.model_validate({"model_type": model_type, "vocab_size": VOCAB_SIZE}).resolved()
    sample = texts.take(np.arange(0, len(texts), max(1, len(texts.data) // TRAINING_BYTES)))
    save_tokenizer(train_native(WordRules.of(options).count(sample), options, VOCAB_SIZE, CORES)[0], folder)


def digest(parts: Iterable[Array]) -> str:
    sha = hashlib.sha256()
    for part in parts:
        sha.update(np.ascontiguousarray(part, np.uint32).data)
    return sha.hexdigest()


def on_threads(function: Callable[[Ragged], Ragged], batches: Sequence[Ragged]) -> tuple[float, list[Ragged]]:
    with ThreadPoolExecutor(CORES) as pool:
        return timed(lambda: list(pool.map(function, batches)))


def time_ours(folder: Path, batches: Sequence[Ragged]) -> tuple[Timing, float, float]:
    """Also return the seconds to open the tokenizer and to decode."""
    opening, engine = timed(lambda: Engine(read_folder(folder)))
    encoding, ids = on_threads(engine.encode, batches)
    decoding, _ = on_threads(engine.decode, ids)
    return (encoding, digest(part.data for part in ids)), opening, decoding


def time_sentencepiece(folder: Path, documents: list[bytes]) -> Timing:
    processor = sentencepiece.SentencePieceProcessor(model_file=str(folder / SPM_FILE))
    seconds, ids = timed(lambda: processor.Encode(documents, out_type="numpy", num_threads=CORES))
    return seconds, digest(ids)


def time_gigatoken(path: Path, documents: Any) -> Timing:
    peer = gigatoken.Tokenizer.from_sentencepiece(path) if path.name == SPM_FILE else gigatoken.Tokenizer(path)
    seconds, ids = timed(lambda: peer.encode_batch(documents))
    return seconds, digest([awkward.to_numpy(awkward.flatten(ids))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--every", type=int, default=1, help="use every Nth document")
    parser.add_argument("--repeats", type=int, default=3, help="against gigatoken, report the best of this many runs")
    arguments = parser.parse_args()
    # The peers read U+2581 as a space, and gigatoken reads the names of control tokens as those tokens.
    unlike = (SPACE_MARK, "<s>", "<|")
    everything = corpus_texts(arguments.corpus, arguments.every)
    documents = [text.encode() for text in everything if not any(mark in text for mark in unlike)]
    texts = Ragged.of_bytes(documents)
    batches = [texts.slice(*span) for span in texts.spans(BATCH_BYTES)]
    megabytes, rows = len(texts.data) / 1e6, []
    for model_type, file in (("unigram", None), ("bpe", SPM_FILE), ("byte-bpe", HF_FILE)):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            train(texts, model_type, folder)
            time_ours(folder, [texts.slice(0, 1)])  # loads the compiled kernels
            peer = partial(time_gigatoken, folder / file) if file else partial(time_sentencepiece, folder)
            runs = [(time_ours(folder, batches), peer(documents)) for _ in range(arguments.repeats if file else 1)]
        ((seconds, ids), opening, decoding), (peer_seconds, peer_ids) = map(min, zip(*runs, strict=True))
        speeds = (megabytes / seconds, "gigatoken" if file else "sentencepiece", megabytes / peer_seconds)
        ratio = factor(peer_seconds / seconds)
        rows.append((model_type, *speeds, ratio, "yes" if ids == peer_ids else "NO", megabytes / decoding, opening))
    print(f"{megabytes:,.0f} MB in {len(texts):,} documents, {VOCAB_SIZE:,} ids, {CORES} threads\n")
    print_table(["Model", "Our MB/s", "Peer", "Its MB/s", "Ratio", "Equal ids", "Decode MB/s", "Open, s"], rows)


if __name__ == "__main__":
    main()
