"""Settings of `export`."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import field_validator, model_validator

from tokenmill.exports.options import ExportOptions
from tokenmill.flows.settings.base import FlowSettings
from tokenmill.io.locations import is_url
from tokenmill.options import Flag
from tokenmill.tokenizer.formats.model_inputs import lacks_model_inputs


class ExportSettings(FlowSettings, ExportOptions):
    ref: Annotated[str, Flag(positional=True)]
    """The dataset or tokenizer to export."""

    out: Annotated[str | None, Flag(path=True)] = None
    """The folder to copy the export to. Nothing in it is replaced. Without it, the export is only in the store."""

    as_stored: bool = False
    """For hf: leave `model_input_names` out of the configuration. Only `generate` under transformers 4 needs it."""

    @model_validator(mode="after")
    def _refuse_idle_flag(self) -> Self:
        if self.as_stored and self.format != "hf":
            raise ValueError("--as-stored applies only to --format hf")
        return self

    def resolved(self) -> Self:
        """Nothing in `out` is replaced, so where 0.1.0 or --output-dir has filled it, only the stored bytes fit."""
        settings = super().resolved()
        return settings.model_copy(update={"as_stored": True}) if settings.holds_stored_config() else settings

    def holds_stored_config(self) -> bool:
        return self.format == "hf" and self.out is not None and lacks_model_inputs(Path(self.out))

    @field_validator("out")
    @classmethod
    def _refuse_urls(cls, out: str | None) -> str | None:
        if out and is_url(out):
            raise ValueError("give a local folder. To export to object storage, set TOKENMILL_STORE and leave this out")
        return out
