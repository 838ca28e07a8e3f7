"""Telling data from the files that only accompany it: cards, licences, checksums and a library's bookkeeping."""

import re
from collections import Counter
from collections.abc import Iterable

from tokenmill.corpus.found import Found
from tokenmill.corpus.passed_over import ARCHIVE, UNKNOWN_TYPE
from tokenmill.corpus.saved_datasets import CACHED
from tokenmill.corpus.text_forms import is_plain_text

_CARD = (
    r"(readme|licen[cs]es?|copying|notice|citation|changelog|authors|contributing|code_of_conduct|terms_of_use"
    r"|datasheet|data(set)?[-_]?card)([-_.](mit|apache|bsd|gpl|cc|data|odc)[\w.-]*?|[-_.][a-z]{2}(?=\.md))?"
    r"(\.(md|markdown|rst|txt|html|cff|bib))?"
)
_CHECKSUMS = r"(check|md5|sha\d*)sums?(\.txt)?|.+\.(md5|sha\d+|crc|lock)|_success|_(common_)?metadata"
_DESCRIBES = re.compile(f"{_CARD}|{_CHECKSUMS}", re.IGNORECASE)

# These would be read as records, which they never are. So is state.json, but only beside the first.
_DATASET_INFO = "dataset_info.json"
_BOOKKEEPING = {_DATASET_INFO, "dataset_infos.json", "dataset_dict.json", "croissant.json"}


def find_companions(listed: Iterable[Found]) -> set[str]:
    """Return the addresses of the companions among the files below one corpus argument."""
    companions, cards, others = set[str](), list[Found](), list[Found]()
    files = [found for found in listed if found.below and found.reason in (None, UNKNOWN_TYPE, ARCHIVE)]
    saved = {_folder(found.below) for found in files if found.below.endswith(_DATASET_INFO)}
    for found in files:
        folder, _, name = found.below.rpartition("/")
        if name in _BOOKKEEPING or (folder in saved and name == "state.json") or CACHED.fullmatch(name):
            companions.add(found.address)
        else:
            (cards if _DESCRIBES.fullmatch(name) else others).append(found)
    if not cards:
        return companions
    if others and not any(found.format for found in others):  # or a card alone would pass for data that is not read
        return companions | {card.address for card in cards}
    folders = _data_folders(others)
    return companions | {card.address for card in cards if _folder(card.below) in folders}


def _data_folders(files: Iterable[Found]) -> set[str]:
    """Return the folders in which a card is no document, since they are not folders of source or Markdown.

    Such a folder has record files or folders of them, no fewer than it has text files; or only .txt files, as books.
    """
    records, texts = Counter[str](), Counter[str]()
    plain, source = set[str](), set[str]()
    for found in files:
        folder = _folder(found.below)
        if found.format == "text":
            texts[folder] += 1
            (plain if is_plain_text(found) else source).add(folder)
        elif found.format or found.reason == ARCHIVE:
            records[folder] += 1
    data = _with_parents(plain) - _with_parents(source)
    for folder in sorted(_with_parents(records), reverse=True):  # each comes before its parent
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
