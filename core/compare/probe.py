"""The text of a comparison, cut once into the groups that every tokenizer is measured on."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.compare.bigram import deal_folds
from tokenmill.compare.scripts import split_by_script
from tokenmill.tokenizer.engine import Engine


@dataclass(frozen=True)
class Grouped:
    """Texts, each with its group and the row of the document that it is from. A document's texts are adjacent."""

    texts: Ragged
    names: list[str]
    codes: Array
    documents: Array
    folds: Array  # those of their documents, for bits per byte

    def rows(self) -> dict[str, Array]:
        """Return each group's rows."""
        order = np.argsort(self.codes, kind="stable")
        return dict(zip(self.names, np.split(order, np.cumsum(np.bincount(self.codes))[:-1]), strict=True))


def by_domain(documents: Documents) -> Grouped:
    texts = documents.ragged("text")
    return Grouped(texts, *documents.ragged("domain").categories(), np.arange(len(documents)), deal_folds(texts))


def _by_script(documents: Grouped) -> Grouped:
    texts = documents.texts.strings()
    rows, scripts, lines = zip(
        *((row, *part) for row, text in enumerate(texts) for part in split_by_script(text)), strict=True
    )
    folds = documents.folds[list(rows)]
    return Grouped(Ragged.of_strings(lines), *Ragged.of_strings(scripts).categories(), np.array(rows), folds)


class Costs(NamedTuple):
    """What each document costs with one tokenizer."""

    tokens: Array
    bits: Array | None


@dataclass(frozen=True)
class Probe:
    """`measure` leaves each tokenizer's `costs` here for `rank`, since a step's output holds nothing per document."""

    documents: Documents
    domains: Grouped
    scripts: Grouped
    costs: dict[Engine, Costs] = field(default_factory=dict)

    @classmethod
    def of(cls, documents: Documents) -> Self:
        domains = by_domain(documents)
        return cls(documents, domains, _by_script(domains))
