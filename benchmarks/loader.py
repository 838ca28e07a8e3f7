"""Shuffled reading against datatrove's folder dataset, and the cost of opening ten times the shards.

Both read the same tokens, in files of the same sizes, in one process with a warm page cache.
"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from datatrove.utils.dataset import DatatroveFolderDataset

from benchmarks.harness import factor, measure, print_table, timed, tokenmill
from tokenmill.dataset.manifest import MANIFEST_FILE, Manifest, Split
from tokenmill.dataset.shard import read_shard
from tokenmill.loader import TokenDataset, TokenSampler

SEQ_LEN = 2048
ROUNDS = 5

OPEN = """
import sys, time, psutil
from tokenmill.loader import TokenDataset, TokenSampler
process = psutil.Process()
memory, start = process.memory_info().rss, time.perf_counter()
dataset = TokenDataset(sys.argv[1])
items = iter(TokenSampler(dataset))
dataset[next(items)]
opened, memory, start = time.perf_counter() - start, process.memory_info().rss - memory, time.perf_counter()
read = sum(1 for _ in map(dataset.__getitem__, (index for index, _ in zip(items, range(20000)))))
print([len(dataset), opened * 1e3, memory / 1e6, round(read / (time.perf_counter() - start)), process.num_fds()])
"""


def write_datatrove(dataset: Path, out: Path) -> Path:
    out.mkdir()
    for number, entry in enumerate(Manifest.read(dataset).splits["train"].files):
        tokens = read_shard(dataset / entry.file).ragged("tokens")
        tokens.data.tofile(out / f"{number:05d}.ds")
        tokens.offsets[1:].astype(np.uint64).tofile(out / f"{number:05d}.ds.index")
    return out


def items_per_second(dataset: Any, order: Sequence[int]) -> float:
    seconds, _ = timed(lambda: sum(1 for _ in map(dataset.__getitem__, order)))
    return len(order) / seconds


def compare_reading(dataset: Path, scratch: Path, items: int) -> None:
    folder, eos = str(write_datatrove(dataset, scratch / "datatrove")), Manifest.read(dataset).framing["eos"]
    common = {"seq_len": SEQ_LEN - 1, "filename_pattern": "*.ds", "return_positions": True}  # it adds one token
    readers = {
        "tokenmill": (TokenDataset(dataset, seq_len=SEQ_LEN), items),
        "datatrove, positions from EOS": (
            DatatroveFolderDataset(folder, positions_from_eos_token_id=eos, **common),
            items,
        ),
        "datatrove, positions from its index": (DatatroveFolderDataset(folder, **common), items // 20),
    }
    order = list(TokenSampler(readers["tokenmill"][0]))
    rates = dict.fromkeys(readers, 0.0)
    for _ in range(ROUNDS):  # in turns, keeping each one's best, so that a busy moment favours neither
        for name, (reader, count) in readers.items():
            rates[name] = max(rates[name], items_per_second(reader, [i for i in order if i < len(reader)][:count]))
    ours = rates["tokenmill"]
    rows = [
        [name, f"{rate:,.0f}", rate * SEQ_LEN / 1e6, "" if name == "tokenmill" else factor(ours / rate)]
        for name, rate in rates.items()
    ]
    print_table(["Shuffled reading", "Items/s", "Million tokens/s", "tokenmill's lead"], rows)


def multiply_shards(dataset: Path, out: Path, times: int) -> int:
    """Make a dataset in which each shard is linked under `times` names, and return the number of shards."""
    manifest, entries = Manifest.read(dataset), []
    out.mkdir()
    (out / "tokenizer").symlink_to(dataset / "tokenizer")
    for number, entry in enumerate(manifest.splits["train"].files * times):
        (out / f"{number}.safetensors").symlink_to(dataset / entry.file)
        entries.append(entry.model_copy(update={"file": f"{number}.safetensors"}))
    manifest.model_copy(update={"splits": {"train": Split(files=entries)}}).write(out / MANIFEST_FILE)
    return len(entries)


def compare_opening(dataset: Path, scratch: Path) -> None:
    rows = []
    for times in (1, 10, 100):
        shards = multiply_shards(dataset, scratch / f"times-{times}", times)
        rows.append([f"{times}x", shards, *measure([sys.executable, "-c", OPEN, scratch / f"times-{times}"]).json()])
    print_table(["Size", "Shards", "Items", "To the first item, ms", "Added MB", "Items/s", "Open files"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a corpus, or a dataset's folder to skip the build")
    parser.add_argument("--items", type=int, default=20_000, help="the items read in each round")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch, dataset = Path(temporary), options.corpus.absolute()
        if not (dataset / MANIFEST_FILE).exists():
            flags = ("--vocab-size", 32_000, "--input-sentence-size", 10_000)
            built = tokenmill("build", options.corpus, "--name", "web", *flags, home=scratch / "home").json()
            dataset = Path(built["dataset"]["path"])
        compare_reading(dataset, scratch, options.items)
        compare_opening(dataset, scratch)


if __name__ == "__main__":
    main()
