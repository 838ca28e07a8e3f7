"""Corrections to the readers, each of which gives other documents for some files or settings.

Raising the version of every step that reads would encode all corpora again. A correction here enters the keys of only
the steps that it touches, and `reproduce` quotes it for an earlier run.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from tokenmill.corpus.inputs import Unit
from tokenmill.corpus.options import ReadOptions
from tokenmill.corpus.remote import name_in


class Correction(NamedTuple):
    name: str  # letters, digits and "-"; it stands in keys, so it never changes
    text: str  # a sentence that says what was wrong
    touches: Callable[[Unit, ReadOptions], bool]  # opens no file, since every run asks
    release: str = ""  # the first that has it
    only_chat: bool = False


CORRECTIONS: list[Correction] = [
    Correction(
        "where",
        "--where compared dates as text, dropped values that are no numbers unremarked, and did not look into lists.",
        lambda _, options: bool(options.where),  # any field may be a list or absent, which only reading it shows
        "0.2.0",
    ),
    Correction(
        "times",
        "Parquet rows with a date or time that Python cannot hold were skipped as bad records.",
        lambda unit, options: options.on_bad_record == "skip" and any(file.format == "parquet" for file in unit.files),
        "0.2.0",
    ),
    Correction(
        "xz",
        "Files compressed with xz or bzip2 were skipped as bad records, if they had another suffix.",
        lambda unit, options: (
            options.on_bad_record == "skip"
            and any(name_in(file.address).lower().endswith((".xz", ".bz2")) for file in unit.files)
        ),
        "0.2.0",
    ),
    Correction(
        "chat",
        "--chat trained turns and answers that were marked as not to be trained, ignored chosen answers and images, "
        "and kept the nulls with which Parquet pads tools and their arguments. With some templates it trained a "
        "call's arguments as a quoted string, lost a developer turn, or missed a part of an answer or its stop token.",
        lambda *_: True,
        "0.2.0",
        only_chat=True,
    ),
]


def corrections_for(unit: Unit, options: ReadOptions, *, chat: bool = False) -> dict[str, str]:
    found = (each for each in CORRECTIONS if (chat or not each.only_chat) and each.touches(unit, options))
    return {each.name: each.text for each in found}


def corrected_in(release: str) -> set[str]:
    """Name the corrections that a release has."""

    def numbers(version: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", version)]

    return {each.name for each in CORRECTIONS if each.release and numbers(each.release) <= numbers(release)}
