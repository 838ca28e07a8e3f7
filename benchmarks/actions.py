"""Action BPE: the native backend beside the plain-Python incremental one, and its memory on ten times the cells.

The episodes are a real arm's, binned, and varied with seeded noise until there are enough. Each backend runs in a
process of its own, once on a few steps so that loading is not timed, and then three times; the best time counts.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import factor, measure, print_table, timed

BINS, VOCAB_SIZE, MAX_TOKEN_CELLS = 256, 4096, 64


def episodes(folder: Path, cells: int) -> Iterator[np.ndarray]:
    real = np.concatenate([np.load(path) for path in sorted(folder.glob("*.npy"))])
    scaled = (real - real.min(axis=(0, 1))) / np.ptp(real, axis=(0, 1)) * BINS
    rng = np.random.default_rng(0)
    for number in range(-(-cells // real[0].size)):
        moved = scaled[number % len(real)] + rng.normal(0, 3, real.shape[2]) + rng.normal(0, 0.2, real[0].shape)
        yield moved.clip(0, BINS - 1).astype(np.int32)


def contestant(folder: Path, backend: Any, cells: int) -> dict[str, Any]:
    from tokenmill.actions import train_bpe

    def train(given: list[np.ndarray]) -> Any:
        bins = [BINS] * given[0].shape[1]
        return train_bpe(given, bins, vocab_size=VOCAB_SIZE, max_token_cells=MAX_TOKEN_CELLS, backend=backend)

    everything = list(episodes(folder, cells))
    train([everything[0][:9]])
    seconds, (vocabulary, report) = min((timed(lambda: train(everything)) for _ in range(3)), key=lambda run: run[0])
    return {**report, "seconds": seconds, "merges": vocabulary.merges}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("episodes", type=Path, help="a folder of .npy files, each [episodes, steps, dimensions]")
    parser.add_argument("--cells", type=int, default=1_000_000)
    parser.add_argument("--backend", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.backend:
        print(json.dumps(contestant(arguments.episodes, arguments.backend, arguments.cells)))
        return
    command = [sys.executable, "-m", "benchmarks.actions", arguments.episodes]
    jobs = [("python", arguments.cells), ("native", arguments.cells), ("native", 10 * arguments.cells)]
    runs = [measure([*command, "--backend", backend, "--cells", cells]) for backend, cells in jobs]
    results = [run.json() | {"peak_mb": run.peak_mb} for run in runs]
    rows = [
        (r["trainer"], f"{r['cells']:,}", f"{r['seconds']:.3f}", round(r["peak_mb"]), r["compression"]) for r in results
    ]
    print_table(["Backend", "Cells", "Seconds", "Peak MB", "Cells per token"], rows)
    plain, native, _ = results
    if plain["merges"] != native["merges"]:
        raise SystemExit("The backends learned different merges.")
    print(f"Speed, with equal merges: {factor(plain['seconds'] / native['seconds'])}")


if __name__ == "__main__":
    main()
