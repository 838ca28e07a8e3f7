"""What the training settings mean for the text that is learned from, and for the model that comes out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.tokenizer.encode.memory import Workspace
from tokenmill.tokenizer.layout import new_piece_model
from tokenmill.tokenizer.model import Normalization, PieceModel
from tokenmill.tokenizer.text import split
from tokenmill.tokenizer.text.nfkc import lossy_normalization
from tokenmill.tokenizer.text.normalize import normalize_texts
from tokenmill.training.counts import WordCounter, WordCounts
from tokenmill.training.options import TrainOptions
from tokenmill.training.words import split_words, without_symbols

MAX_PIECE_CHARACTERS = 32
MAX_TOKEN_BYTES = 128
BYTES_PER_BATCH = 4_000_000


@dataclass(frozen=True)
class WordRules:
    """All that decides a text's word counts. The vocabulary size does not, nor does unigram against bpe."""

    pattern: str | None
    """A byte-BPE split pattern's name, or None for SentencePiece words."""
    split_digits: bool = False
    normalized: bool = False
    symbols: tuple[str, ...] = ()

    @classmethod
    def of(cls, options: TrainOptions) -> "WordRules":
        pattern = options.word_pattern if options.model_type == "byte-bpe" else None
        return cls(pattern, options.split_digits, not options.code_fidelity_mode, (*options.extras.whole_symbols,))

    def prepare(self, texts: Ragged) -> Ragged:
        """Return the stretches of text that the model's learned pieces will have to cover."""
        if self.normalized:
            texts = normalize_texts(texts, lossy_normalization())
        return without_symbols(texts, self.symbols)

    def count(self, texts: Ragged) -> WordCounts:
        batches = [self.prepare(texts.slice(*span)) for span in texts.spans(BYTES_PER_BATCH)]
        counter, space, start = WordCounter([batch.data for batch in batches]), Workspace(), 0
        for batch in batches:
            for bounds in self._word_blocks(batch, space):
                counter.add(bounds, start)
            start += len(batch.data)
        return counter.table()

    def _word_blocks(self, texts: Ragged, space: Workspace) -> Iterable[Array]:
        if self.pattern is None:
            return [split_words(texts, split_digits=self.split_digits).offsets]
        return split.word_blocks(texts, space, self.pattern)


def piece_model(options: TrainOptions, pieces: Sequence[str], scores: Iterable[float]) -> PieceModel:
    """Lay out learned pieces among the fixed tokens."""
    assert options.model_type != "byte-bpe"
    return new_piece_model(
        options.model_type,
        pieces,
        scores,
        byte_fallback=options.byte_fallback,
        normalization=Normalization() if options.code_fidelity_mode else lossy_normalization(),
        extras=options.extras,
    )
