"""Telling data from the files that only accompany it: cards, licences, checksums and a library's bookkeeping."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

from tokenmill.corpus.found import Found
from tokenmill.corpus.passed_over import ARCHIVE, UNKNOWN_TYPE
from tokenmill.corpus.saved_datasets import CACHED
from tokenmill.corpus.text_forms import is_plain_text

_DESCRIPTION = (
    r"((licen[cs]es?|copying)([-_.](mit|apache|bsd|gpl|cc|data|odc)([\w-]|\.\d)*)?|readme|notice|citation|changelog"
    r"|authors|contributing|code_of_conduct|terms_of_use|datasheet|data(set)?[-_]?card)([-_.][a-z]{2}(?=\.md))?"
    r"(\.(md|markdown|rst|txt|html|cff|bib))?"
)
_CHECKSUMS = r"(check|md5|sha\d*)sums?(\.txt)?|_success|_(common_)?metadata"
_CARD = re.compile(f"{_DESCRIPTION}|{_CHECKSUMS}", re.IGNORECASE)
_CARD_SUFFIXES = (".md5", ".sha1", ".sha256", ".sha512", ".crc", ".lock")
_DATASET_INFO = "dataset_info.json"
_BOOKKEEPING = {_DATASET_INFO, "dataset_infos.json", "dataset_dict.json", "croissant.json", "tokenmill-export.json"}


def find_companions(listed: Iterable[Found]) -> set[str]:
    """Return the addresses of the companions among the files below one corpus argument.

    Bookkeeping is always a companion. A card, which here includes licences and checksums, is one only beside data.
    """
    files = [found for found in listed if found.below and found.reason in (None, UNKNOWN_TYPE, ARCHIVE)]
    paths = {found.below for found in files}
    bookkeeping, cards, others = list[Found](), list[Found](), defaultdict[str, list[Found]](list)
    for found in files:
        folder, _, name = found.below.rpartition("/")
        if _is_bookkeeping(name, found, paths):
            bookkeeping.append(found)
        elif _CARD.fullmatch(name) or name.endswith(_CARD_SUFFIXES):
            cards.append(found)
        else:
            others[folder].append(found)
    return {found.address for found in (*bookkeeping, *_beside_data(cards, others))}


def _is_bookkeeping(name: str, found: Found, paths: Container[str]) -> bool:
    """These would be read as records, which they never are."""
    if name == "state.json":
        return found.below.removesuffix(name) + _DATASET_INFO in paths
    return name in _BOOKKEEPING or (found.format == "arrow" and bool(CACHED.fullmatch(name)))


def _beside_data(cards: list[Found], others: Mapping[str, Sequence[Found]]) -> list[Found]:
    if not cards or (others and not any(found.format for files in others.values() for found in files)):
        return cards  # where no other file can be read, a card alone would pass for the corpus
    folders = _data_folders(others)
    return [card for card in cards if _folder(card.below) in folders]


def _data_folders(by_folder: Mapping[str, Sequence[Found]]) -> set[str]:
    """Return the folders in which a card is no document, since they are not folders of source or Markdown.

    Such a folder has record files or folders of them, no fewer than it has text files; or only .txt files, as books.
    """
    records, texts, source = Counter[str](), Counter[str](), set()
    for folder, files in by_folder.items():
        documents = [found for found in files if found.format == "text"]
        texts[folder] = len(documents)
        records[folder] = sum(1 for found in files if found.format or found.reason == ARCHIVE) - len(documents)
        if not all(map(is_plain_text, documents)):
            source.add(folder)
    data = _with_parents(+texts) - _with_parents(source)
    for folder in sorted(_with_parents(+records), reverse=True):  # each comes before its parent
        if records[folder] >= max(1, texts[folder]):
            data.add(folder)
            records[_folder(folder)] += 1
    return data


def _folder(below: str) -> str:
    return below.rpartition("/")[0]


def _with_parents(folders: Iterable[str]) -> set[str]:
    found = set()
    for folder in folders:
        while folder not in found:
            found.add(folder)
            folder = _folder(folder)
    return found
