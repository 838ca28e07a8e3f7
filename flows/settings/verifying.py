"""Settings of `verify`."""

from typing import Annotated, Self

from tokenmill.flows.settings.base import FlowSettings
from tokenmill.io.files import expand_home
from tokenmill.options import Flag


class VerifySettings(FlowSettings):
    dataset: Annotated[str, Flag(positional=True)]
    """A dataset's reference, or the path or URL of its folder."""

    deep: bool = False
    """Encode every document again with the reference library, not only a sample."""

    def resolved(self) -> Self:
        path = expand_home(self.dataset)
        is_dataset = path.is_file() or (path / "manifest.json").is_file()  # a corpus folder may have a dataset's name
        return super().resolved().model_copy(update={"dataset": str(path.absolute())} if is_dataset else {})
