"""The text of a comparison, cut once into the groups that every tokenizer is measured on."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.compare.bigram import deal_folds
from tokenmill.compare.scripts import split_by_script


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


def by_script(documents: Documents) -> Grouped:
    texts = documents.ragged("text").strings()
    rows, scripts, lines = zip(
        *((row, *part) for row, text in enumerate(texts) for part in split_by_script(text)), strict=True
    )
    folds = deal_folds(documents.ragged("text"))[list(rows)]
    return Grouped(Ragged.of_strings(lines), *Ragged.of_strings(scripts).categories(), np.array(rows), folds)


@dataclass(frozen=True)
class Probe:
    documents: Documents
    domains: Grouped
    scripts: Grouped

    @classmethod
    def of(cls, documents: Documents) -> Self:
        return cls(documents, by_domain(documents), by_script(documents))
