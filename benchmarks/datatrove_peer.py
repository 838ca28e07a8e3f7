"""datatrove's side of benchmarks/sharding.py: a process for each core, and no shuffling, which we do not do either."""

import sys
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer


def main(corpus: str, tokenizer: str, out: str, cores: str) -> None:
    files = len(list(Path(corpus).rglob("*.jsonl")))  # a task for each, so that no core is left idle
    pipeline = [
        JsonlReader(corpus, glob_pattern="**/*.jsonl"),
        DocumentTokenizer(out, tokenizer, eos_token="<|eos|>", shuffle_documents=False, batch_size=1000),
    ]
    LocalPipelineExecutor(pipeline, tasks=files, workers=int(cores), logging_dir=f"{out}/logs").run()


if __name__ == "__main__":
    main(*sys.argv[1:])
