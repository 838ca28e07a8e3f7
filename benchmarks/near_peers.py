"""The peers' side of benchmarks/near_duplicates.py, on one core. Prints their seconds, without imports, as JSON."""

import json
import sys
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader
from datatrove.utils.word_tokenizers import load_word_tokenizer
from rensa import RMinHash

from benchmarks.harness import corpus_texts, timed


def datatrove(corpus: str, out: str) -> None:
    """Its four stages, as FineWeb ran them. The last writes nothing, since ours does not either."""
    stages = [
        ([JsonlReader(corpus), minhash.MinhashDedupSignature(f"{out}/signatures")], 1),
        ([minhash.MinhashDedupBuckets(f"{out}/signatures", f"{out}/buckets")], minhash.MinhashConfig().num_buckets),
        ([minhash.MinhashDedupCluster(f"{out}/buckets", f"{out}/removed")], 1),
        ([JsonlReader(corpus), minhash.MinhashDedupFilter(f"{out}/removed")], 1),
    ]
    for number, (pipeline, tasks) in enumerate(stages):
        LocalPipelineExecutor(pipeline, tasks=tasks, workers=1, logging_dir=f"{out}/logs/{number}").run()


def five_grams(text: str) -> list[str]:
    words = text.lower().split()
    return [" ".join(words[at : at + 5]) for at in range(max(1, len(words) - 4))]


def main(corpus: str, out: str) -> None:
    texts = list(corpus_texts(Path(corpus)))
    shingling, grams = timed(lambda: list(map(five_grams, texts)))
    rensa = min(timed(lambda: RMinHash.digest_matrix_from_token_sets(grams, 128, 0))[0] for _ in range(3))
    grams.clear()
    load_word_tokenizer("en").word_tokenize("This loads spaCy.")
    print(json.dumps({"shingling": shingling, "rensa": rensa, "datatrove": timed(lambda: datatrove(corpus, out))[0]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
