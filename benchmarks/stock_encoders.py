"""One stock library's encoder, timed for `benchmarks.spanning`. It needs only that library and NumPy.

Arguments: the library, a tokenizer's folder with `texts.json` in it, and the number of threads.
"""

import base64
import json
import sys
import time
import zlib
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

Encode = Callable[[list[str]], Any]


def sentencepiece(folder: Path, threads: int) -> Encode:
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor(model_file=str(folder / "spm.model"))
    return lambda texts: processor.Encode(texts, out_type="numpy", num_threads=threads)


def tiktoken(folder: Path, threads: int) -> Encode:
    import tiktoken

    lines = map(bytes.split, (folder / "ranks/tokenizer.tiktoken").read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    pattern = json.loads((folder / "ranks/tokenizer.tiktoken.json").read_text())["pat_str"]
    encoding = tiktoken.Encoding("benchmark", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    return lambda texts: encoding.encode_ordinary_batch(texts, num_threads=threads)


def tokenizers(folder: Path, threads: int) -> Encode:
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    encode = tokenizer.compile().encode_batch if hasattr(tokenizer, "compile") else tokenizer.encode_batch_fast
    return lambda texts: encode(texts, add_special_tokens=False)


if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    library = {library.__name__: library for library in (sentencepiece, tiktoken, tokenizers)}[name]
    encode, texts = library(folder, int(sys.argv[3])), json.loads((folder / "texts.json").read_text())
    start = time.perf_counter()
    rows = encode(texts)
    seconds = time.perf_counter() - start
    checksum = zlib.crc32(np.concatenate([np.array(getattr(row, "ids", row), np.uint32) for row in rows]))
    print(json.dumps({"name": f"{name} {version(name)}", "seconds": seconds, "checksum": checksum}))
