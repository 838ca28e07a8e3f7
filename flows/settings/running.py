"""Settings of `run`."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field

from tokenmill.flows.settings.base import FlowSettings
from tokenmill.options import CommaList, Flag


class PipelineSettings(FlowSettings):
    pipeline: Annotated[str, Flag(positional=True, path=True)] = Field(min_length=1)
    """The pipeline's TOML file."""

    dry_run: bool = False
    """Only say what would run, what would be reused, and why."""

    only: CommaList = Field(default=[])
    """Run just this step, on the last results of those before it. No alias moves. May be repeated."""

    locked: bool = False
    """Fail unless the settings, the inputs and the digests are those in the lock file, which stays as it is."""

    name: str | None = Field(default=None, min_length=1, max_length=255)
    """The pipeline's name among the runs. By default its file's."""

    def resolved(self) -> Self:
        """Fold in where the file says to run, unless a flag says otherwise."""
        from tokenmill.flows.pipeline.file import read_pipeline

        settings = super().resolved()
        pipeline = read_pipeline(Path(settings.pipeline))
        defaults = {"name": pipeline.path.stem, **dict(pipeline.place)}
        return settings.model_copy(update={key: new for key, new in defaults.items() if getattr(settings, key) is None})
