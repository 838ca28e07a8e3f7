"""Telling data from the files that only accompany it: cards, licences, checksums and a library's bookkeeping."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from tokenmill.corpus.found import Found
from tokenmill.corpus.passed_over import ARCHIVE, UNKNOWN_TYPE
from tokenmill.corpus.saved_datasets import CACHED
from tokenmill.corpus.text_forms import is_plain_text

_CARD = (
    r"((licen[cs]es?|copying)([-_.](mit|apache|bsd|gpl|cc|data|odc)([\w-]|\.\d)*)?|readme|notice|citation|changelog"
    r"|authors|contributing|code_of_conduct|terms_of_use|datasheet|data(set)?[-_]?card)([-_.][a-z]{2}(?=\.md))?"
    r"(\.(md|markdown|rst|txt|html|cff|bib))?"
)
_CHECKSUMS = r"(check|md5|sha\d*)sums?(\.txt)?|_success|_(common_)?metadata"
_MARKS = (".md5", ".sha1", ".sha256", ".sha512", ".crc", ".lock")

# These would be read as records, which they never are. So is state.json, but only beside the first.
_DATASET_INFO, _STATE = "dataset_info.json", "state.json"
_BOOKKEEPING = {_DATASET_INFO, "dataset_infos.json", "dataset_dict.json", "croissant.json", "tokenmill-export.json"}

_SUSPECT = re.compile("|".join([f"(?i:{_CARD}|{_CHECKSUMS})", *map(re.escape, {*_BOOKKEEPING, _STATE})]))


def find_companions(listed: Iterable[Found]) -> set[str]:
    """Return the addresses of the companions among the files below one corpus argument."""
    suspects, others = list[Found](), defaultdict[str, list[Found]](list)
    for found in listed:
        if found.below and found.reason in (None, UNKNOWN_TYPE, ARCHIVE):
            folder, _, name = found.below.rpartition("/")
            named = _SUSPECT.fullmatch(name) or name.endswith(_MARKS)
            (suspects if named or (found.format == "arrow" and CACHED.fullmatch(name)) else others[folder]).append(
                found
            )
    saved = {_folder(found.below) for found in suspects if found.below.endswith(_DATASET_INFO)}
    companions, cards = set(), []
    for found in suspects:
        folder, _, name = found.below.rpartition("/")
        if name in _BOOKKEEPING or (folder in saved and name == _STATE) or CACHED.fullmatch(name):
            companions.add(found.address)
        elif name == _STATE:
            others[folder].append(found)
        else:
            cards.append(found)
    # Where no other file can be read, a card alone would pass for the corpus.
    alone = others and not any(found.format for files in others.values() for found in files)
    folders = _data_folders(others) if cards else set()
    return companions | {card.address for card in cards if alone or _folder(card.below) in folders}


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
