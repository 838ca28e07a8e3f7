"""Who added how many tokens to a tokenizer, and how far it may still grow."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from tokenmill.errors import CheckError
from tokenmill.io.files import read_json, write_json
from tokenmill.tokenizer.details import TokenizerDetails
from tokenmill.tokenizer.formats.names import HISTORY_FILE
from tokenmill.tokenizer.model import ForeignModel, Kind, MergeModel, Model
from tokenmill.tokenizer.options import DEFAULT_CEILING

_SCHEMA = "tokenmill.growth.v1"


@dataclass(frozen=True)
class History:
    """`sources` holds the tokens that each source added, over all generations."""

    sources: Mapping[str, int] = field(default_factory=dict)
    ceiling: int = DEFAULT_CEILING

    @classmethod
    def read(cls, folder: Path, model: Model | ForeignModel) -> "History":
        """Read a tokenizer's history. One that we never grew has none, unless it came as a NeuroTokenizer file."""
        path = folder / HISTORY_FILE
        if not path.is_file():
            neuro = model.settings.neuro
            return cls(dict(neuro.get("sources_contributed", {})), neuro.get("vocab_size", DEFAULT_CEILING))
        match read_json(path):
            case {"schema": schema, "sources": dict(sources), "max_vocab_size": int(ceiling)} if schema == _SCHEMA:
                return cls(sources, ceiling)
        raise CheckError(f"{path}: not a {_SCHEMA} file. Restore it, or upgrade if a newer tokenmill wrote it.")

    def write(self, folder: Path) -> None:
        record = {"schema": _SCHEMA, "sources": dict(self.sources), "max_vocab_size": self.ceiling}
        write_json(folder / HISTORY_FILE, record)

    def adding(self, added: Mapping[str, int]) -> "History":
        names = sorted({*self.sources, *added})
        return replace(self, sources={name: self.sources.get(name, 0) + added.get(name, 0) for name in names})

    def written_into(self, model: Model) -> Model:
        """Keep the copy that the NeuroTokenizer format carries up to date, where a model can take that form."""
        if not isinstance(model, MergeModel) or model.split is not None:
            return model
        neuro = {**model.settings.neuro, "vocab_size": self.ceiling, "sources_contributed": dict(self.sources)}
        return replace(model, settings=replace(model.settings, neuro=neuro))


def with_history(details: TokenizerDetails, folder: Path, model: Model | ForeignModel) -> TokenizerDetails:
    """Add what `show` says of a saved tokenizer's growth, if it is one that can grow."""
    if isinstance(model, ForeignModel) and model.description["model"]["type"] not in ("BPE", "Unigram"):
        return details
    history = History.read(folder, model)
    sources, room = dict(history.sources), max(history.ceiling - details.vocab_size, 0)
    return replace(details, sources=sources, max_vocab_size=history.ceiling, merges=_count_merges(model), room=room)


def _count_merges(model: Model | ForeignModel) -> int:
    if isinstance(model, ForeignModel):
        return len(model.description["model"].get("merges", ()))
    if isinstance(model, MergeModel):
        return len(model.merges)
    if model.model_type == "unigram":
        return 0
    return sum(kind == Kind.NORMAL and len(piece) > 1 for piece, kind in zip(model.pieces, model.kinds, strict=True))
