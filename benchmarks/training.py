"""Our trainers beside sentencepiece, rustbpe and gigatoken: time, peak memory, and bytes per token on held-out text.

Every contestant gets the same passages, the same number of learned tokens and all cores, in a process of its own. Times
are for that whole process. Tokens are counted by sentencepiece and tiktoken, never by our encoder.
"""

import argparse
import json
import sys
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.harness import CORES, corpus_texts, factor, measure, print_table, tokenmill
from benchmarks.training_contestants import SEPARATOR, passages

PASSAGE_BYTES = 2048
PART_BYTES = 4_000_000
HELD_OUT_BYTES = 5_000_000

JOBS = {  # model type: MB of text, vocabulary size, peers
    "unigram": (36, 32_000, ["sentencepiece"]),
    "bpe": (36, 32_000, ["sentencepiece"]),
    "byte-bpe": (98, 32_768, ["rustbpe", "gigatoken"]),
}


@dataclass(frozen=True)
class Result:
    name: str
    seconds: float
    peak_mb: float
    learned: Any


def cut(text: bytes) -> Iterator[bytes]:
    """Cut a document into passages, at line ends where there are any."""
    start = 0
    while start < len(text):
        stop = start + PASSAGE_BYTES
        if stop < len(text):
            stop = text.rfind(b"\n", start, stop) + 1 or stop
        yield text[start:stop].decode(errors="ignore").encode()
        start = stop


def write_samples(corpus: Path, folder: Path, sizes_mb: set[float]) -> None:
    """Write a sample of each size, and passages from documents that are in none of them."""
    training: list[bytes] = []
    held_out: list[bytes] = []
    for text in map(str.encode, corpus_texts(corpus)):
        (training if zlib.crc32(text) % 20 else held_out).extend(cut(text.replace(SEPARATOR, b" ")))
    for name, pool, sizes in (("held-out", held_out, [HELD_OUT_BYTES / 1e6]), ("", training, sizes_mb)):
        shuffled = sorted(set(pool), key=lambda passage: (zlib.crc32(passage), passage))
        for size in sizes:
            parts: dict[int, list[bytes]] = {}
            total = 0
            for passage in shuffled:
                if (total := total + len(passage)) <= size * 1e6:
                    parts.setdefault(total // PART_BYTES, []).append(passage)
            target = folder / (name or f"{size:g}")
            target.mkdir()
            for number, part in parts.items():
                (target / f"{number:04}.txt").write_bytes(SEPARATOR.join(part))


def train(
    name: str, model_type: str, sample: Path, settings: Any = None, env: Mapping[str, str] | None = None
) -> Result:
    command = [sys.executable, "-m", "benchmarks.training_contestants", name, model_type, JOBS[model_type][1], sample]
    run = measure([*command, json.dumps(settings)], env)
    return Result(name, run.seconds, run.peak_mb, json.loads(run.stdout.splitlines()[-1]))


def peer_settings(model_type: str) -> dict[str, Any]:
    from tokenmill.tokenizer.text.patterns import PATTERNS
    from tokenmill.training.library import library_settings
    from tokenmill.training.options import TrainOptions

    if model_type == "byte-bpe":
        return {"pattern": PATTERNS["o200k"]}
    return library_settings(TrainOptions.model_validate({"model_type": model_type}), JOBS[model_type][1])


def bytes_per_token(result: Result, model_type: str, texts: list[str]) -> float:
    from tokenmill.tokenizer.text.patterns import PATTERNS

    if model_type == "byte-bpe":
        import tiktoken

        ranks = {bytes.fromhex(token): rank for rank, token in enumerate(result.learned)}
        pattern = PATTERNS["gpt2" if result.name == "gigatoken" else "o200k"]  # gigatoken trains with no other
        encoding = tiktoken.Encoding("benchmark", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
        encoded = map(encoding.encode_ordinary, texts)
    else:
        import sentencepiece
        from sentencepiece.sentencepiece_model_pb2 import ModelProto

        proto = ModelProto(trainer_spec={"model_type": model_type.upper(), "byte_fallback": True})
        proto.normalizer_spec.add_dummy_prefix = proto.normalizer_spec.remove_extra_whitespaces = False
        proto.pieces.add(piece="<unk>", type="UNKNOWN")
        for byte in range(256):
            proto.pieces.add(piece=f"<0x{byte:02X}>", type="BYTE")
        for piece, score in result.learned:
            proto.pieces.add(piece=piece, score=score)
        encoded = sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString()).encode(texts)
    return sum(len(text.encode()) for text in texts) / sum(map(len, encoded))


def size_mb(sample: Path) -> float:
    return sum(part.stat().st_size for part in sample.rglob("*") if part.is_file()) / 1e6


def report(model_type: str, sample: Path, results: list[Result], held_out: list[str]) -> None:
    _, vocab_size, _ = JOBS[model_type]
    scores = [bytes_per_token(result, model_type, held_out) for result in results]
    print(f"{model_type}, {vocab_size:,} ids, {size_mb(sample):.0f} MB, {CORES} cores\n")
    rows = [(r.name, r.seconds, round(r.peak_mb), f"{score:.3f}") for r, score in zip(results, scores, strict=True)]
    print_table(["Trainer", "Seconds", "Peak MB", "Bytes per token"], rows)
    ours, fastest = results[0], min(results[1:], key=lambda result: result.seconds)
    print(f"Speed against {fastest.name}: {factor(fastest.seconds / ours.seconds)}")
    print(f"Bytes per token against the best peer: {scores[0] / max(scores[1:]):.3f}x")
    if model_type == "byte-bpe":
        print(f"Memory against {fastest.name}: {factor(ours.peak_mb / fastest.peak_mb)}")
    print(flush=True)


def against_gigabpe(corpus: Path, python: Path) -> None:
    """`train` reads the JSON Lines into a new home, and keeps its sample. gigabpe gets the texts as one plain file."""
    flags = ["--name", "web", "--model-type", "byte-bpe", "--vocab-size", 32_000]
    script = (
        "import sys, gigabpe\n"
        "gigabpe.train_tokenizer([sys.argv[1]], vocab_size=32_000, output=sys.argv[2], pretokenizer='bytelevel')"
    )
    with tempfile.TemporaryDirectory() as name:
        text, few = Path(name, "corpus.txt"), Path(name, "few.jsonl")
        with text.open("w", encoding="utf-8") as file:
            file.writelines(f"{document}\n" for document in corpus_texts(corpus))
        few.write_text("".join(json.dumps({"text": document}) + "\n" for document in corpus_texts(corpus, 100)))
        tokenmill("train", few, *flags, home=Path(name, "compiling"))
        theirs = measure([python, "-c", script, text, Path(name, "tokenizer.json")])
        text.unlink()  # or it would be written out while we wait for the disk
        ours = tokenmill("train", corpus, *flags, home=Path(name, "home"))
    sampled = sum(domain["bytes"] for domain in ours.json()["sample"]["domains"].values())
    print(f"byte-bpe, 32,000 ids, {size_mb(corpus):.0f} MB, of which {sampled / 1e6:.0f} are sampled, {CORES} cores\n")
    rows = [
        (label, run.seconds, round(run.peak_mb)) for label, run in (("`tokenmill train`", ours), ("gigabpe", theirs))
    ]
    print_table(["Command", "Seconds", "Peak MB"], rows)
    print(f"Time against gigabpe: {factor(ours.seconds / theirs.seconds)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--scale", type=float, default=1, help="multiply the samples' sizes")
    parser.add_argument("--model-type", choices=list(JOBS), action="append", help="run only these")
    parser.add_argument("--build", action="store_true", help="also time `build` with its defaults on the whole corpus")
    parser.add_argument("--gigabpe", type=Path, metavar="PYTHON", help="only time `train` beside this Python's gigabpe")
    arguments = parser.parse_args()
    if arguments.gigabpe:
        against_gigabpe(arguments.corpus, arguments.gigabpe)
        return
    sizes = {name: JOBS[name][0] * arguments.scale for name in arguments.model_type or JOBS}
    larger = 10 * JOBS["unigram"][0] * arguments.scale
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_samples(arguments.corpus, folder, {*sizes.values(), larger})
        samples, large_sample = {name: folder / f"{size:g}" for name, size in sizes.items()}, folder / f"{larger:g}"
        results, first_runs, at_scale = {}, [], []
        for name, sample in samples.items():
            cache = {"NUMBA_CACHE_DIR": str(folder / f"cache-{name}")}
            cold, warm = (train("tokenmill", name, sample, env=cache) for _ in range(2))
            results[name] = [warm, *(train(peer, name, sample, peer_settings(name)) for peer in JOBS[name][2])]
            first_runs.append((name, cold.seconds - warm.seconds))
            large = train("tokenmill", name, large_sample, env=cache)
            at_scale.append((name, round(size_mb(large_sample)), large.seconds, round(large.peak_mb)))
        if arguments.build:
            built = tokenmill("build", arguments.corpus, "--name", "web", home=folder / "home")
            at_scale.append(
                ("`build`, defaults", round(size_mb(arguments.corpus)), built.seconds, round(built.peak_mb))
            )
        held_out = list(passages(sorted((folder / "held-out").iterdir())))
        for name, sample in samples.items():
            report(name, sample, results[name], held_out)
        print_table(["First run", "Seconds spent compiling"], first_runs)
        print_table(["On more text", "MB", "Seconds", "Peak MB"], at_scale)


if __name__ == "__main__":
    main()
