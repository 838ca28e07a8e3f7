"""The table of export formats, and an export's settings. A new format is a subclass of `Target` and one entry."""

from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from tokenmill.options import Options

DATASET_FORMATS = {
    "megatron": "tokenmill.exports.megatron:Megatron",
    "llmc": "tokenmill.exports.llmc:LlmC",
    "nanogpt": "tokenmill.exports.nanogpt:NanoGpt",
    "datatrove": "tokenmill.exports.datatrove:Datatrove",
    "olmo": "tokenmill.exports.olmo:Olmo",
    "npy": "tokenmill.exports.npy:Npy",
}
TEXT_FORMATS = ("jsonl", "parquet")  # for datasets too
TOKENIZER_FORMATS = ("hf", "sentencepiece", "tiktoken", "neuro", "gguf")

RECORD_FILE = "tokenmill-export.json"  # in a dataset's export: its counts, and every other file's hash

if TYPE_CHECKING:
    FormatName = str
else:
    FormatName = Literal[(*DATASET_FORMATS, *TEXT_FORMATS, *TOKENIZER_FORMATS)]


class ExportOptions(Options):
    format: FormatName
    """What to write. megatron to npy hold a dataset's ids, jsonl and parquet its text, and the rest a tokenizer."""

    shuffle: bool = False
    """Shuffle each split's documents, for trainers that read in order."""

    seed: int = Field(default=0, ge=0)
    """The seed of that shuffle."""

    tokenizer_name: str | None = Field(default=None, pattern=r"^[^|\r\n]+$")
    """For datatrove: the tokenizer's name or path as nanotron's configuration has it."""

    @model_validator(mode="after")
    def _refuse_idle_settings(self) -> Self:
        if self.shuffle and self.format in TOKENIZER_FORMATS:
            raise ValueError("--shuffle applies only to datasets")
        if self.shuffle and self.format in TEXT_FORMATS:
            raise ValueError("--shuffle applies only to ids. Text is written in the dataset's order")
        if self.seed and not self.shuffle:
            raise ValueError("--seed has no effect without --shuffle")
        if self.tokenizer_name and self.format != "datatrove":
            raise ValueError("--tokenizer-name applies only to --format datatrove")
        return self
