"""Settings of `contribute`, and those that `grow` shares."""

from typing import Annotated

from pydantic import Field

from tokenmill.cleaning.options import HASH_LIST_LIMIT, CleanOptions, FilterOptions
from tokenmill.corpus.options import Reading, ReadOptions, SourceOptions
from tokenmill.flows.settings.base import CorpusPaths, FlowSettings, cut
from tokenmill.growth.options import SourceName
from tokenmill.options import Count, Flag, Weights
from tokenmill.splits import TRAIN, SplitOptions


class CountSettings(FlowSettings, FilterOptions, SplitOptions, ReadOptions, SourceOptions):
    ref: Annotated[str, Flag(positional=True)]
    """The tokenizer to add to, such as web or web@3; or "blank" for one with only bytes and control tokens."""

    splits: Weights = Field(default={TRAIN: 0.95, "val": 0.05})
    """Each split's share of the documents. Tokens are learned from train, and measured on the others."""

    exclude: Annotated[str | None, Flag(path=True, limit=HASH_LIST_LIMIT)] = None
    """A file with the SHA-256 of one document's text on each line. Those documents are left out."""


class ContributeSettings(CountSettings):
    corpus: CorpusPaths
    """Folders, files, globs or URLs."""

    source: SourceName
    """This site's name, under which its tokens are recorded."""

    out: Annotated[str, Flag(path=True)] = Field(min_length=1)
    """The file to write."""

    min_count: Count = Field(default=5, ge=1, le=2**50)
    """Withhold the words that occur less often than this."""


def cut_counting(settings: CountSettings) -> tuple[Reading, CleanOptions, SplitOptions]:
    cleaning = CleanOptions.model_construct(**dict(cut(settings, FilterOptions)), exclude=settings.exclude)
    return Reading(cut(settings, ReadOptions)), cleaning, cut(settings, SplitOptions)
