"""One generation: a parent and some sources' word counts in, a child's folder out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tokenmill.arrays.ragged import Ragged
from tokenmill.errors import InputError
from tokenmill.growth.foreign import extended, inner_model
from tokenmill.growth.marks import settle_marks
from tokenmill.growth.merging import grow_byte_bpe, grow_piece_bpe
from tokenmill.growth.options import GrowthOptions
from tokenmill.growth.sources import credit, weigh
from tokenmill.growth.unigram import grow_unigram
from tokenmill.growth.words import ParentWords
from tokenmill.io.files import read_json, write_json
from tokenmill.tokenizer.ancestry import read_ancestors, write_ancestors
from tokenmill.tokenizer.formats.names import TRAINING_FILE
from tokenmill.tokenizer.formats.save import read_folder, save_tokenizer
from tokenmill.tokenizer.history import History
from tokenmill.tokenizer.layout import Extras
from tokenmill.tokenizer.model import ForeignModel, MergeModel, Model
from tokenmill.tokenizer.vocabulary import vocabulary_of
from tokenmill.training.continuing import MergeTarget, segment
from tokenmill.training.counts import WordCounts, add_counts


@dataclass(frozen=True)
class Parent:
    """A saved tokenizer that is about to grow."""

    folder: Path
    digest: str
    model: Model
    history: History
    foreign: ForeignModel | None
    """The file that `model` lies in, if only its library can run it."""

    @classmethod
    def read(cls, folder: Path, digest: str) -> "Parent":
        model = read_folder(folder)
        foreign = model if isinstance(model, ForeignModel) else None
        return cls(folder, digest, inner_model(model), History.read(folder, model), foreign)

    @property
    def manifest(self) -> dict[str, object]:
        return dict(read_json(self.folder / TRAINING_FILE)) if (self.folder / TRAINING_FILE).is_file() else {}

    def words(self) -> ParentWords:
        recorded = self.manifest.get("split_digits")
        by_line = self.manifest.get("split_by_whitespace") is False and self.manifest.get("trainer") == "native"
        return ParentWords.of(self.model, recorded if isinstance(recorded, bool) else None, self.foreign, by_line)

    def ceiling(self, options: GrowthOptions) -> int:
        return options.max_vocab_size or self.history.ceiling

    def room(self, options: GrowthOptions) -> int:
        """Return the ids that are left for learned tokens, once the new control tokens have theirs."""
        return self.ceiling(options) - self.model.vocab_size - len(options.special_tokens)

    def check(self, options: GrowthOptions) -> None:
        """Refuse what cannot work, before any text is read."""
        Extras(special_tokens=options.special_tokens)
        known = set(vocabulary_of(self.model).tokens)
        for name in options.special_tokens:
            if name.encode() in known:
                raise InputError(
                    f"{name!r} would have two ids. Take it out of --special-tokens, or choose another name."
                )
            known.add(name.encode())
        if self.room(options) < (0 if options.special_tokens else 1):
            raise InputError(
                f"There is no room to grow: the tokenizer has {self.model.vocab_size:,} ids, and its ceiling is "
                f"{self.ceiling(options):,}. Raise --max-vocab-size."
            )

    def refuse_returning(self, sources: Collection[str]) -> None:
        for name in sorted(self.history.sources.keys() & set(sources)):
            raise InputError(
                f'The source "{name}" has already contributed {self.history.sources[name]:,} tokens to this tokenizer. '
                "Give --again to let it add more, or use another source name."
            )


@dataclass(frozen=True)
class Child:
    """`tokens` has the bytes of what was learned, and `added` how many of those each source gets the credit for."""

    model: Model
    history: History
    tokens: Sequence[bytes]
    added: Mapping[str, int]

    def save(self, parent: Parent, folder: Path) -> None:
        """Nothing here names a file, a version or a site, so that every site gets the same digest."""
        if parent.foreign:
            save_tokenizer(extended(parent.foreign, parent.model.vocab_size, self.model), folder)
        else:
            save_tokenizer(self.history.written_into(self.model), folder)
        self.history.write(folder)
        write_ancestors(folder, [*read_ancestors(parent.folder), parent.digest])
        own = {"vocab_size": self.model.vocab_size, "model_type": self.model.model_type}
        write_json(folder / TRAINING_FILE, parent.manifest | own)


def grow_child(parent: Parent, tables: Mapping[str, WordCounts], options: GrowthOptions) -> Child:
    """The result depends on the tables' names and counts, and not on their order."""
    weighted = weigh(tables, options.weights, options.min_frequency)
    banned = [name.encode() for name in options.special_tokens]
    limit = min(options.add, parent.room(options))
    start, table = settle_marks(parent.model, add_counts([*weighted.values()]), options.join_marks)
    whole_characters = parent.manifest.get("whole_characters") is True
    model = learn_tokens(start, MergeTarget(table, limit, options.min_frequency, banned, whole_characters))
    tokens = vocabulary_of(model).tokens[parent.model.vocab_size :]
    added = credit(tokens, weighted)
    history = replace(parent.history.adding(added), ceiling=parent.ceiling(options))
    return Child(model.with_controls(options.special_tokens), history, tokens, added)


def learn_tokens(parent: Model, target: MergeTarget) -> Model:
    """Return the parent with new tokens, each of which is what its own text encodes to.

    SentencePiece joins any two neighbours that spell a piece, so a new piece can wake an old one that was out of reach,
    and that can cut off a later new one. Then the later one is banned, and learning starts over.
    """
    while target.limit and len(target.table):
        if isinstance(parent, MergeModel):
            child: Model = grow_byte_bpe(parent, target)
        else:
            child = (grow_unigram if parent.model_type == "unigram" else grow_piece_bpe)(parent, target)
        tokens = vocabulary_of(child).tokens[parent.vocab_size :]
        encoded = enumerate(zip(tokens, segment(child, Ragged.of_bytes(tokens)), strict=True), parent.vocab_size)
        lost = [token for token_id, (token, ids) in encoded if ids.tolist() != [token_id]]
        if not lost:
            return child
        assert lost[0] not in target.banned
        target = replace(target, banned=[*target.banned, *lost])
    return parent
