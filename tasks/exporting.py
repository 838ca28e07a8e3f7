"""The steps that write a dataset or a tokenizer for another tool, and read it back."""

from collections.abc import Sequence
from pathlib import Path

from tokenmill.exports.export import DatasetExport, export_dataset
from tokenmill.exports.options import ExportOptions
from tokenmill.exports.texts import export_text
from tokenmill.storage.records import Artifact
from tokenmill.storage.store.base import Store
from tokenmill.tasks.steps import Declaration, Library, Output, Step, Unkeyed
from tokenmill.tokenizer.formats.export import TokenizerExport, export_tokenizer


class _Export(Step[Output]):
    ref: Unkeyed[str]
    source: Artifact
    options: ExportOptions

    def parents(self) -> list[str]:
        return [self.source.digest]


class ExportDataset(_Export[DatasetExport]):
    declaration = Declaration("export-dataset", 1, "export {ref}", "Exporting", ("humanize",), "export")

    def run(self, store: Store, folder: Path) -> DatasetExport:
        return export_dataset(store.folder(self.source), folder, self.options)

    def libraries(self) -> Sequence[Library]:
        return self.declaration.libraries if self.options.format == "datatrove" else ()


class ExportText(_Export[DatasetExport]):
    declaration = Declaration("export-text", 1, "export {ref}", "Exporting", ("pyarrow",), "export")

    def run(self, store: Store, folder: Path) -> DatasetExport:
        return export_text(store.folder(self.source), folder, self.options)

    def libraries(self) -> Sequence[Library]:
        return self.declaration.libraries if self.options.format == "parquet" else ()


class ExportTokenizer(_Export[TokenizerExport]):
    declaration = Declaration(
        "export-tokenizer", 1, "export {ref}", "Exporting", ("sentencepiece", "tokenizers"), "export"
    )

    def run(self, store: Store, folder: Path) -> TokenizerExport:
        return export_tokenizer(store.folder(self.source), self.options.format, folder)
