"""The scripts that `benchmarks/sharding.py` runs: JSON Lines to files of ids, with no EOS, splits, record or check.

It imports nothing of ours, so that it runs in an environment with tokenizers 1.0.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import orjson

Encode = Callable[[list[str]], Any]


def with_gigatoken(file: str) -> Encode:
    import awkward
    import gigatoken

    tokenizer = gigatoken.Tokenizer(file)
    return lambda texts: awkward.to_numpy(awkward.flatten(tokenizer.encode_batch(texts))).astype(np.uint16)


def with_tokenizers(file: str) -> Encode:
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(file).compile()

    def encode(texts: list[str]) -> Any:
        rows = [np.from_dlpack(row.ids_dlpack) for row in tokenizer.encode_batch(texts, add_special_tokens=False)]
        return np.concatenate(rows, dtype=np.uint16, casting="unsafe")

    return encode


PEERS = {"gigatoken": with_gigatoken, "tokenizers": with_tokenizers}


def main(peer: str, corpus: str, tokenizer: str, out: str) -> None:
    encode = PEERS[peer](tokenizer)
    for number, path in enumerate(sorted(Path(corpus).rglob("*.jsonl"))):
        with path.open("rb", buffering=1 << 20) as lines:
            encode([orjson.loads(line)["text"] for line in lines]).tofile(Path(out, f"{number}.bin"))


if __name__ == "__main__":
    main(*sys.argv[1:])
