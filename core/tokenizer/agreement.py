"""The check that comes before a tokenizer is registered: we and the stock libraries give the same ids."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from tokenmill.arrays.ragged import Ragged
from tokenmill.errors import CheckError
from tokenmill.tokenizer.details import Agreement, TokenizerDetails
from tokenmill.tokenizer.encode.libraries import Encode, sentencepiece_ids, tokenizers_ids
from tokenmill.tokenizer.engine import Engine, open_engine
from tokenmill.tokenizer.formats.names import HF_FILE, SPM_FILE
from tokenmill.tokenizer.history import with_history
from tokenmill.tokenizer.model import SPACE_MARK, ForeignModel, PieceModel
from tokenmill.tokenizer.text import nfkc

AWKWARD = (
    "", " ", "a", "hi  there", " leading and trailing  ", "tab\tCR LF\r\nblank\n\n\nline\n", " " * 60, "\n" * 7,
    "def f(x):\n    if x:\n        return x**2  # 1234567\n", "NUL\0 \x01\x04\x1b[0m\x7f", "no\u00a0break\u200b\ufeff",
    "a▁b", "▁", "▁ ▁▁a ▁", "▅ and ▅▅", "ﬁne ² Ⅷ ｗｉｄｅ ｶﾞ", "e\u0301 e\u0323\u0302 \u0651\u064e \u1112\u1161\u11ab",
    "🙂 👩‍👩‍👧 🪼\U0010ffff", "Ελληνικά русский 中文 हिन्दी العربية ไทย", "It's DON'T we'll CamelCaseHTTP",
    "was <s>10</s>", "a<|eos|>b", "<0x41> <0x0A>", "<|im_start|>user\nhi<|im_end|>", "<unk> <|unk|> <pad> [SEP]",
    "<think>\n\n\nso.....</think>   \n\n\n-----<think></think>", "a" * 1000, "ab" * 300, "=" * 81, "0" * 33,
)  # fmt: skip
_PROBES = 300

Ids = list[int]


def check_tokenizer(folder: Path, texts: Iterable[str]) -> TokenizerDetails:
    """Check a saved tokenizer's agreement, and return the details that every tokenizer for text has."""
    engine = open_engine(folder)
    details = TokenizerDetails(
        vocab_size=engine.vocab_size,
        model_type=engine.model_type,
        lossless=engine.lossless,
        encoder=engine.encoder,
        agreement=check_agreement(folder, texts),
    )
    return with_history(details, folder, engine.model)


def check_agreement(folder: Path, texts: Iterable[str]) -> Agreement:
    """Compare our ids with those from each file in its stock library, and check what they decode to.

    The texts are joined by awkward ones. Raises CheckError on a difference. An imported SentencePiece model may be
    beyond what tokenizer.json can express: then the texts that differ there are counted, as `hf_differs`.
    """
    engine = open_engine(folder)
    texts = [*awkward_texts(engine), *texts]
    ours = encode_texts(engine, texts)
    _check_decoding(engine, texts, ours)
    result = Agreement(texts=len(texts), tokens=sum(map(len, ours)), libraries=["tokenizers"])
    rows = comparable_rows(engine, texts)
    problems = []
    if others := sorted({*range(len(texts))}.difference(rows)):  # these go to the library under our conventions
        some = [texts[row] for row in others]
        problems += _differences(
            engine.library_name, some, [ours[row] for row in others], engine.reference_encode(some)
        )
    texts, ours = [texts[row] for row in rows], [ours[row] for row in rows]
    if isinstance(engine.model, PieceModel):
        problems += _differences("sentencepiece", texts, ours, sentencepiece_ids(folder / SPM_FILE, texts))
        result = replace(result, libraries=["sentencepiece", "tokenizers"])
    in_hf = _differences("tokenizers", texts, ours, tokenizers_ids(folder / HF_FILE, texts))
    if is_portable(engine):
        problems += in_hf
    elif in_hf:
        result = replace(result, hf_differs=len(in_hf))
    if problems:
        raise CheckError(problems[0])
    return result


def awkward_texts(engine: Engine) -> list[str]:
    """Return AWKWARD, then texts around some of this tokenizer's own special tokens and user symbols."""
    names = [engine.token_bytes(token_id).decode() for token_id in sorted(engine.special_ids)[:32]]
    return [*AWKWARD, *(f"{name}the {name} {name}{name}\n\n\nend" for name in (*names, *_symbols(engine)[:32]))]


def probe_texts(engine: Engine) -> list[str]:
    """Return texts strung together from a tokenizer's own tokens, for when there is no corpus to compare on."""
    rng = random.Random(0)
    draws = ([int(engine.vocab_size * rng.random() ** 2) for _ in range(24)] for _ in range(_PROBES))
    plain = ([token_id for token_id in ids if token_id not in engine.special_ids] for ids in draws)
    return [b"".join(engine.token_bytes(i)[:32] for i in ids).decode(errors="ignore") for ids in plain]


def differences_from(library: str, encode: Encode, engine: Engine, texts: Sequence[str]) -> tuple[list[str], int]:
    """Describe each text, awkward ones added, for which `encode` gives other ids. Also count the texts compared."""
    texts = [*awkward_texts(engine), *texts]
    texts = [texts[row] for row in comparable_rows(engine, texts)]
    return _differences(library, texts, encode_texts(engine, texts), encode(texts)), len(texts)


def encode_texts(engine: Engine, texts: Sequence[str]) -> list[list[int]]:
    return [row.tolist() for row in engine.encode(Ragged.of_strings(texts))]


def comparable_rows(engine: Engine, texts: Sequence[str]) -> list[int]:
    """Return the rows on which a stock library, used as it comes, is meant to give our ids.

    That leaves out U+2581, which a lossless model of ours keeps. It also leaves out the names of special tokens where
    Hugging Face cannot take them for plain text: a foreign model may match them, and user symbols in them are missed.
    """
    names = [engine.token_bytes(token_id).decode() for token_id in engine.special_ids]
    if not isinstance(engine.model, ForeignModel):
        symbols = _symbols(engine)
        names = [name for name in names if any(_overlap(symbol, name) for symbol in symbols)]
    if isinstance(engine.model, PieceModel) and engine.lossless:
        names.append(SPACE_MARK)
    return [row for row, text in enumerate(texts) if not any(name in text for name in names)]


def is_portable(engine: Engine) -> bool:
    """Tell whether tokenizer.json holds the model exactly, as it does for all that we train."""
    model = engine.model
    if not isinstance(model, PieceModel):
        return True
    normalization = model.normalization
    plain = normalization.lossless or normalization.name == nfkc.NAME
    merging = [score for piece, score in zip(model.pieces, model.scores, strict=True) if len(piece) > 1 and score]
    ordered = model.model_type == "unigram" or len(set(merging)) == len(merging)
    prefixed = normalization.add_dummy_prefix and bool(model.user_symbols)
    return engine.encoder == "numba" and plain and ordered and not prefixed


def _differences(library: str, texts: Sequence[str], ours: Sequence[Ids], theirs: Sequence[Ids]) -> list[str]:
    found = []
    for text, mine, other in zip(texts, ours, theirs, strict=True):
        if mine != other:
            at = next(at for at, pair in enumerate(zip_longest(mine, other)) if pair[0] != pair[1])
            found.append(
                f"tokenmill and {library} give different ids for the text {text[:60]!r}: from token {at} on, "
                f"{mine[at : at + 6]} against {other[at : at + 6]}."
            )
    return found


def _check_decoding(engine: Engine, texts: list[str], ids: list[list[int]]) -> None:
    decoded = engine.decode(Ragged.of_rows(ids, "uint32")).strings()
    expected = engine.normalize(Ragged.of_strings(texts)).strings()
    for text, row, found, wanted in zip(texts, ids, decoded, expected, strict=True):
        if found != wanted:
            raise CheckError(f"The text {text[:60]!r} decodes to {found[:60]!r}, not to {wanted[:60]!r}.")
        if not engine.control_ids.isdisjoint(row):
            raise CheckError(f"The plain text {text[:60]!r} gives the id of a control token.")


def _symbols(engine: Engine) -> list[str]:
    return [] if isinstance(engine.model, ForeignModel) else engine.model.user_symbols


def _overlap(symbol: str, name: str) -> bool:
    """Tell whether a match of the symbol can start inside the name."""
    return any(name[at:].startswith(symbol) or symbol.startswith(name[at:]) for at in range(len(name)))
