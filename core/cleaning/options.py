"""The settings that leave documents out."""

from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from tokenmill.cleaning.quality.options import QualityOptions
from tokenmill.errors import suggest
from tokenmill.io.files import SizeLimit
from tokenmill.options import CommaList, Flag, Strings

MASKS = ("email", "ip", "secret")
NEAR_THRESHOLD = 0.8
HASH_LIST_LIMIT = SizeLimit("list of hashes", 1 << 30)


class FilterOptions(QualityOptions):
    """The cleaning that growth shares with the other flows."""

    mask: CommaList = Field(default=[])
    """Replace these in the text by fixed placeholders: email, ip, secret."""

    python_filter: Annotated[str | None, Flag(path=True)] = None
    """FILE.py:NAME, where NAME(text, fields) returns the text to keep, or None to drop the document."""

    near_dedup: bool = False
    """Keep one of each set of documents that are the same or nearly the same."""

    near_threshold: float = Field(default=NEAR_THRESHOLD, ge=0.5, le=1)
    """The similarity from which two documents are near-duplicates: the Jaccard index of their word 5-grams."""

    @model_validator(mode="after")
    def _check_near_threshold(self) -> Self:
        if self.near_threshold != NEAR_THRESHOLD and not self.near_dedup:
            raise ValueError("--near-threshold applies to near-duplicates; add --near-dedup")
        return self

    @field_validator("mask")
    @classmethod
    def _check_masks(cls, masks: list[str]) -> list[str]:
        for mask in masks:
            if mask not in MASKS:
                raise ValueError(f'there is no mask "{mask}".{suggest(mask, MASKS)} Choose from {", ".join(MASKS)}')
        return sorted(set(masks))

    @field_validator("python_filter")
    @classmethod
    def _check_python_filter(cls, setting: str | None) -> str | None:
        path, _, name = (setting or "").rpartition(":")
        if setting and not (path and name.isidentifier() and "://" not in path and setting.isprintable()):
            raise ValueError("name a local file and a function in it, as in filters.py:keep")
        return setting or None


class CleanOptions(FilterOptions):
    dedup: bool = False
    """Keep one copy of each exact duplicate."""

    exclude: Annotated[str | None, Flag(path=True, limit=HASH_LIST_LIMIT)] = None
    """A file with the SHA-256 of one document's text on each line. Those documents are dropped."""

    decontaminate: Annotated[Strings, Flag(path=True, many=True)] = Field(default=[])
    """Benchmark files. A document that shares a sequence of words with a text in them is dropped."""

    decontaminate_words: int = Field(default=13, ge=1, le=100)
    """How many words in a row make a match with a benchmark."""

    decontaminate_min_words: int = Field(default=5, ge=1, le=100)
    """A benchmark text with fewer words than that is matched whole, if it has at least this many."""

    decontaminate_fields: Strings = Field(default=[])
    """The benchmark's fields to match. By default every text in a record."""
