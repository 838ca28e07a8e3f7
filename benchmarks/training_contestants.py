"""One trainer, run in a process of its own by `benchmarks.training`. Each imports only what it needs.

Arguments: trainer, model type, vocabulary size, a folder of parts, and the peer's settings as JSON. What was learned is
printed as JSON: pieces with scores, or tokens in hex by rank.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SEPARATOR = b"\x1e"
THREADS = len(os.sched_getaffinity(0))


def passages(parts: list[Path]) -> Iterator[str]:
    for part in parts:
        yield from part.read_bytes().decode().split(SEPARATOR.decode())


def tokenmill(model_type: str, size: int, parts: list[Path], settings: dict[str, Any]) -> Any:
    from concurrent.futures import ThreadPoolExecutor

    from tokenmill.arrays.ragged import Ragged
    from tokenmill.tokenizer.model import Kind, PieceModel
    from tokenmill.training.counts import WordCounts, add_counts
    from tokenmill.training.native import train_native
    from tokenmill.training.options import TrainOptions
    from tokenmill.training.rules import WordRules

    options = TrainOptions.model_validate({"model_type": model_type})

    def count(part: Path) -> WordCounts:
        return WordRules.of(options).count(Ragged.of_bytes(part.read_bytes().split(SEPARATOR)))

    with ThreadPoolExecutor(THREADS) as pool:
        counts = add_counts(list(pool.map(count, parts)))
    model, _ = train_native(counts, options, size, THREADS)
    if isinstance(model, PieceModel):
        return [(model.pieces[index], model.scores[index]) for index in range(264, model.vocab_size)]
    return [token.hex() for token, kind in zip(model.tokens, model.kinds, strict=True) if kind == Kind.NORMAL]


def sentencepiece(model_type: str, size: int, parts: list[Path], settings: dict[str, Any]) -> Any:
    import io

    import sentencepiece

    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=passages(parts), model_writer=written, **settings | {"num_threads": THREADS}
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=written.getvalue())
    return [(model.id_to_piece(index), model.get_score(index)) for index in range(1, len(model))]


def rustbpe(model_type: str, size: int, parts: list[Path], settings: dict[str, Any]) -> Any:
    import rustbpe

    trainer = rustbpe.Tokenizer()
    trainer.train_from_iterator(passages(parts), size - 10, pattern=settings["pattern"])  # ten of our ids are named
    return [bytes(token).hex() for token, _ in sorted(trainer.get_mergeable_ranks(), key=lambda pair: pair[1])]


def gigatoken(model_type: str, size: int, parts: list[Path], settings: dict[str, Any]) -> Any:
    import gigatoken

    source = gigatoken.TextFileSource(list(map(str, parts)), separator=SEPARATOR)
    vocabulary, _ = gigatoken.train_bpe(source, size - 10, [])
    return [vocabulary[rank].hex() for rank in sorted(vocabulary)]


if __name__ == "__main__":
    name, model_type, size, folder, settings = sys.argv[1:]
    trainer = {trainer.__name__: trainer for trainer in (tokenmill, sentencepiece, rustbpe, gigatoken)}[name]
    print("\n" + json.dumps(trainer(model_type, int(size), sorted(Path(folder).iterdir()), json.loads(settings))))
