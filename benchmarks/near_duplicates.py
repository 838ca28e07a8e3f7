"""--near-dedup: the planted copies that it finds, its speed beside datatrove and rensa, and its memory."""

import argparse
import json
import random
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from benchmarks.harness import Measured, corpus_texts, factor, measure, print_table, sharded, timed, tokenmill
from tests.cleaning.similarity import similarity, words_of
from tests.fixtures.reading import inline_run
from tokenmill.arrays.ragged import Ragged
from tokenmill.cleaning.near.shingles import shingles
from tokenmill.cleaning.near.signatures import sign
from tokenmill.dataset.losses import read_dropped
from tokenmill.flows.server.connection import prefect_server
from tokenmill.flows.settings.corpus import CorpusSettings, cut_corpus
from tokenmill.flows.stages.cleaning import screen_corpus
from tokenmill.flows.stages.reading import scan_corpus
from tokenmill.splits import SplitOptions

PARTS = ("quality", "peers", "memory", "corpus", "floods")
EDGES = (0, 0.7, 0.8, 0.85, 0.9, 1.01)
SHORT_WORDS = 50


def write(folder: Path, texts: Iterable[str]) -> Path:
    """Write a corpus in which each text's id is its number."""
    folder.mkdir()
    with (folder / "texts.jsonl").open("w") as file:
        file.writelines(json.dumps({"id": str(number), "text": text}) + "\n" for number, text in enumerate(texts))
    return folder


def shard(corpus: Path, work: Path, *flags: object) -> tuple[Measured, list[tuple[str, str]]]:
    """Shard with nothing to reuse. Also return the id and the match of the first dropped documents."""
    with sharded(corpus, work / "trained", *flags) as measured:
        tables = map(read_dropped, Path(measured.json()["dataset"]["path"]).glob("dropped.d/*"))
        columns = ((each.ragged("id").strings(), each.ragged("match").strings()) for each in tables)
        return measured, list(islice((row for pair in columns for row in zip(*pair, strict=True)), 100_000))


def edited(text: str, rng: random.Random) -> str:
    """Change a few words or cut off the end, and then the case or the punctuation."""
    pieces, share = re.split(r"(?<=[\s，。、])(?=\S)", text), rng.uniform(0, 0.3)
    if rng.random() < 0.5:
        del pieces[max(1, round(len(pieces) * (1 - share))) :]
    else:
        for at in rng.sample(range(len(pieces)), round(len(pieces) * share / 8)):
            pieces[at] = f"w{rng.randrange(10**6)} "
    return rng.choice([str.upper, str.lower, lambda copy: copy.replace(" ", ", ")])("".join(pieces))


def quality(corpus: Path, work: Path) -> None:
    """Similarities are measured in plain Python. A pair is found if at most one of the two is left."""
    rng = random.Random(0)
    texts = [text[:4000] for text in corpus_texts(corpus, every=24)]
    texts += [text[len(text) // 2 :][: rng.randrange(30, 400)] for text in corpus_texts(corpus, every=24, start=12)]
    count = len(texts)
    texts += [edited(text, rng) for text in texts]
    _, listed = shard(write(work / "planted", texts), work, "--near-dedup")
    keepers = {int(name): int(match.split()[3]) for name, match in listed}
    alike = np.array([similarity(texts[number], texts[count + number]) for number in range(count)])
    found = np.array([number in keepers or count + number in keepers for number in range(count)])
    is_short = np.array([len(words_of(text)) < SHORT_WORDS for text in texts[:count]])

    def cell(among: np.ndarray) -> str:
        return f"{found[among].sum():,} of {among.sum():,} ({found[among].mean():.1%})"

    spans = {f"from {low}": (low <= alike) & (alike < high) for low, high in pairwise(EDGES)}
    print_table(
        ["Planted similarity", "one of the pair dropped", f"of those under {SHORT_WORDS} words"],
        [[label, cell(among), cell(among & is_short)] for label, among in spans.items()],
    )
    below = sum(texts[a] != texts[b] and similarity(texts[a], texts[b]) < 0.8 for a, b in keepers.items())
    chained = sum(keeper in keepers for keeper in keepers.values())
    print_table(["Dropped", "below 0.8 to their keeper", "for a keeper that is gone"], [[len(keepers), below, chained]])


def peers(corpus: Path, work: Path, python: str, every: int) -> None:
    """One core each, from the file to the list of what goes, and without start-up."""
    texts = [text for text in corpus_texts(corpus, every) if len(text) < 500_000]  # spaCy refuses huge ones
    sample, ragged = write(work / "sample", texts), Ragged.of_strings(texts)
    theirs = measure([python, "-m", "benchmarks.near_peers", sample, work / "peers"], {"RAYON_NUM_THREADS": "1"}).json()

    def screen(home: Path) -> float:
        settings = CorpusSettings(corpus=[str(sample)], name="sample", near_dedup=True)
        pieces = *cut_corpus(settings), SplitOptions()
        with inline_run(home) as run:
            return timed(lambda: screen_corpus(run, scan_corpus(run, settings.corpus), *pieces))[0]

    whole = min(screen(work / f"screened-{attempt}") for attempt in range(3))
    signing = min(timed(lambda: sign(shingles(ragged)))[0] for _ in range(3))
    megabytes = len(ragged.data) / 1e6
    rows = [
        ("All steps", whole, "datatrove's four stages", theirs["datatrove"]),
        ("Text to signatures", signing, "rensa, with 5-grams made in Python", theirs["rensa"] + theirs["shingling"]),
        ("Text to signatures", signing, "rensa, given the 5-grams", theirs["rensa"]),
    ]
    print_table(
        [f"On {megabytes:.1f} MB", "MB/s", "peer", "its MB/s", "our speed"],
        [[job, megabytes / ours, peer, megabytes / other, factor(other / ours)] for job, ours, peer, other in rows],
    )


def random_texts(count: int, words: int, seed: int = 0) -> Iterator[str]:
    rng = random.Random(seed)
    vocabulary = [f"{number:x}" for number in range(4096)]
    return (" ".join(rng.choices(vocabulary, k=words)) for _ in range(count))


def compare(work: Path, corpora: dict[str, Callable[[Path], Path]], *flags: list[str]) -> None:
    """Print a row for each corpus with each set of flags."""
    rows = []
    for label, make in corpora.items():
        corpus = make(work / "made")
        for each in flags:
            run, _ = shard(corpus, work, *each)
            rows.append([label, " ".join(["shard", *each]), run.seconds, run.peak_mb, run.json()["dropped"]])
        shutil.rmtree(work / "made", ignore_errors=True)
    print_table(["Corpus", "run", "seconds", "peak MB", "dropped"], rows)


def memory(work: Path, count: int) -> None:
    sizes = {f"{n:,} distinct": lambda out, n=n: write(out, random_texts(n, 80)) for n in (count // 10, count)}
    compare(work, sizes, ["--near-dedup"])


def floods(work: Path, count: int) -> None:
    """Any two pages of the template have a similarity of about 0.7, so all stay."""
    page = next(random_texts(1, 80, seed=1))
    kinds = {"copies of one page": 0, "near copies": 3, "pages of one template": 16}
    corpora = {
        f"{n:,} {kind}": lambda out, n=n, words=words: write(out, (f"{page} {own}" for own in random_texts(n, words)))
        for kind, words in kinds.items()
        for n in (count // 10, count)
    }
    compare(work, corpora, ["--near-dedup"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[:2])
    parser.add_argument("--peer-python", default=sys.executable, help="one with datatrove, spacy, xxhash<4 and rensa")
    parser.add_argument("--every", type=int, default=100, help="the peers get one in so many documents")
    parser.add_argument("--documents", type=int, default=1_000_000, help="the most for memory and floods")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, prefect_server(work := Path(name)):
        small = write(work / "small", list(islice(corpus_texts(options.corpus, every=100), 1000)) * 2)
        tokenmill("train", small, "--name", "web", "--vocab-size", 8000, "--near-dedup", home=work / "trained")
        parts = {
            "quality": lambda: quality(options.corpus, work),
            "peers": lambda: peers(options.corpus, work, options.peer_python, options.every),
            "memory": lambda: memory(work, options.documents),
            "corpus": lambda: compare(work, {"CORPUS": lambda _: options.corpus}, [], ["--near-dedup"]),
            "floods": lambda: floods(work, options.documents),
        }
        for part in options.parts:
            parts[part]()


if __name__ == "__main__":
    main()
