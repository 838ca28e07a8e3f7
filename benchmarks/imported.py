"""Other people's pipelines on our encoder, beside our own byte BPE and their library: one text, cold caches.

    python -m benchmarks.imported CORPUS [--every N]

Pythia comes from the hub. The others are transformers' own classes around 32,000 ids trained here, and DeepSeek V3,
which has no class, is its published pipeline. The library gets every 100th document, on which the ids are compared.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import transformers

from benchmarks.encoding import read_texts, time_ours, train
from benchmarks.harness import CORES, factor, print_table, timed
from tokenmill.tokenizer.agreement import encode_texts
from tokenmill.tokenizer.engine import open_engine
from tokenmill.tokenizer.formats.hf_parts import byte_level
from tokenmill.tokenizer.formats.hub import download
from tokenmill.tokenizer.formats.importing import import_tokenizer
from tokenmill.tokenizer.formats.names import HF_FILE
from tokenmill.tokenizer.options import ImportOptions
from tokenmill.tokenizer.text import deepseek


def families(scratch: Path) -> Iterator[tuple[str, Path]]:
    files = {kind: json.loads((scratch / kind / HF_FILE).read_bytes()) for kind in ("byte-bpe", "bpe")}
    roles = {"unk_token": "<|unk|>", "eos_token": "<|eos|>", "pad_token": "<|pad|>"}
    for name, kind, make, settings, added in (
        ("Qwen 2 and 3", "byte-bpe", transformers.Qwen2Tokenizer, {}, ["<tool_call>", "</tool_call>"]),
        ("Qwen 3.5", "byte-bpe", transformers.Qwen3_5Tokenizer, {}, ["<tool_call>", "</tool_call>"]),
        ("Llama 2", "bpe", transformers.LlamaTokenizer, {"legacy": True}, []),
        ("Mistral", "bpe", transformers.LlamaTokenizer, {"legacy": False}, []),
        ("Gemma", "bpe", transformers.GemmaTokenizer, {}, ["\n", "\n\n", "\t", "\t\t", "▁▁", "<table>"]),
    ):
        model = files[kind]["model"]
        tokenizer = make(vocab=model["vocab"], merges=list(map(tuple, model["merges"])), **roles, **settings)
        tokenizer.add_tokens([transformers.AddedToken(token, normalized=False) for token in added])
        tokenizer.save_pretrained(scratch / name)
        yield name, scratch / name / HF_FILE
    chain = [
        {"type": "Split", "pattern": {"Regex": r}, "behavior": "Isolated", "invert": False} for r in deepseek.SPLITS
    ]
    steps = {
        "normalizer": {"type": "Sequence", "normalizers": []},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*chain, byte_level(use_regex=False)]},
    }
    (scratch / "deepseek.json").write_text(json.dumps(files["byte-bpe"] | steps))
    yield "DeepSeek V3", scratch / "deepseek.json"
    yield "Pythia", download("EleutherAI/pythia-70m", None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--every", type=int, default=3, help="use every Nth document")
    arguments = parser.parse_args()
    texts, rows = read_texts(arguments.corpus, arguments.every), []
    sample = texts.take(np.arange(0, len(texts), 100))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for kind in ("byte-bpe", "bpe"):
            train(texts, kind, scratch / kind)
        time_ours(scratch / "byte-bpe", sample)  # loads the compiled kernels
        for family, source in families(scratch):
            details = import_tokenizer(source, folder := scratch / "imported" / family, ImportOptions())
            engine = open_engine(folder)
            engine.reference_encode([""])
            seconds, expected = timed(lambda engine=engine: engine.reference_encode(sample.strings()))
            equal = "yes" if encode_texts(engine, sample.strings()) == expected else "NO"
            own, theirs = time_ours(scratch / "byte-bpe", texts), time_ours(folder, texts)
            speeds = len(texts.data) / 1e6 / theirs.encoding, factor(own.encoding / theirs.encoding)
            rows.append((family, details.encoder, *speeds, len(sample.data) / 1e6 / seconds, theirs.loading, equal))
    print(f"{len(texts.data) / 1e6:,.0f} MB, {CORES} threads\n")
    print_table(
        ["Pipeline", "Encoder", "MB/s", "Of our byte BPE's", "Its library's MB/s", "Loading, s", "Equal ids"], rows
    )


if __name__ == "__main__":
    main()
