"""The steps that write a dataset or a tokenizer for another tool, and read it back."""

from collections.abc import Sequence
from pathlib import Path

from tokenmill.exports.export import DatasetExport, export_dataset
from tokenmill.exports.options import ExportOptions
from tokenmill.exports.texts import export_text
from tokenmill.sampling.sample import read_passages
from tokenmill.storage.records import Artifact, StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.steps import Declaration, Library, Output, Step, Unkeyed
from tokenmill.tokenizer.engine import open_engine
from tokenmill.tokenizer.formats.export import TokenizerExport, export_tokenizer
from tokenmill.tokenizer.formats.llama_cpp import GgufExport, export_gguf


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
    name_inputs: bool = False

    def run(self, store: Store, folder: Path) -> TokenizerExport:
        return export_tokenizer(store.folder(self.source), self.options.format, folder, name_inputs=self.name_inputs)


class ExportGguf(_Export[GgufExport]):
    """`held_out` are files of the tokenizer's samples. They shape no byte, only the measured share that is reported."""

    declaration = Declaration(
        "export-gguf", 1, "export {ref}", "Exporting", ("gguf", "sentencepiece", "tokenizers"), "export"
    )
    held_out: tuple[StoredFile, ...]

    def run(self, store: Store, folder: Path) -> GgufExport:
        passages = [text for file in self.held_out for text in read_passages(store.file(file)).strings()]
        return export_gguf(open_engine(store.folder(self.source)), folder, passages)
