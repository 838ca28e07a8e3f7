"""Settings of `train`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tokenmill.compare.options import GateOptions
from tokenmill.flows.settings.base import cut
from tokenmill.flows.settings.corpus import CorpusSettings
from tokenmill.options import Count, Flag
from tokenmill.sampling.options import SampleOptions
from tokenmill.splits import SplitOptions
from tokenmill.storage.refs import check_alias
from tokenmill.training.options import TrainOptions

OnRerun = Literal["keep", "grow", "retrain"]


class TrainSettings(CorpusSettings, SampleOptions, TrainOptions, GateOptions):
    output_dir: Annotated[str | None, Flag(path=True)] = None
    """Also copy the tokenizer's files to this folder. Nothing in it is replaced."""

    on_rerun: OnRerun = "retrain"
    """What to do when a tokenizer of this name exists. Retraining changes nearly every id, so pipelines and
    scheduled builds use keep."""

    grow_by: Count = Field(default=1000, gt=0)
    """The most tokens that --on-rerun grow adds."""

    @model_validator(mode="after")
    def _check_growth(self) -> Self:
        if self.on_rerun == "grow" and len(self.vocab_size) > 1:
            raise ValueError("--on-rerun grow takes one --vocab-size. Choose among the sizes first")
        return self

    @model_validator(mode="after")
    def _check_repeats(self) -> Self:
        if self.on_shortfall == "repeat" and self.trainer != "native":
            raise ValueError(
                f"--on-shortfall repeat scales word counts, and --trainer {self.trainer} reads only text. "
                "Use --trainer native, or --on-shortfall scale"
            )
        return self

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
    on_rerun: OnRerun
    grow_by: int
    asked: frozenset[str]  # the settings that were given, and are not just defaults

    @property
    def names(self) -> dict[int, str]:
        """Each size's name."""
        sizes = self.options.vocab_size
        return {size: self.name if len(sizes) == 1 else f"{self.name}-{size}" for size in sizes}


def cut_training(settings: TrainSettings) -> Training:
    return Training(
        settings.name,
        cut(settings, SplitOptions),
        cut(settings, SampleOptions),
        cut(settings, TrainOptions),
        cut(settings, GateOptions),
        Path(settings.output_dir) if settings.output_dir else None,
        settings.domains_from_folders,
        settings.on_rerun,
        settings.grow_by,
        frozenset(settings.model_fields_set),
    )
