"""The process that `library.py` starts. In: JSON lines of settings, batches of sentences, null. Out: the pieces."""

import io
import json
import os
import sys
import threading
from collections.abc import Iterator

import sentencepiece


def _sentences() -> Iterator[str]:
    while (batch := json.loads(sys.stdin.buffer.readline())) is not None:
        yield from batch
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe closes, even if it was killed
    os._exit(1)


def main() -> None:
    settings, written = json.loads(sys.stdin.buffer.readline()), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=_sentences(), model_writer=written, **settings)
    model = sentencepiece.SentencePieceProcessor(model_proto=written.getvalue())
    json.dump([(model.id_to_piece(index), model.get_score(index)) for index in range(1, len(model))], sys.stdout)


if __name__ == "__main__":
    main()
