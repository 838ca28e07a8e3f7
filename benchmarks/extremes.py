"""Two corpora of extreme shape: the memory for one huge document, and the store's growth under nightly appends."""

import argparse
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import copied_home, corpus_texts, factor, print_table, tokenmill
from tokenmill import flows
from tokenmill.flows.server.connection import prefect_server

MODELS = ("unigram", "byte-bpe")
TRAINING = ("--vocab-size", 32_000, "--input-sentence-size", 10_000)
FILE_BYTES, FIRST_FILES, NIGHTS = 84_000, 300, 30


def joined(texts: Iterator[str], size: int) -> list[str]:
    """Take texts until they have `size` bytes."""
    taken = []
    while size > 0:
        taken.append(next(texts))
        size -= len(taken[-1].encode())
    return taken


def huge_documents(corpus: Path, work: Path, megabytes: int, cases: list[str]) -> None:
    text = "".join(joined(corpus_texts(corpus, every=2), megabytes * 10**6))
    (work / "one.txt").write_bytes(text.encode())
    (work / "one.jsonl").write_bytes(json.dumps({"text": text}, ensure_ascii=False).encode() + b"\n")
    size, rows = (work / "one.txt").stat().st_size / 1e6, []
    for case in cases:
        flow, model, suffix = case.split(":")
        flags = ["--tokenizer", "web"] if flow == "shard" else ["--model-type", model, "--vocab-size", 32_000]
        with copied_home(work / model) as home:
            run = tokenmill(flow, work / f"one.{suffix}", "--name", "one", "--splits", "train=1", *flags, home=home)
        peak = run.peak_mb * 2**20 / 1e6
        rows.append([flow, model, f".{suffix}", run.seconds, peak, factor(peak / size)])
    print_table([f"One document of {size:.0f} MB", "model", "file", "seconds", "peak MB", "for each byte"], rows)


def stored_bytes(home: Path) -> int:
    """Of every file in the store, with hard links counted once."""
    files = (path.stat() for path in (home / "store").rglob("*") if path.is_file())
    return sum({status.st_ino: status.st_size for status in files}.values())


def write_nights(corpus: Path, folder: Path) -> list[Path]:
    """Write files of documents of 2,000 characters at most, so that they come out alike in size."""
    folder.mkdir()
    texts = (text[:2000] for text in corpus_texts(corpus, every=3) if text)
    paths = [folder / f"day-{number}.jsonl" for number in range(FIRST_FILES + NIGHTS)]
    for path in paths:
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in joined(texts, FILE_BYTES)))
    return paths


def appends(paths: list[Path], work: Path, flow: str, nights: int, **settings: bool) -> list[object]:
    """Their own shards are those of one run on just the new files, which is the least that they can take."""
    home, corpus, new = shutil.copytree(work / "unigram", work / "home"), work / "corpus", paths[FIRST_FILES:][:nights]
    corpus.mkdir()
    common = {"corpus": [str(corpus)], "name": "web", "home": str(home), **settings}
    sizes = []
    for files in (paths[:FIRST_FILES], *([path] for path in new)):
        for path in files:
            shutil.copy(path, corpus)
        if flow == "shard":
            flows.shard(flows.ShardSettings(tokenizer="web", **common))
        else:
            flows.build(flows.BuildSettings(on_rerun="keep", **common))
        sizes.append(stored_bytes(home))
    alone = flows.shard(flows.ShardSettings(corpus=list(map(str, new)), name="alone", tokenizer="web", home=str(home)))
    own = sum(path.stat().st_size for path in Path(alone["dataset"]["path"]).glob("*/*.safetensors"))
    for folder in (home, corpus):
        shutil.rmtree(folder)
    flags = ["--on-rerun keep"] * (flow == "build") + [
        f"--{key.replace('_', '-')}" for key in settings if settings[key]
    ]
    label = " ".join([flow, *flags])
    return [label, nights, (sizes[-1] - sizes[0]) / 1e6, own / 1e6, factor((sizes[-1] - sizes[0]) / own)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--only", choices=("document", "appends"))
    parser.add_argument("--megabytes", type=int, default=80, help="of the huge document")
    cases = ["shard:unigram:txt", "shard:byte-bpe:jsonl", "build:unigram:jsonl", "build:byte-bpe:txt"]
    parser.add_argument("--cases", nargs="+", default=cases, metavar="FLOW:MODEL:SUFFIX")
    parser.add_argument("--dedup", action="store_true", help="for the appends")
    options = parser.parse_args()
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    with tempfile.TemporaryDirectory() as name, prefect_server(Path(name)):
        work = Path(name)
        paths = write_nights(options.corpus, work / "nights")
        for model in MODELS:  # which also compiles the kernels
            tokenmill("build", work / "nights", "--name", "web", "--model-type", model, *TRAINING, home=work / model)
        if options.only != "appends":
            huge_documents(options.corpus, work, options.megabytes, options.cases)
        if options.only != "document":
            rows = [appends(paths, work, "shard", 2)]
            for flow in ("shard", "build"):
                rows.append(appends(paths, work, flow, NIGHTS, expect_appends=True, dedup=options.dedup))
            print_table(["25 MB of small files", "appends", "MB more in the store", "own shards, MB", "ratio"], rows)


if __name__ == "__main__":
    main()
