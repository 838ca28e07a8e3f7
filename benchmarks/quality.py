"""Compare the web presets with datatrove's filters: verdicts, speed on one core, and what other languages keep."""

import argparse
import json
import time
from pathlib import Path

from datatrove.data import Document
from datatrove.pipeline.filters import FineWebQualityFilter, GopherQualityFilter, GopherRepetitionFilter

from benchmarks.handbook import ENGLISH, is_translated, read_pages, words_of
from benchmarks.harness import corpus_texts, factor, print_table
from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Ragged
from tokenmill.cleaning.quality.counts import count_texts
from tokenmill.cleaning.quality.options import QualityOptions
from tokenmill.cleaning.quality.verdicts import is_other_language, judge_texts

PEERS = {
    "gopher-repetition": GopherRepetitionFilter(),
    "gopher-quality": GopherQualityFilter(),
    "fineweb": FineWebQualityFilter(),
}
PARAGRAPHS, PARAGRAPH_CHARS, MIN_PASSAGES = 4, 150, 50


def kept(texts: list[str], preset: str, *, assume_english: bool = False) -> list[bool]:
    column = Ragged.of_strings(texts)
    columns = {"content_hash": column.sha256(), "text": column, "domain": Ragged.of_strings(["web"] * len(texts))}
    verdicts = judge_texts(Documents(columns), QualityOptions(filter=[preset], assume_english=assume_english))
    return [row not in verdicts for row in range(len(texts))]


def peer_verdicts(texts: list[str]) -> tuple[dict[str, list[bool]], float]:
    """The seconds are those of a pipeline, in which a dropped document meets no further filter."""
    verdicts: dict[str, list[bool]] = {name: [] for name in (*PEERS, "web")}
    seconds = 0.0
    for text in texts:
        stays = True
        for name, peer in PEERS.items():
            start = time.process_time()
            verdicts[name].append(peer.filter(Document(text, "")) is True)
            seconds += (time.process_time() - start) * stays
            stays &= verdicts[name][-1]
        verdicts["web"].append(stays)
    return verdicts, seconds


def share(flags: list[bool]) -> str:
    return f"{sum(flags) / len(flags):.1%}"


def compare(name: str, texts: list[str]) -> None:
    theirs, peer_seconds = peer_verdicts(texts)
    other = is_other_language(count_texts(Ragged.of_strings(texts)))
    rows = []
    for preset, verdicts in theirs.items():
        strict, fair = (
            [ours == peers for ours, peers in zip(kept(texts, preset, assume_english=flag), verdicts, strict=True)]
            for flag in (True, False)
        )
        english = [same for same, is_other in zip(fair, other, strict=True) if not is_other]
        rows.append([preset, share(verdicts), share(strict), share(english), share(fair)])
    start = time.process_time()
    kept(texts, "web")
    seconds, megabytes = time.process_time() - start, sum(len(text.encode()) for text in texts) / 1e6
    print(f"{name}: {len(texts):,} documents, {other.sum():,} not in English, {megabytes:.1f} MB\n")
    print_table(["Preset", "datatrove keeps", "agrees, --assume-english", "agrees, on English", "agrees, on all"], rows)
    speeds = [megabytes / seconds, megabytes / peer_seconds, factor(peer_seconds / seconds)]
    print_table(["web preset, MB/s", "datatrove, MB/s", "ratio"], [speeds])


def compare_translations(corpus: Path) -> None:
    """Judge passages of a few translated paragraphs, and the English that they were translated from."""
    locales, rows = read_pages(corpus), []
    for locale, pages in locales.items():
        passages = []
        for name, text in pages.items():
            own, english = text.split("\n\n"), locales[ENGLISH][name].split("\n\n")
            pairs = [
                (translation, source)
                for translation, source in (zip(own, english, strict=True) if len(own) == len(english) else ())
                if len(source) > PARAGRAPH_CHARS and is_translated(translation, set(words_of(source)))
            ]
            for start in range(0, len(pairs) - PARAGRAPHS + 1, PARAGRAPHS):
                passages.append(["\n\n".join(side) for side in zip(*pairs[start : start + PARAGRAPHS], strict=True)])
        if len(passages) >= MIN_PASSAGES:
            translations, sources = map(list, zip(*passages, strict=True))
            verdicts = kept(sources, "web"), kept(translations, "web"), kept(translations, "web", assume_english=True)
            rows.append([locale, len(passages), *map(share, verdicts)])
    print_table(["Locale", "passages", "kept in English", "kept in translation", "with --assume-english"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the real corpus")
    parser.add_argument("pages", type=Path, help="web pages as JSON Lines, such as some of C4")
    parser.add_argument("--every", type=int, default=16, help="take every n-th document of the web domain")
    options = parser.parse_args()
    warm = ["These words load the kernels and the tokenizer of spaCy."]
    kept(warm, "web"), peer_verdicts(warm)
    compare(options.pages.name, [json.loads(line)["text"] for line in options.pages.read_bytes().splitlines()])
    compare("web", list(corpus_texts(options.corpus / "web", options.every)))
    compare_translations(options.corpus)


if __name__ == "__main__":
    main()
