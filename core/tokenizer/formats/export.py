"""Tokenizers as other tools read them. Each export is read back, and compared on awkward text and on its own tokens."""

import importlib.util
import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from tokenmill.arrays.ragged import Ragged
from tokenmill.errors import CheckError, InputError, suggest
from tokenmill.imports import require
from tokenmill.json_records import Details
from tokenmill.tokenizer.agreement import differences_from, is_portable, probe_texts
from tokenmill.tokenizer.encode.libraries import Encode, sentencepiece_ids, tokenizers_ids
from tokenmill.tokenizer.encode.plain import plain_encoder
from tokenmill.tokenizer.engine import Engine, open_engine
from tokenmill.tokenizer.formats.model_inputs import name_model_inputs
from tokenmill.tokenizer.formats.names import HF_FILE, SPM_FILE
from tokenmill.tokenizer.formats.neuro import neuro_content, read_neuro
from tokenmill.tokenizer.formats.ranks import WHOLE_TEXT, Ranks, read_ranks
from tokenmill.tokenizer.formats.save import save_tokenizer
from tokenmill.tokenizer.formats.spm_file import spm_bytes
from tokenmill.tokenizer.model import ForeignModel, Kind, MergeModel, Model, PieceModel
from tokenmill.tokenizer.options import ImportOptions
from tokenmill.tokenizer.text.patterns import PATTERNS

RANKS_FILE = "tokenizer.tiktoken"
NEURO_FILE = "neuro.json"

_APPROXIMATE_SHARE = 0.05

Readers = dict[str, Encode]


class TokenizerExport(Details):
    format: str
    vocab_size: int
    read_back_with: list[str]
    texts_compared: int


def export_tokenizer(folder: Path, format: str, out_folder: Path, *, name_inputs: bool = False) -> TokenizerExport:
    """Write a tokenizer in a format, or raise InputError with the reason why the format cannot hold it."""
    if format not in _WRITERS:
        raise InputError(f'A tokenizer has no format "{format}": {", ".join(_WRITERS)}.{suggest(format, _WRITERS)}')
    engine = open_engine(folder)
    out_folder.mkdir(parents=True, exist_ok=True)
    readers, texts = _WRITERS[format](engine, out_folder), probe_texts(engine)
    if name_inputs:
        name_model_inputs(out_folder)
    warnings, compared = [], 0
    for name, encode in readers.items():
        differences, compared = differences_from(name, encode, engine, texts)
        if differences and (format != "hf" or is_portable(engine)):
            raise CheckError(differences[0])
        if differences:
            warnings = [_approximation(differences, compared)]
    return TokenizerExport(
        format=format,
        vocab_size=engine.vocab_size,
        read_back_with=list(readers),
        texts_compared=compared,
        warnings=warnings,
    )


def replaced_pipeline(folder: Path, tokenizer: Path) -> list[str]:
    """Warn if a model's config.json makes AutoTokenizer put that family's own pipeline around the vocabulary."""
    if not (folder / "config.json").is_file() or not importlib.util.find_spec("transformers"):
        return []
    engine = open_engine(tokenizer)
    try:
        differences, compared = differences_from("", partial(_auto_tokenizer_ids, folder), engine, probe_texts(engine))
        problem = differences and f"gives other ids for {len(differences)} of {compared} test texts"
    except Exception as error:  # a family's class may raise anything on a vocabulary of another kind
        problem = f"fails ({str(error).strip()[:200]})"
    remedy = "Load the tokenizer with PreTrainedTokenizerFast, or from a folder of its own (in vLLM, --tokenizer DIR)."
    return [f"Beside {folder / 'config.json'}, AutoTokenizer {problem}. {remedy}"] if problem else []


def _approximation(differences: list[str], compared: int) -> str:
    """Hugging Face breaks an imported SentencePiece model's ties its own way. More than a few differences is no tie."""
    problem = (
        f"{HF_FILE} cannot express this SentencePiece model exactly: {len(differences)} of {compared} test texts get "
        "other ids. For exact ids, export it with --format sentencepiece."
    )
    if len(differences) > _APPROXIMATE_SHARE * compared:
        raise InputError(f"{problem} {differences[0]}")
    return problem


def _write_hf(engine: Engine, out: Path) -> Readers:
    save_tokenizer(engine.model, out)
    readers: Readers = {"tokenizers": lambda texts: tokenizers_ids(out / HF_FILE, texts)}
    if importlib.util.find_spec("transformers"):
        readers["transformers"] = lambda texts: _auto_tokenizer_ids(out, texts)
    return readers


def _auto_tokenizer_ids(folder: Path, texts: Sequence[str]) -> list[list[int]]:
    auto = require("transformers", extra="hf").AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    return list(auto(list(texts), add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"])


def _write_sentencepiece(engine: Engine, out: Path) -> Readers:
    if not isinstance(engine.model, PieceModel):
        kind = (
            "came as Hugging Face files" if isinstance(engine.model, ForeignModel) else "merges bytes, not characters"
        )
        raise InputError(f"A SentencePiece model cannot hold this tokenizer: it {kind}. Export it with --format hf.")
    (out / SPM_FILE).write_bytes(spm_bytes(engine.model))
    return {"sentencepiece": lambda texts: sentencepiece_ids(out / SPM_FILE, texts)}


def _write_neuro(engine: Engine, out: Path) -> Readers:
    (out / NEURO_FILE).write_text(json.dumps(neuro_content(engine.model), indent=2) + "\n", encoding="ascii")
    return {"plain Python": plain_encoder(read_neuro(out / NEURO_FILE))}


def _write_tiktoken(engine: Engine, out: Path) -> Readers:
    model = engine.model
    if reason := _beyond_ranks(model):
        raise InputError(f"A tiktoken rank file cannot hold this tokenizer: {reason}. Export it with --format hf.")
    assert isinstance(model, MergeModel)
    special = {model.tokens[i].decode(): i for i, kind in enumerate(model.kinds) if kind != Kind.NORMAL}
    roles = {key: name for key, name in engine.config.items() if key.endswith("_token") and name in special}
    pattern = PATTERNS[model.split] if model.split else WHOLE_TEXT
    ranks = {model.tokens[token_id]: token_id for token_id in _ranked_ids(model)}
    Ranks(ranks, pattern, special, model.user_symbols, roles).write(out / RANKS_FILE)
    return {"tiktoken": read_ranks(out / RANKS_FILE, ImportOptions()).library_encode}


def _ranked_ids(model: MergeModel) -> list[int]:
    normal = (token_id for token_id, kind in enumerate(model.kinds) if kind == Kind.NORMAL)
    return sorted({*normal, *model.byte_ids, *(result for _, _, result in model.merges)})


def _beyond_ranks(model: Model | ForeignModel) -> str | None:
    """Say why tiktoken, which merges any two neighbours that spell a token, lowest id first, could give other ids."""
    if not isinstance(model, MergeModel):
        return "it is not a plain byte-level BPE"
    if -1 in model.byte_ids:
        return f"it has no token for the byte 0x{model.byte_ids.index(-1):02X}"
    if any(first[2] > second[2] for first, second in pairwise(model.merges)):
        return "its merges are not in the order of their ids"
    if any(longer.startswith(symbol) for symbol, longer in pairwise(sorted(model.user_symbols))):
        return "one of its user symbols begins another, and tiktoken may match either"
    ids = _ranked_ids(model)
    tokens = [model.tokens[token_id] for token_id in ids]
    if len(set(tokens)) < len(tokens):
        return f"two of its tokens are both {Counter(tokens).most_common(1)[0][0]!r}"
    if not model.whole_words:
        kinds = tuple(Kind.NORMAL if kind == Kind.USER else kind for kind in model.kinds)
        encoded = Engine(replace(model, split=None, kinds=kinds)).encode(Ragged.of_bytes(tokens))
        for token, row in zip(tokens, encoded, strict=True):
            if len(row) > 1:
                return f"its merges never make the token {token!r}, which tiktoken would"
    return None


_WRITERS: dict[str, Callable[[Engine, Path], Readers]] = {
    "hf": _write_hf,
    "sentencepiece": _write_sentencepiece,
    "tiktoken": _write_tiktoken,
    "neuro": _write_neuro,
}
