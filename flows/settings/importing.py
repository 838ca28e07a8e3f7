"""Settings of `import`."""

from pathlib import Path
from typing import Annotated, Self

from tokenmill.errors import InputError
from tokenmill.flows.settings.base import FlowSettings, Name
from tokenmill.io.files import expand_home
from tokenmill.io.locations import is_url
from tokenmill.options import Flag
from tokenmill.tokenizer.formats.hub import download, is_hub_id
from tokenmill.tokenizer.options import ImportOptions


class ImportSettings(FlowSettings, ImportOptions):
    source: Annotated[str, Flag(positional=True)]
    """A SentencePiece .model, a Hugging Face folder or hub id, a tiktoken rank file, a NeuroTokenizer JSON, or a
    dataset's manifest."""

    name: Name
    """The name to register it under."""

    revision: str | None = None
    """For a hub id: a branch, tag or commit. The run records the commit."""

    def resolved(self) -> Self:
        """Make a path absolute, and pin a hub id to its commit, so that the run can be repeated."""
        settings = super().resolved()
        if is_url(self.source):
            raise InputError("import takes a local path or a hub id such as openai-community/gpt2, not a URL.")
        if is_hub_id(self.source) or (self.revision and not Path(self.source).exists()):
            return settings.model_copy(update={"revision": download(self.source, self.revision).name})
        if self.revision:
            raise InputError(f"--revision is for a hub id, and {self.source} is a path. Leave it out.")
        return settings.model_copy(update={"source": str(expand_home(self.source).absolute())})
