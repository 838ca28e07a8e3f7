"""A sample's folder. Nothing in it tells how the documents were spread over files.

sample.json                  the sampling keys of a tokenizer's training manifest
passages-N.safetensors       the passages in the order of their keys, so shuffled, with the domains mixed
held_out.safetensors         passages of the held-out splits, with their domains
documents.safetensors        the sorted hashes of the documents that have a passage in either
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.arrays.documents import Documents, as_keys
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.arrays.tensors import map_tensors
from tokenmill.io.files import read_json

SCHEMA = "tokenmill.sample.v1"
MANIFEST_FILE = "sample.json"
HELD_OUT_FILE = "held_out.safetensors"
DOCUMENTS_FILE = "documents.safetensors"
PASSAGES_PREFIX = "passages"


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
        tensors = {name: np.array(a) for name, a in map_tensors(self.folder / HELD_OUT_FILE, schema=SCHEMA).items()}
        text = Ragged(tensors["text"], tensors["offsets"])
        domain = Ragged(tensors["domain"], tensors["domain_offsets"])
        return Documents({"content_hash": text.sha256(), "text": text, "domain": domain})

    def trains_on(self, content_hashes: Array) -> Array:
        """Tell for each row of uint8 [n, 32] whether a passage of that document is trained on."""
        trained = as_keys(map_tensors(self.folder / DOCUMENTS_FILE, schema=SCHEMA)["trained"])
        wanted = as_keys(content_hashes)
        return np.asarray(trained.searchsorted(wanted, "right") > trained.searchsorted(wanted))


def read_passages(path: Path) -> Ragged:
    """Return one part's passages, as writable arrays like every other text, so that kernels are compiled once."""
    tensors = map_tensors(path, schema=SCHEMA)
    return Ragged(np.array(tensors["text"]), np.array(tensors["offsets"]))
