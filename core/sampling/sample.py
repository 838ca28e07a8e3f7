"""A sample's folder. Nothing in it tells how the documents were spread over files.

sample.json                  the sampling keys of a tokenizer's training manifest
passages-N.safetensors       the passages in the order of their keys, so shuffled, with the domains mixed; if any
                             counts more than once, each one's `repeats`
held_out.safetensors         passages of the held-out splits, with their domains
documents.safetensors        the sorted hashes of the documents that have a passage in either, and both hashes of those
                             among them that were edited
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.arrays.documents import ORIGINAL_HASH, Documents, as_keys
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.arrays.tables import map_table, write_table
from tokenmill.io.files import read_json

SCHEMA = "tokenmill.sample.v1"
REPEATED_COUNTS = "repeated_domain_counts"  # a key of the manifest, if any passage counts more than once
MANIFEST_FILE = "sample.json"
HELD_OUT_FILE = "held_out.safetensors"
HELD_OUT_BYTES = 1 << 20  # for each domain
DOCUMENTS_FILE = "documents.safetensors"
PASSAGES_PREFIX = "passages"
COUNTS_FILE = f"{PASSAGES_PREFIX}_counted.safetensors"  # in their place, in the sample of a grown tokenizer


@dataclass(frozen=True)
class Sample:
    folder: Path

    @property
    def parts(self) -> list[Path]:
        return sorted(self.folder.glob(f"{PASSAGES_PREFIX}-*.safetensors"))

    @property
    def manifest(self) -> dict[str, Any]:
        return dict(read_json(self.folder / MANIFEST_FILE)["sampling"])

    def held_out(self) -> Documents:
        """Return passages that were not trained on, about 1 MB at most for each domain: `text` and `domain`."""
        table = map_table(self.folder / HELD_OUT_FILE, schema=SCHEMA)
        text, domain = table.ragged("text").copy(), table.ragged("domain").copy()
        return Documents({"content_hash": text.sha256(), "text": text, "domain": domain})

    def trains_on(self, content_hashes: Array) -> Array:
        """Tell for each row of uint8 [n, 32] whether a passage of that document is trained on."""
        trained = as_keys(map_table(self.folder / DOCUMENTS_FILE, schema=SCHEMA).tensor("trained"))
        wanted = as_keys(content_hashes)
        return np.asarray(trained.searchsorted(wanted, "right") > trained.searchsorted(wanted))


def read_passages(path: Path) -> Ragged:
    return map_table(path, schema=SCHEMA).ragged("text").copy()


def read_repeats(path: Path) -> Array | None:
    """Return how many times each passage of a part counts, or None if all of the sample counts once."""
    table = map_table(path, schema=SCHEMA)
    return np.array(table.tensor("repeats")) if "repeats" in table.names else None


def write_held_out(folder: Path, text: Ragged, domain: Ragged) -> None:
    write_table(folder / HELD_OUT_FILE, {"text": text, "domain": domain}, schema=SCHEMA, main="text")


def edited_among(documents: Documents, rows: Array | slice = slice(None)) -> Array:
    """Return uint8 [n, 64]: the hash of each of these documents that was edited, and then that of its original."""
    pairs = np.column_stack([documents.array("content_hash")[rows], documents.original_hashes[rows]])
    return np.asarray(pairs[(pairs[:, :32] != pairs[:, 32:]).any(axis=1)])


def write_documents(folder: Path, *, trained: Array, held_out: Array, edited: Array) -> None:
    """The first two are keys. All may be in any order and have repeats. `edited` lets a takedown name an original."""
    keys = {"trained": trained, "held_out": held_out}
    hashes = {name: np.unique(each).view(np.uint8).reshape(-1, 32) for name, each in keys.items()}
    if len(edited):
        pairs = np.unique(edited.view("S64")).view(np.uint8).reshape(-1, 64)
        hashes |= {"content_hash": pairs[:, :32], ORIGINAL_HASH: pairs[:, 32:]}
    write_table(folder / DOCUMENTS_FILE, hashes, schema=SCHEMA)
