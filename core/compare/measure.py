"""The figures of one tokenizer on the text of a comparison."""

import time

import numpy as np

from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.compare.bigram import text_bits
from tokenmill.compare.bootstrap import interval, resampled_totals
from tokenmill.compare.probe import Costs, Grouped, Probe
from tokenmill.compare.scripts import NO_LETTERS
from tokenmill.json_records import JsonRecord
from tokenmill.tokenizer.engine import Engine

SELDOM = 5  # a token seen, but fewer times than this
MIN_SCRIPT_BYTES = 2000  # less says too little about a script to call it the best or the worst served
MIN_TIMED_BYTES = 1_000_000  # on less, the clock measures the start of the encoder and not its speed
_EXAMPLES = 40
_LISTED_FAILURES = 10


class Figures(JsonRecord):
    """What is measured on all the text, on one domain, or on one script."""

    documents: int
    bytes: int
    tokens: int
    bytes_per_token: float
    interval: list[float] | None
    characters_per_token: float
    byte_fallback_share: float
    unknown_share: float
    round_trip_failures: int
    vocab_used_share: float
    bits_per_byte: float | None = None  # None if the whole text is one document


class ScriptGap(JsonRecord):
    best: str
    worst: str
    ratio: float


class RareTokens(JsonRecord):
    count: int
    examples: list[dict[str, int | str]]  # each one's id and text


class Measurement(Figures):
    vocab_size: int
    domains: dict[str, Figures]
    scripts: dict[str, Figures]
    script_gap: ScriptGap | None
    never_seen: RareTokens
    seldom_seen: RareTokens
    failed_documents: list[dict[str, int | str]]  # each one's source and record
    mb_per_second: float
    encoder: str

    @property
    def speed(self) -> float | None:
        """MB/s, where that is more than noise."""
        return self.mb_per_second if self.bytes >= MIN_TIMED_BYTES else None


def measure(engine: Engine, probe: Probe) -> Measurement:
    texts = probe.domains.texts
    engine.decode(engine.encode(Ragged.of_strings(["Compile before the clock starts."])))
    start = time.perf_counter()
    ids = engine.encode(texts)
    seconds = time.perf_counter() - start
    fallback = fallback_tokens(engine)
    whole = _Counts(engine, probe.domains, ids, fallback)
    probe.costs[engine] = Costs(ids.lengths, whole.bits)
    lines = _Counts(engine, probe.scripts, engine.encode(probe.scripts.texts), fallback)
    scripts = {name: lines.figures(rows) for name, rows in probe.scripts.rows().items()}
    counts = np.bincount(ids.data, minlength=engine.vocab_size)
    return Measurement(
        vocab_size=engine.vocab_size,
        **vars(whole.figures(np.arange(len(texts)))),
        domains={name: whole.figures(rows) for name, rows in probe.domains.rows().items()},
        scripts=dict(sorted(scripts.items(), key=lambda pair: -pair[1].bytes)),
        script_gap=_script_gap(scripts),
        never_seen=_rare_tokens(engine, counts == 0),
        seldom_seen=_rare_tokens(engine, (counts > 0) & (counts < SELDOM)),
        failed_documents=[
            {
                "source": probe.documents.array("source")[row].tobytes().hex(),
                "record": int(probe.documents.array("record")[row]),
            }
            for row in np.flatnonzero(whole.failed)[:_LISTED_FAILURES]
        ],
        mb_per_second=len(texts.data) / 1e6 / seconds,
        encoder=engine.encoder,
    )


class _Counts:
    """What is counted for each text of a grouping."""

    def __init__(self, engine: Engine, grouped: Grouped, ids: Ragged, fallback: Array) -> None:
        self._grouped, self._ids, self._vocab_size = grouped, ids, engine.vocab_size
        self.bits = text_bits(engine, grouped.texts, ids, grouped.folds)
        self.failed = (engine.decode(ids).sha256() != grouped.texts.sha256()).any(axis=1)
        self._columns = np.column_stack(
            [
                grouped.texts.lengths,
                ids.lengths,
                _count_rows((grouped.texts.data & 0xC0) != 0x80, grouped.texts.offsets),
                _count_rows(fallback[ids.data], ids.offsets),
                _count_rows(ids.data == engine.unk_id, ids.offsets),
                self.failed,
            ]
        )

    def figures(self, rows: Array) -> Figures:
        firsts = np.flatnonzero(np.diff(self._grouped.documents[rows], prepend=-1))
        per_document = np.add.reduceat(self._columns[rows], firsts)
        size, tokens, characters, fallback, unknown, _ = per_document.sum(axis=0).tolist()
        samples = resampled_totals(per_document[:, :2])
        divisor = max(tokens, 1)  # a normaliser can leave nothing of a text
        return Figures(
            documents=len(per_document),
            bytes=size,
            tokens=tokens,
            bytes_per_token=size / divisor,
            interval=None if samples is None else interval(samples[:, 0] / np.maximum(samples[:, 1], 1)),
            characters_per_token=characters / divisor,
            byte_fallback_share=fallback / divisor,
            unknown_share=unknown / divisor,
            round_trip_failures=int(np.count_nonzero(per_document[:, -1])),
            vocab_used_share=int(np.count_nonzero(np.bincount(self._ids.take(rows).data))) / self._vocab_size,
            bits_per_byte=None if self.bits is None else float(self.bits[rows].sum()) / size,
        )


def _count_rows(flags: Array, offsets: Array) -> Array:
    return np.diff(np.searchsorted(np.flatnonzero(flags), offsets))


def fallback_tokens(engine: Engine) -> Array:
    """Flag SentencePiece's byte pieces, and in any model the single bytes that are only part of a character."""
    flags = np.array([len(piece) == 1 and not piece.isascii() for piece in engine.tokens])
    byte_pieces = [token for byte in range(0x80) if (token := engine.token_id(f"<0x{byte:02X}>")) is not None]
    flags[[token for token in byte_pieces if len(engine.tokens[token]) == 1]] = True
    return flags


def _script_gap(scripts: dict[str, Figures]) -> ScriptGap | None:
    served = {
        name: figures.bytes_per_token
        for name, figures in scripts.items()
        if figures.bytes >= MIN_SCRIPT_BYTES and name != NO_LETTERS
    }
    if len(served) < 2:
        return None
    best, worst = max(served, key=served.__getitem__), min(served, key=served.__getitem__)
    return ScriptGap(best=best, worst=worst, ratio=served[best] / served[worst])


def _rare_tokens(engine: Engine, is_rare: Array) -> RareTokens:
    """Count the ordinary tokens among the flagged, with examples from across the vocabulary."""
    tokens = np.setdiff1d(np.flatnonzero(is_rare), list(engine.special_ids))
    shown = tokens[:: -(-len(tokens) // _EXAMPLES) or 1].tolist()
    examples = [{"id": token, "text": engine.tokens[token].decode(errors="backslashreplace")} for token in shown]
    return RareTokens(count=len(tokens), examples=examples)
