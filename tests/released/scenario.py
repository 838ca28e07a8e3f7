"""Commands that make every kind of artifact, and then look at them.

Never change or reorder a command that a release has recorded: add another.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.released.inputs import TEACHER_VOCABULARY, jsonl, prose


@dataclass(frozen=True)
class Command:
    """Paths are relative to the folder of inputs."""

    line: str
    status: int = 0
    stdin: str = ""
    before: Callable | None = None  # called with the command line's `Cli`
    moved: str = ""  # what `reproduce --corpus` needs to find its inputs
    again: bool = True  # False if a later command replaces its version, so that a rerun would rightly make another
    exact: bool = True  # False if its bytes hold a teacher's floats, which depend on the machine


def reading(flow, inputs, *flags, **options):
    return Command(" ".join([flow, inputs, *flags]), moved=inputs, **options)


def damage_a_copy(mill):
    shard = min(Path(shutil.copytree(mill("show", "dataset/web")["path"], "copy")).glob("train/*.safetensors"))
    shard.chmod(0o644)
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")


def change_a_corpus(mill):
    Path("changed").mkdir()
    Path("changed/greek.jsonl").write_text(jsonl(prose("greek", 59, "greek")), encoding="utf-8")


def lose_a_file(mill):
    folder = Path(mill("show", "tokenizer/lossy")["path"])
    folder.chmod(0o755)
    (folder / "spm.model").unlink()


_SPLITS = "--splits train=0.8,val=0.2"
_CLEAN = "--dedup --exclude exclude.txt --decontaminate benchmark.jsonl"
_SYMBOLS = "--user-symbols '<sep>' --special-tokens '<|tool|>' --reserved-tokens 2"
_GATED = f"--name gated --model-type byte-bpe --promote prod {_SPLITS}"

# These make the stored home.
FLOWS = {
    "build unigram": reading(
        "build", "corpus", f"--name web --vocab-size {TEACHER_VOCABULARY} {_SPLITS} --shard-tokens 4000"
    ),
    "build cleaned byte-bpe": reading(
        "build",
        "corpus",
        f"--name bytes --model-type byte-bpe --vocab-size 340 {_SPLITS} {_CLEAN} --bos --promote prod",
    ),
    "train bpe in two sizes": reading(
        "train", "corpus", f"--name bpe --model-type bpe --vocab-size 340,360 {_SPLITS} {_SYMBOLS} --split-digits"
    ),
    "train lossy": reading(
        "train",
        "corpus",
        "--name lossy --vocab-size 120 --no-code-fidelity-mode --no-byte-fallback --character-coverage 0.99",
    ),
    "train with sentencepiece": reading(
        "train", "corpus", "--name library --vocab-size 360 --trainer sentencepiece --no-split-by-whitespace"
    ),
    "train on quotas": reading(
        "train",
        "corpus",
        f"--name quotas --vocab-size 340 {_SYMBOLS} --quota-total-lines 80 --quota-weights code=1,web=3",
        "--max-sentence-length 64 --seed 7 --model-max-length 512",
    ),
    "promote the first": reading("train", "corpus", f"{_GATED} --vocab-size 290", again=False),
    "promote a better one": reading("train", "corpus", f"{_GATED} --vocab-size 320", again=False),
    "refuse a worse one": reading("train", "corpus", f"{_GATED} --vocab-size 270", status=1),
    "grow unigram": reading("grow web", "greek", "--source greek --add 20 --name web-greek"),
    "grow bpe": reading(
        "grow bpe-340", "greek", "--source greek --add 20 --name bpe-greek --special-tokens '<|new|>' --old-text corpus"
    ),
    "grow from blank": reading("grow blank", "corpus", "--source corpus --add 30 --name neuro --exclude exclude.txt"),
    "contribute greek": Command("contribute bytes greek --source greek --min-count 2 --out out/greek.counts"),
    "contribute hindi": Command("contribute bytes hindi --source hindi --min-count 2 --out out/hindi.counts"),
    "grow from contributions": reading(
        "grow bytes --from", "out/greek.counts out/hindi.counts", "--add 30 --weights greek=1,hindi=2 --name federated"
    ),
    "grow nothing": Command("grow bytes greek --source rare --min-frequency 1M"),
    "build the first night": reading(
        "build", "corpus", "--name nightly --model-type byte-bpe --vocab-size 300 --on-rerun keep", again=False
    ),
    "build and grow": reading("build", "corpus hindi", "--name nightly --on-rerun grow --grow-by 10"),
    "import a model file": reading("import", "foreign/pieces.model", "--name pieces"),
    "import a folder": reading("import", "foreign/wordpiece", "--name wordpiece"),
    "import a rank file": reading(
        "import",
        "foreign/ranks.tiktoken",
        "--name ranks --split-pattern gpt2 --special-tokens '<|end|>=264' --eos-token '<|end|>'",
    ),
    "import d2": reading("import", "d2/manifest.json", "--name given"),
    "shard each file format": reading("shard", "formats", "--tokenizer web-greek --name formats"),
    "shard by fields": reading(
        "shard",
        "records",
        f"--tokenizer bpe-360 --name fields {_SPLITS} --text-field meta.body --id-field key",
        "--domain-field topic --group-field site --where score>=1 --no-eos",
    ),
    "shard past bad records": reading("shard", "damaged", "--tokenizer pieces --name damaged --on-bad-record skip"),
    "shard with none to skip": reading(
        "shard", "greek", f"--tokenizer web --name greek {_SPLITS} --on-bad-record skip"
    ),
    "shard with a library": reading("shard", "corpus/code", "--tokenizer wordpiece --name code"),
    "shard lossily": reading("shard", "corpus/web", "--tokenizer lossy --name lossy"),
    "shard chat": reading("shard", "chats", f"--chat --tokenizer web --name chat {_SPLITS} --dedup"),
    "shard truncated chat": reading(
        "shard",
        "chats",
        "--chat --tokenizer bytes@prod --name short --chat-template template.jinja --system-prompt Hi",
        "--train-on last --max-length 110 --on-overlong truncate",
    ),
    "train on actions": reading("actions train", "arm", "--name arm --bins 8 --vocab-size 40"),
    "train on quantiles": reading(
        "actions train", "arm", "--name quantiles --bins 4,4,2 --binning quantile --vocab-size 20"
    ),
    "train on cells": reading("actions train", "cells", "--name cells --bins 3 --vocab-size 16 --max-token-cells 4"),
    "shard actions": reading("actions shard", "arm", f"--tokenizer arm --name arm {_SPLITS} --dedup"),
    "mix datasets": Command("mix web=0.7 greek=0.3 --name blend --tokens 5000 --seed 3"),
    "mix domains": Command("mix web=1 code=3 --from bytes --name domains --tokens 3000 --max-epochs 3"),
    "export megatron": Command("export dataset/web --format megatron"),
    "export llmc": Command("export dataset/bytes --format llmc"),
    "export nanogpt": Command("export dataset/blend --format nanogpt --shuffle --seed 5"),
    "export datatrove": Command("export dataset/greek --format datatrove --tokenizer-name web"),
    "export olmo": Command("export dataset/chat --format olmo"),
    "export npy": Command("export dataset/arm --format npy --out out/npy"),
    "export hf": Command("export tokenizer/web --format hf --out teacher"),
    "export sentencepiece": Command("export tokenizer/bpe-greek --format sentencepiece"),
    "export tiktoken": Command("export tokenizer/bytes --format tiktoken"),
    "export neuro": Command("export tokenizer/neuro --format neuro"),
    "distill": Command(
        "distill greek --teacher teacher --name taught --prompt-tokens 4 --window 4 --k 2 --top-k 2", exact=False
    ),
    "compare": Command("compare web bytes --on greek corpus --html out/compare.html"),
    "verify": Command("verify dataset/web --deep"),
    "verify d2": Command("verify dataset/given"),
    "verify a wrong d2": Command("verify ./d2-wrong", status=1),
}

# Flows that follow them, and make no version.
CHECKS = {
    "verify a damaged copy": Command("verify ./copy", status=1, before=damage_a_copy),
    "reproduce": Command("reproduce dataset/greek --corpus greek"),
    "fail to reproduce": Command("reproduce dataset/greek --corpus changed", status=1, before=change_a_corpus),
    "refuse a bad record": Command("shard damaged --tokenizer web --name refused", status=2),
    "refuse another digest": Command("grow web greek --source greek --add 20 --expect 00000000", status=1),
}

_SHOWN = (
    "tokenizer/web tokenizer/bytes tokenizer/federated tokenizer/wordpiece tokenizer/pieces tokenizer/arm dataset/web "
    "dataset/chat dataset/arm dataset/blend dataset/given dataset/taught export/web-megatron export/web-hf"
)
_DOCUMENT = prose("web", 90)[1]

# The other commands. The last ones remove things.
LOOKUPS = {
    **{f"show {ref}": Command(f"show {ref}") for ref in _SHOWN.split()},
    **{
        line: Command(line)
        for line in (
            "ls --limit 0",
            "runs --limit 0",
            "lineage dataset/blend",
            "lineage tokenizer/bytes",
            "diff tokenizer/web tokenizer/web-greek",
            "diff tokenizer/bytes tokenizer/web",
            "diff dataset/web dataset/bytes",
            "diff dataset/nightly@1 dataset/nightly@2",
            "diff dataset/given dataset/taught",
            "find teacher/spm.model",
            "find corpus/web/a.jsonl",
            "find --source greek/greek.jsonl --out out/hashes.txt",
            "find --hashes exclude.txt",
            "query 'SELECT * FROM versions'",
            "peek web",
            "peek chat -n 1",
            "peek fields",
            "peek arm",
            "dropped bytes",
            "dropped chat",
            "resize-embeddings teacher/model.safetensors --from web --to web-greek --out out/resized.safetensors",
            "resize-embeddings teacher --from web --to web-greek --out out/resized",
            "audit",
            "alias tokenizer/web staging --why tried",
            "alias tokenizer/gated@1 prod",
            "alias",
            "alias tokenizer/gated",
            "alias tokenizer/web staging --delete",
            "push dataset/blend --to out/blend.tar",
            "push dataset/chat --to out/home",
            "pull out/blend.tar",
            "pull --all --from out/home",
            "rm dataset/lossy",
            "rm dataset/lossy --yes --why unused",
            "show dataset/lossy@1",
            "gc",
            "gc --yes",
        )
    },
    "encode": Command("encode web --bos", stdin="kato mi"),
    "decode": Command("decode web", stdin="[300, 301]"),
    "find a text": Command("find --text -", stdin=_DOCUMENT),
    "purge on trial": Command("purge --text -", stdin=_DOCUMENT),
    "purge": Command("purge --text - --yes --why asked", stdin=_DOCUMENT),
    "lineage of a purged dataset": Command("lineage dataset/blend@1"),
    "fail an audit": Command("audit", status=1, before=lose_a_file),
    "refuse a reference": Command("show absent", status=2),
    "refuse a flag": Command("ls --absent", status=2),
}
