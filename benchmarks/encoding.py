"""Encoding against gigatoken, tokenizers 1.0 and sentencepiece: one model, one text, cold caches, equal ids.

    python -m benchmarks.encoding CORPUS --peers PYTHON [--every N]

PYTHON is that of an environment with gigatoken and tokenizers 1.0. Each contestant has every core, starts from the
documents in memory, in the form that it takes fastest, and ends with their ids. Loading is timed apart.
"""

import argparse
import hashlib
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sentencepiece

from benchmarks.harness import CORES, corpus_texts, factor, measure, print_table, timed
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.tokenizer.engine import Engine
from tokenmill.tokenizer.formats.names import HF_FILE, SPM_FILE
from tokenmill.tokenizer.formats.save import read_folder, save_tokenizer
from tokenmill.tokenizer.model import SPACE_MARK
from tokenmill.training.native import train_native
from tokenmill.training.options import TrainOptions
from tokenmill.training.rules import WordRules

VOCAB_SIZE = 32_000
BATCH_BYTES = 4 << 20
TRAINING_BYTES = 24 << 20
PROSE = ("dict-gcide", "linux-doc", "python3.11-doc")
PEER_SCRIPT = Path(__file__).with_name("encoding_peer.py")


class Timing(NamedTuple):
    encoding: float
    loading: float
    ids: str  # their hash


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


def time_ours(folder: Path, texts: Ragged) -> Timing:
    """Loading includes building the encoder's tables, which the first call does."""
    opening, engine = timed(lambda: Engine(read_folder(folder)))
    building, _ = timed(lambda: engine.encode(texts.slice(0, 0)))
    encoding, ids = on_threads(engine.encode, [texts.slice(*span) for span in texts.spans(BATCH_BYTES)])
    return Timing(encoding, opening + building, digest(part.data for part in ids))


def time_peer(peer: str, python: Path, folder: Path, texts_file: Path) -> Timing:
    file = folder / SPM_FILE if (folder / SPM_FILE).exists() else folder / HF_FILE
    if peer != "sentencepiece":
        return Timing(*measure([python, "-I", PEER_SCRIPT, peer, file, texts_file]).json())
    documents = [text.tobytes() for text in Ragged(**np.load(texts_file))]
    loading, processor = timed(lambda: sentencepiece.SentencePieceProcessor(model_file=str(file)))
    encoding, ids = timed(lambda: processor.Encode(documents, out_type="numpy", num_threads=CORES))
    return Timing(encoding, loading, digest(ids))


def read_texts(corpus: Path, every: int, prefixes: Sequence[str] = ("",)) -> Ragged:
    """Leave out what the peers read otherwise: U+2581 as a space, and the names of control tokens as those tokens."""
    texts = (text for prefix in prefixes for text in corpus_texts(corpus, every, prefix=prefix))
    return Ragged.of_strings(text for text in texts if not any(mark in text for mark in (SPACE_MARK, "<s>", "<|")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--every", type=int, default=1, help="use every Nth document")
    parser.add_argument("--prose", nargs="+", default=PROSE, help="how the names of the files in English start")
    parser.add_argument("--repeats", type=int, default=3, help="for byte BPE, report the best of this many runs")
    parser.add_argument("--models", nargs="+", default=["byte-bpe", "bpe", "unigram"])
    arguments = parser.parse_args()
    corpora = {"all": read_texts(arguments.corpus, arguments.every)}
    corpora["English prose"] = read_texts(arguments.corpus, arguments.every, arguments.prose)
    peers, rows = {"byte-bpe": ["gigatoken", "tokenizers"], "bpe": ["gigatoken"], "unigram": ["sentencepiece"]}, []
    with tempfile.TemporaryDirectory() as scratch:
        for name, texts in corpora.items():
            np.savez(Path(scratch, name), data=texts.data, offsets=texts.offsets)
        for model in arguments.models:
            train(corpora["all"], model, folder := Path(scratch, model))
            time_ours(folder, corpora["all"].slice(0, 1))  # loads the compiled kernels
            for name in corpora if model == "byte-bpe" else ["all"]:
                texts, file = corpora[name], Path(scratch, f"{name}.npz")
                runs = [
                    [
                        time_ours(folder, texts),
                        *(time_peer(peer, arguments.peers, folder, file) for peer in peers[model]),
                    ]
                    for _ in range(arguments.repeats if model == "byte-bpe" else 1)
                ]
                (ours, *others), megabytes = map(min, zip(*runs, strict=True)), len(texts.data) / 1e6
                for peer, theirs in zip(peers[model], others, strict=True):
                    speeds = (megabytes / ours.encoding, peer, megabytes / theirs.encoding)
                    ratio, equal = factor(ours.encoding / theirs.encoding), "yes" if ours.ids == theirs.ids else "NO"
                    rows.append(
                        (model, f"{name}, {megabytes:.0f} MB", *speeds, ratio, ours.loading, theirs.loading, equal)
                    )
    print(f"{VOCAB_SIZE:,} ids, {CORES} threads\n")
    headers = ["Model", "Text", "Our MB/s", "Peer", "Its MB/s", "Our time", "Our loading, s", "Its loading, s"]
    print_table([*headers, "Equal ids"], rows)


if __name__ == "__main__":
    main()
