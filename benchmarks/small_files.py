"""`tokenmill shard` on a corpus of many small files, against the same documents in a few large ones."""

import argparse
import json
import os
import tempfile
from pathlib import Path

from benchmarks.harness import corpus_texts, factor, print_table, shard, tokenmill
from tokenmill.flows.server.connection import prefect_server

FEW_FILE_BYTES = 32_000_000


def write_layouts(corpus: Path, count: int, out: Path) -> None:
    """Cut the corpus into `count` documents, and write them as few/, and one to a file as txt/ and jsonl/."""
    text = b"".join(document.encode() for document in corpus_texts(corpus))
    files = len(text) // FEW_FILE_BYTES + 1
    (out / "few").mkdir()
    for number in range(count):
        document = text[len(text) * number // count : len(text) * (number + 1) // count].decode(errors="ignore")
        line = json.dumps({"text": document}, ensure_ascii=False) + "\n"
        with (out / "few" / f"{number * files // count}.jsonl").open("ab") as few:
            few.write(line.encode())
        for layout, content in (("txt", document), ("jsonl", line)):
            folder = out / layout / str(number // 1000)
            if number % 1000 == 0:
                folder.mkdir(parents=True)
            (folder / f"{number}.{layout}").write_bytes(content.encode())
    os.sync()  # or the first timed run would wait for these writes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--files", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, prefect_server(Path(name)):
        work, trained = Path(name), Path(name, "trained")
        write_layouts(options.corpus, options.files, work)
        flags = ["--name", "web", "--vocab-size", 32_000, "--input-sentence-size", 10_000]
        tokenmill("train", options.corpus, *flags, home=trained)
        shard(work / "jsonl/0", trained)  # compiles the kernels
        runs = {layout: shard(work / layout, trained) for layout in ("few", "txt", "jsonl")}

    rows = []
    for layout, run in runs.items():
        label = "a few .jsonl files" if layout == "few" else f"{options.files:,} .{layout} files"
        ratio = "" if layout == "few" else factor(run.seconds / runs["few"].seconds)
        rows.append([label, run.seconds, run.peak_mb, f"{run.json()['dataset']['tokens']:,}", ratio])
    print_table(["Corpus", "seconds", "peak MB", "tokens", "ratio"], rows)


if __name__ == "__main__":
    main()
