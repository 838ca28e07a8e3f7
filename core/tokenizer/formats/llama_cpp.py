"""What llama.cpp makes of a GGUF vocabulary, and how often that is not what we do.

An export cannot count on llama.cpp being installed, so its rules are restated here. A test holds them against RELEASE.
"""

from collections.abc import Sequence
from pathlib import Path

import regex

from tokenmill.json_records import Details, JsonRecord
from tokenmill.tokenizer.agreement import awkward_texts, comparable_rows, encode_texts, probe_texts
from tokenmill.tokenizer.engine import Engine
from tokenmill.tokenizer.formats.gguf_file import SERVED, Keys, gguf_keys, read_gguf, write_gguf
from tokenmill.tokenizer.formats.hf_parts import bytes_of_name
from tokenmill.tokenizer.model import Kind, MergeModel, Normalization, PieceModel
from tokenmill.tokenizer.text.patterns import PATTERNS

RELEASE = "b9222"
GGUF_FILE = "tokenizer.gguf"

_MAX_CHARACTERS = 1_000_000  # of held-out text, about

_SPLITS = {
    "gpt-2": "gpt2", "smollm": "gpt2-digits", "dbrx": "llama3", "llama-bpe": "llama3", "qwen2": "qwen2",
    "qwen35": "qwen2-marks",
}  # fmt: skip
_LOOSE_SPLITS = {"gpt-4o": "o200k", "tekken": "o200k-digits"}
_WHOLE_WORDS = ("llama-bpe", "tekken")

TAKEN_FOR_CONTROLS = frozenset(
    """
    </s> <eos> <EOT> _<EOT> [EOS] [EOT] [PAD] <PAD> <REPO> <reponame> <PRE> <MID> <SUF> ▁<PRE> ▁<MID> ▁<SUF> <turn|>
    <end_of_turn> <end_of_utterance> <|end|> <|endoftext|> <|end_of_text|> <|eom_id|> <|eot_id|> <|flush|> <|return|>
    <|call|> <|calls|> <|tool_response> <|start|> <|message|> <|channel|> <|constrain|> <|file_sep|> <|repo_name|>
    <fim-prefix> <fim-middle> <fim-suffix> <fim-pad> <fim-repo> <fim_prefix> <fim_middle> <fim_suffix> <fim_pad>
    <|fim_prefix|> <|fim_middle|> <|fim_suffix|> <|fim_pad|> <|fim_repo|> <|prefix|> <|middle|> <|suffix|>
    <|code_prefix|> <|code_middle|> <|code_suffix|> <｜fim▁begin｜> <｜fim▁hole｜> <｜fim▁end｜> <｜end▁of▁sentence｜>
    """.split()  # noqa: SIM905
)
"""Other models' control tokens. It cuts an ordinary token with such a name out of a text, whatever the file says."""


class Divergence(JsonRecord):
    """How many texts were compared, and how many get other ids in llama.cpp."""

    texts: int
    differing: int

    def phrase(self, what: str) -> str:
        return f"{self.differing:,} of {self.texts:,} {what} ({self.differing / max(self.texts, 1):.1%})"


class GgufExport(Details):
    """`held_out` is None where no sample was at hand."""

    format: str
    vocab_size: int
    read_back_with: list[str]
    texts_compared: int
    tokenizer_model: str
    pre_tokenizer: str | None
    test_texts: Divergence
    held_out: Divergence | None


def export_gguf(engine: Engine, out: Path, held_out: Sequence[str] = ()) -> GgufExport:
    write_gguf(out / GGUF_FILE, gguf_keys(engine), engine.chat_template)
    keys = read_gguf(out / GGUF_FILE)
    llama = LlamaCpp(keys)
    tests = _measure(engine, llama, [*awkward_texts(engine), *probe_texts(engine)])
    stride = 1 + sum(map(len, held_out)) // _MAX_CHARACTERS
    real = _measure(engine, llama, held_out[::stride]) if held_out else None
    warnings = []
    if (cause := _known_cause(engine)) or tests.differing or (real and real.differing):
        shares = [real.phrase("held-out passages")] if real and real.texts else []
        warnings.append(
            f"llama.cpp ({RELEASE}) gives other ids for {' and for '.join([*shares, tests.phrase('test texts')])}. "
            f"{cause}{SERVED}"
        )
    if misread := _misread(keys):
        warnings.append(
            f"llama.cpp ({RELEASE}) takes the text {', '.join(misread[:10])} for a control token or a byte, so a "
            "prompt that has it may get other ids, and a reply may end there. Train with a control token's name "
            "in --special-tokens, or without --no-split-by-whitespace."
        )
    if engine.eos_id is None:
        warnings.append("The tokenizer has no EOS, so llama.cpp takes some id for it. Import it with --eos-token.")
    return GgufExport(
        format="gguf",
        vocab_size=engine.vocab_size,
        read_back_with=["gguf"],
        texts_compared=tests.texts + (real.texts if real else 0),
        tokenizer_model=keys["model"],
        pre_tokenizer=keys.get("pre"),
        test_texts=tests,
        held_out=real,
        warnings=warnings,
    )


class LlamaCpp:
    """Encodes text that spells no control token."""

    def __init__(self, keys: Keys) -> None:
        names, kinds = keys["tokens"], [Kind(kind) for kind in keys["token_type"]]
        symbols = [
            (name, token_id)
            for token_id, (name, kind) in enumerate(zip(names, kinds, strict=True))
            if kind == Kind.USER or (kind == Kind.NORMAL and name in TAKEN_FOR_CONTROLS)
        ]
        self._symbols = sorted(symbols, key=lambda symbol: -len(symbol[0].encode()))
        self._engine = Engine(_merge_model(keys, kinds) if keys["model"] == "gpt2" else _piece_model(keys, kinds))
        self._words = _loose_pattern(_LOOSE_SPLITS[keys["pre"]]) if keys.get("pre") in _LOOSE_SPLITS else None

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        rows = [self._parts(text) for text in texts]
        encoded = iter(encode_texts(self._engine, [part for row in rows for part in row if isinstance(part, str)]))
        return [[i for part in row for i in (next(encoded) if isinstance(part, str) else [part])] for row in rows]

    def _parts(self, text: str) -> list[str | int]:
        """It cuts out the longest user symbol first, wherever that is, and not the leftmost."""
        parts: list[str | int] = [text]
        for symbol, token_id in (each for each in self._symbols if each[0] in text):
            parts = [cut for part in parts for cut in _cut_out(part, symbol, token_id)]
        if self._words is None:
            return parts
        return [word for part in parts for word in (self._words.findall(part) if isinstance(part, str) else [part])]


def _cut_out(part: str | int, symbol: str, token_id: int) -> list[str | int]:
    if isinstance(part, int):
        return [part]
    return [each for text in part.split(symbol) for each in (token_id, text)][1:]


def _loose_pattern(name: str) -> regex.Pattern[str]:
    """Its copies of o200k take marks for punctuation, and know the case of ASCII letters only."""
    pattern = PATTERNS[name].replace(r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[^\P{L}a-z]")
    return regex.compile(pattern.replace(r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", r"[^\P{L}A-Z]"))


def _merge_model(keys: Keys, kinds: list[Kind]) -> MergeModel:
    ids = {name: token_id for token_id, name in enumerate(keys["tokens"])}
    tokens = tuple(bytes_of_name(name) if kinds[i] == Kind.NORMAL else name.encode() for name, i in ids.items())
    pairs = (merge.split(" ") for merge in keys["merges"])
    merges = tuple((ids[left], ids[right], ids[left + right]) for left, right in pairs)
    return MergeModel(tokens, tuple(kinds), merges, _SPLITS.get(keys["pre"]), keys["pre"] in _WHOLE_WORDS)


def _piece_model(keys: Keys, kinds: list[Kind]) -> PieceModel:
    unigram = keys["model"] == "t5"
    kinds = [Kind.CONTROL if kind == Kind.USER or (kind == Kind.BYTE and unigram) else kind for kind in kinds]
    normalization = Normalization(add_dummy_prefix=keys["add_space_prefix"])
    pieces, scores = tuple(keys["tokens"]), tuple(keys["scores"])
    return PieceModel("unigram" if unigram else "bpe", pieces, scores, tuple(kinds), normalization)


def _measure(engine: Engine, llama: LlamaCpp, texts: Sequence[str]) -> Divergence:
    """A server takes the name of a control token for that token, so texts that spell one are left out."""
    names = [engine.token_bytes(token_id).decode() for token_id in engine.special_ids]
    texts = [texts[row] for row in comparable_rows(engine, texts) if not any(name in texts[row] for name in names)]
    differing = sum(a != b for a, b in zip(encode_texts(engine, texts), llama.encode(texts), strict=True))
    return Divergence(texts=len(texts), differing=differing)


def _misread(keys: Keys) -> list[str]:
    """Return the ordinary text that it takes for the name of a token. Its BPE merges two pieces into any name."""
    kinds = dict(zip(keys["tokens"], keys["token_type"], strict=True))
    pieces = {name for name, kind in kinds.items() if kind == Kind.NORMAL}
    bytes_ = [name for name, kind in kinds.items() if kind == Kind.BYTE and keys["model"] == "llama"]
    spelled = [name for name in bytes_ if any({name[:at], name[at:]} <= pieces for at in range(len(name)))]
    return [*sorted(pieces & TAKEN_FOR_CONTROLS), *spelled]


def _known_cause(engine: Engine) -> str:
    """Name a difference that holds whether or not the measured texts show it."""
    match engine.model:
        case PieceModel(model_type="unigram", byte_fallback=True):
            return "Its unigram has no byte fallback, so NUL and rare characters beyond ASCII become unknown. "
        case MergeModel(split="o200k" | "o200k-digits"):
            return "It cuts words at combining marks, as in Hindi and Thai, and not at capitals beyond ASCII. "
        case MergeModel(split="cl100k"):
            return "It cuts the whitespace that ends a text at its last line break. "
        case MergeModel(lossless=False):
            return "Both drop the bytes that have no token, but it does not merge across them. "
    return ""
