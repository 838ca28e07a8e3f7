"""One timed run of a peer of `benchmarks.encoding`, in the peers' environment, which need not have tokenmill.

    python encoding_peer.py gigatoken|tokenizers TOKENIZER_FILE TEXTS.npz

Prints the seconds to load and to encode, and a hash of the ids. Turning the peer's result into arrays is not timed.
"""

import hashlib
import json
import sys
import time
from itertools import pairwise

import awkward
import gigatoken
import numpy as np
import tokenizers


def main(peer: str, path: str, texts_file: str) -> None:
    with np.load(texts_file) as texts:
        data = texts["data"].tobytes()
        documents = [data[start:end] for start, end in pairwise(texts["offsets"].tolist())]
    strings = [document.decode() for document in documents] if peer == "tokenizers" else []
    start = time.perf_counter()
    if peer == "tokenizers":
        library = tokenizers.Tokenizer.from_file(path).compile()
    else:
        library = gigatoken.Tokenizer(path) if path.endswith(".json") else gigatoken.Tokenizer.from_sentencepiece(path)
    loaded = time.perf_counter()
    ids = library.encode_batch(strings, add_special_tokens=False) if strings else library.encode_batch(documents)
    encoded, sha = time.perf_counter(), hashlib.sha256()
    for part in (
        (np.from_dlpack(row.ids_dlpack) for row in ids) if strings else [awkward.to_numpy(awkward.flatten(ids))]
    ):
        sha.update(np.ascontiguousarray(part, np.uint32).data)
    print(json.dumps([encoded - loaded, loaded - start, sha.hexdigest()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
