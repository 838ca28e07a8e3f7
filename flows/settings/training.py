"""Settings of `train`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import model_validator

from tokenmill.compare.options import GateOptions
from tokenmill.flows.settings.base import cut
from tokenmill.flows.settings.corpus import CorpusSettings
from tokenmill.options import Flag
from tokenmill.sampling.options import SampleOptions
from tokenmill.splits import SplitOptions
from tokenmill.storage.refs import check_alias
from tokenmill.training.options import TrainOptions


class TrainSettings(CorpusSettings, SampleOptions, TrainOptions, GateOptions):
    output_dir: Annotated[str | None, Flag(path=True)] = None
    """Also copy the tokenizer's files to this folder."""

    @model_validator(mode="after")
    def _check_promotion(self) -> Self:
        if self.promote is not None:
            check_alias(self.promote)
            if len(self.vocab_size) > 1:
                raise ValueError("--promote takes one --vocab-size. Choose among the sizes first")
        return self

    def resolved(self) -> Self:
        """Folders count by their size, so a built-in profile's weights are left out, even for web/ and code/."""
        if self.domains_from_folders and self.domain_weights is None and not self.profile_file:
            return self.model_copy(update={"domain_weights": {}}).resolved()
        return super().resolved()


@dataclass(frozen=True)
class Training:
    name: str
    splits: SplitOptions
    sampling: SampleOptions
    options: TrainOptions
    gate: GateOptions
    output_dir: Path | None
    by_size: bool  # a domain with no weight counts by its size


def cut_training(settings: TrainSettings) -> Training:
    return Training(
        settings.name,
        cut(settings, SplitOptions),
        cut(settings, SampleOptions),
        cut(settings, TrainOptions),
        cut(settings, GateOptions),
        Path(settings.output_dir) if settings.output_dir else None,
        settings.domains_from_folders,
    )
