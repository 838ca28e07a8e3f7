"""Corrections to the readers, each of which gives other documents for some files or settings.

Raising the version of every step that reads would encode all corpora again. A correction here enters the keys of only
the steps that it touches, and `reproduce` quotes it for an earlier run.
"""

from collections.abc import Callable
from typing import NamedTuple

from tokenmill.corpus.inputs import Unit
from tokenmill.corpus.options import ReadOptions
from tokenmill.corpus.readers.parquet import has_times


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
    Correction(
        "times",
        "Parquet rows with a date or time that Python cannot hold were skipped as bad records.",
        lambda unit, options: (
            options.on_bad_record == "skip" and any(file.format == "parquet" and has_times(file) for file in unit.files)
        ),
    ),
]


def corrections_for(unit: Unit, options: ReadOptions) -> dict[str, str]:
    return {each.name: each.text for each in CORRECTIONS if each.touches(unit, options)}
