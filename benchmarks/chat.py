"""Conversations to ids and loss masks, against transformers' `apply_chat_template` with assistant masks.

    python -m benchmarks.chat FOLDER [--megabytes 60]

FOLDER holds .json or .jsonl files of conversations, in any shape that `shard --chat` reads. They are repeated up to the
size, as OpenAI messages, which is the one shape that transformers reads. Repeated text favours a cache of words, which
both sides have; neither keeps whole conversations. Each side starts from the same JSON Lines file with its imports
done, in one process with a thread for each core, transformers in its batch form. The Python parts of both run on one
core at a time, so the CPU seconds are given too: their ratio is what a process for each core would show. Every id and
every mask is compared. The third row is the whole command, which also starts Prefect, writes shards and verifies them.

Then a sixth as much is encoded with SmolLM2's tokenizer, under its own template and under Qwen2.5's from the trl
package. Neither has generation marks, so transformers makes only ids, and only those are compared.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution
from itertools import cycle, groupby, islice
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from transformers import AutoTokenizer

from benchmarks.harness import CORES, factor, print_table, timed, tokenmill
from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.chat.encoder import ChatEncoder
from tokenmill.chat.options import ChatOptions
from tokenmill.corpus.conversations import read_conversation
from tokenmill.corpus.discover import discover
from tokenmill.corpus.inputs import Corpus
from tokenmill.corpus.options import ReadOptions
from tokenmill.corpus.scan import scan_files
from tokenmill.corpus.tally import Tally

BATCH = 256
OUR_RUNS = 3  # of which the mean counts, since one is too short to even out a shared machine's swings
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def records_in(folder: Path) -> Iterator[dict[str, Any]]:
    for path in sorted(folder.glob("*.json*")):
        text = path.read_text("utf-8")
        for record in json.loads(text) if path.suffix == ".json" else map(json.loads, text.splitlines()):
            conversation = read_conversation(record)
            assert conversation is not None
            messages = [
                {key: value for key, value in turn.items() if key != "thinking"} for turn in conversation.messages
            ]
            yield {"messages": messages} | ({"tools": conversation.tools} if conversation.tools else {})


def write_repeated(lines: list[bytes], path: Path, size: float) -> Path:
    with path.open("wb") as file:
        for line in cycle(lines):
            if file.tell() >= size:
                break
            file.write(line)
    return path


def ours(path: Path, tokenizer: Path, template: str | None) -> list[Documents]:
    """What `shard --chat` does up to the writing of shards, hashes included."""
    encoder = ChatEncoder(tokenizer, ChatOptions(chat=True, chat_template_text=template), ReadOptions())
    units = Corpus.of(scan_files(discover([str(path)]).files, CORES)).units
    with ThreadPoolExecutor(CORES) as pool:
        return [batch for part in pool.map(lambda unit: list(encoder.encode(unit, Tally())), units) for batch in part]


def theirs(path: Path, tokenizer: Any, template: str | None, *, marked: bool) -> tuple[list[Array], list[Array]]:
    ids, masks = [], []
    with path.open("rb") as lines:
        # One call takes one list of tools, so a batch is a run of conversations that share theirs.
        for tools, records in groupby(map(json.loads, lines), key=lambda record: record.get("tools")):
            while batch := [record["messages"] for record in islice(records, BATCH)]:
                encoded = tokenizer.apply_chat_template(
                    batch, tools, None, template, return_assistant_tokens_mask=marked
                )
                ids += [np.array(row, np.uint32) for row in encoded["input_ids"]]
                masks += [np.array(row, np.uint8) for row in encoded.get("assistant_masks", ())]
    return ids, masks


def equal(batches: list[Documents], ids: list[Array], masks: list[Array]) -> bool:
    documents = Documents.concat(batches)
    kept = (documents.array("record") - 1).tolist()  # all but those of which the template leaves nothing to train
    columns = {"tokens": ids, "loss_mask": masks}
    pairs = [(documents.ragged(name), [rows[row] for row in kept]) for name, rows in columns.items() if rows]
    return all(
        np.array_equal(own.lengths, list(map(len, rows)))
        and np.array_equal(own.data, Ragged.of_rows(rows, own.data.dtype).data)
        for own, rows in pairs
    )


def race(name: str, path: Path, warm_up: Path, folder: Path, template: str | None = None) -> list[list[Any]]:
    """Return the rows of transformers and of tokenmill."""
    reference = AutoTokenizer.from_pretrained(folder)
    marked = "endgeneration" in (template or reference.chat_template)
    ours(warm_up, folder, template), theirs(warm_up, reference, template, marked=marked)
    start = time.process_time()
    ours_timed = [timed(lambda: ours(path, folder, template)) for _ in range(OUR_RUNS)]
    our_seconds, batches = fmean(seconds for seconds, _ in ours_timed), ours_timed[-1][1]
    our_cpu, start = (time.process_time() - start) / OUR_RUNS, time.process_time()
    their_seconds, (ids, masks) = timed(lambda: theirs(path, reference, template, marked=marked))
    their_cpu = time.process_time() - start
    if not equal(batches, ids, masks):
        raise SystemExit(f"With {name}, the ids or the masks differ from those of transformers.")
    megabytes = path.stat().st_size / 1e6
    return [
        [name, "transformers", their_seconds, their_cpu, megabytes / their_seconds, ""],
        [name, "tokenmill", our_seconds, our_cpu, megabytes / our_seconds, factor(their_seconds / our_seconds)],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("conversations", type=Path)
    parser.add_argument("--megabytes", type=float, default=60)
    parser.add_argument("--model-type", default="unigram")
    arguments = parser.parse_args()
    lines = [json.dumps(record, ensure_ascii=False).encode() + b"\n" for record in records_in(arguments.conversations)]
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch, "home")
        path = write_repeated(lines, Path(scratch, "chat.jsonl"), arguments.megabytes * 1e6)
        flags = ("--name", "chat", "--vocab-size", 16000, "--model-type", arguments.model_type)
        folder = Path(tokenmill("train", arguments.conversations, *flags, home=home).json()["tokenizer"]["path"])
        warm_up = write_repeated(lines, Path(scratch, "warm.jsonl"), 1e4)
        rows, megabytes = race("ours", path, warm_up, folder), path.stat().st_size / 1e6
        shard = ("shard", "--chat", "--tokenizer", "chat", "--name", "chat")
        tokenmill(*shard, warm_up, home=home)  # compiles the remaining kernels
        whole = tokenmill(*shard, path, home=home).seconds
        rows.append(
            ["ours", "`tokenmill shard --chat`, whole", whole, "", megabytes / whole, factor(rows[0][2] / whole)]
        )
        smol = Path(tokenmill("import", SMOL, "--name", "smol", home=home).json()["tokenizer"]["path"])
        qwen = distribution("trl").locate_file("trl/chat_templates/qwen2_5.jinja").read_text("utf-8")
        part = write_repeated(lines, Path(scratch, "part.jsonl"), arguments.megabytes * 1e6 / 6)
        rows += race("SmolLM2's", part, warm_up, smol) + race("Qwen2.5's", part, warm_up, smol, qwen)
    print(f"{megabytes:.0f} MB, {CORES} cores; all ids, and the masks that both make, are equal.\n")
    print_table(["Template", "", "Seconds", "CPU seconds", "MB/s", "Speed"], rows)


if __name__ == "__main__":
    main()
