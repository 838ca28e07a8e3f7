"""Corrections to the readers, each of which gives other documents for some files or settings.

Raising the version of every step that reads would encode all corpora again. A correction here enters the keys of only
the steps that it touches, and `reproduce` quotes it for an earlier run.
"""

from collections.abc import Callable
from typing import NamedTuple

from tokenmill.corpus.inputs import Unit
from tokenmill.corpus.options import ReadOptions


class Correction(NamedTuple):
    name: str  # letters, digits and "-"; it stands in keys, so it never changes
    text: str  # a sentence that says what was wrong
    touches: Callable[[Unit, ReadOptions], bool]


CORRECTIONS: list[Correction] = [
    Correction(
        "where",
        "--where compared dates as text, dropped values that are no numbers unremarked, and did not look into lists.",
        lambda _, options: bool(options.where),  # any field may be a list or absent, which only reading it shows
    ),
]


def corrections_for(unit: Unit, options: ReadOptions) -> dict[str, str]:
    return {each.name: each.text for each in CORRECTIONS if each.touches(unit, options)}
