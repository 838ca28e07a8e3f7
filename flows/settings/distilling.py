"""Settings of `distill`."""

from typing import Annotated, Self

from pydantic import Field

from tokenmill.distill.options import DistillOptions
from tokenmill.flows.settings.base import FlowSettings, Name
from tokenmill.io.files import expand_home
from tokenmill.options import Flag


class DistillSettings(FlowSettings, DistillOptions):
    dataset: Annotated[str, Flag(positional=True)]
    """The text or chat dataset to run the teacher over."""

    teacher: str = Field(min_length=1)
    """A Hugging Face causal language model: its folder, or its id on the hub."""

    name: Name
    """The name of the new dataset."""

    def resolved(self) -> Self:
        path = expand_home(self.teacher)
        return super().resolved().model_copy(update={"teacher": str(path.absolute())} if path.is_dir() else {})
