"""The Debian Handbook in the real corpus: the same pages in 26 languages, many of them only partly translated."""

import json
import re
from collections import defaultdict
from pathlib import Path

ENGLISH = "en-US"


def read_pages(corpus: Path) -> dict[str, dict[str, str]]:
    """Return each locale's pages by name."""
    pages: dict[str, dict[str, str]] = defaultdict(dict)
    for path in sorted(corpus.rglob("debian-handbook-*.jsonl")):
        for record in map(json.loads, path.read_bytes().splitlines()):
            *_, locale, name = record["id"].split("/")
            pages[locale][name] = record["text"]
    if ENGLISH not in pages:
        raise SystemExit(f"{corpus} has no debian-handbook-*.jsonl with the English pages.")
    return pages


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+", text)


def is_translated(text: str, english_words: set[str]) -> bool:
    """Tell whether most of its letters are in words that the English lacks. No model takes part."""
    words = words_of(text)
    return 2 * sum(len(word) for word in words if word not in english_words) > sum(map(len, words))
