"""The steps that bring in what was made elsewhere: a tokenizer, or a D2 dataset."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from tokenmill.corpus.blocks import ChangedError
from tokenmill.io.hashing import sha256_file
from tokenmill.json_records import JsonRecord
from tokenmill.storage.store.base import Store
from tokenmill.tasks.steps import Declaration, Step, Unkeyed
from tokenmill.tokenizer.details import TokenizerDetails
from tokenmill.tokenizer.formats.hf_folder import has_tool_template
from tokenmill.tokenizer.formats.importing import import_tokenizer
from tokenmill.tokenizer.options import ImportOptions


class ImportTokenizer(Step[TokenizerDetails]):
    """`hashes` has those of the files at `path`, by name, since in a folder a file's name says what it is for."""

    declaration = Declaration(
        "import", 1, "import the tokenizer", "Importing", ("sentencepiece", "tokenizers", "transformers"), "tokenizer"
    )
    path: Unkeyed[Path]
    hashes: Mapping[str, str]
    options: ImportOptions

    def run(self, store: Store, folder: Path) -> TokenizerDetails:
        return import_tokenizer(self.path, folder, self.options)

    def reader_corrections(self) -> Mapping[str, str]:
        return {"tool-use": "A chat template named tool_use was left behind."} if has_tool_template(self.path) else {}


class CopyD2(Step[JsonRecord]):
    """Copies files byte for byte, so that the dataset's fingerprints stay. Both tables are by name in the copy."""

    declaration = Declaration("copy-d2", 1, "copy the D2 dataset", "Copying", kind="dataset")
    paths: Unkeyed[Mapping[str, Path]]
    hashes: Mapping[str, str]

    def run(self, store: Store, folder: Path) -> JsonRecord:
        for name, path in self.paths.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name)
            if path.suffix == ".json" and sha256_file(folder / name) != self.hashes[name]:  # they vouch for the shards
                raise ChangedError(str(path))
        return JsonRecord()
