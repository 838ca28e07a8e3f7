"""A tokenizer as the `tokenizer.*` keys of a GGUF file with no tensors, which llama.cpp calls a vocabulary."""

from collections import Counter
from pathlib import Path
from typing import Any

from tokenmill.errors import InputError
from tokenmill.tokenizer.engine import Engine
from tokenmill.tokenizer.formats.hf_merges import token_names
from tokenmill.tokenizer.model import SCORE_STEP, SPACE_MARK, Kind, MergeModel, PieceModel

SERVED = (
    "llama.cpp gives our ids for --model-type bpe, for unigram with --no-byte-fallback, and for byte-bpe with "
    "--split-pattern qwen2, llama3 or gpt2."
)

_PREFIX = "tokenizer.ggml."
_TEMPLATE = "tokenizer.chat_template"

# llama.cpp knows split patterns only by the names of models. These are the nearest to ours.
_PRE_TOKENIZERS = {
    "gpt2": "gpt-2", "gpt2-digits": "smollm", "llama3": "dbrx", "cl100k": "dbrx", "qwen2": "qwen2",
    "qwen2-marks": "qwen35", "o200k": "gpt-4o", "o200k-digits": "tekken",
}  # fmt: skip

Keys = dict[str, Any]
"""By their names after "tokenizer.ggml.". `token_type` has the numbers of `Kind`."""


def gguf_keys(engine: Engine) -> Keys:
    """Raises InputError for a tokenizer that llama.cpp has no way to run."""
    model = engine.model
    if not isinstance(model, MergeModel | PieceModel):
        raise _refusal("it is no plain byte-level BPE or SentencePiece model, so try llama.cpp's own converter")
    keys = _merge_keys(model) if isinstance(model, MergeModel) else _piece_keys(model)
    name, count = Counter[str](keys["tokens"]).most_common(1)[0]
    if count > 1:
        raise _refusal(f"{count} of its tokens are spelled {name!r}")
    turn_end = engine.token_id("<|im_end|>") if "<|im_end|>" in (engine.chat_template or "") else None
    ids = {"bos": engine.bos_id, "eos": engine.eos_id, "eot": turn_end, "unknown": engine.unk_id}
    ids["padding"] = engine.pad_id
    if Kind.UNKNOWN in model.kinds:  # which an imported model's configuration need not name
        ids["unknown"] = model.kinds.index(Kind.UNKNOWN)
    keys |= {f"{role}_token_id": token_id for role, token_id in ids.items() if token_id is not None}
    return keys | {"add_bos_token": _starts_with_bos(engine), "add_eos_token": False}


def write_gguf(path: Path, keys: Keys, chat_template: str | None) -> None:
    import gguf

    writer = gguf.GGUFWriter(path, "llama")  # a vocabulary loads only under some architecture, and any will do
    for name, value in keys.items():
        if isinstance(value, list):
            writer.add_array(_PREFIX + name, value)
        else:
            add = {str: writer.add_string, bool: writer.add_bool, int: writer.add_uint32}[type(value)]
            add(_PREFIX + name, value)  # type: ignore[operator]
    if chat_template:  # llama.cpp's Jinja has no empty tuple, and would abort at the one in our ChatML
        writer.add_string(_TEMPLATE, chat_template.replace("{%- set parts = () -%}", "{%- set parts = [] -%}"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def read_gguf(path: Path) -> Keys:
    import gguf

    fields = gguf.GGUFReader(path).fields.items()
    return {name.removeprefix(_PREFIX): field.contents() for name, field in fields if name.startswith(_PREFIX)}


def _refusal(reason: str) -> InputError:
    return InputError(f"llama.cpp cannot run this tokenizer: {reason}. {SERVED}")


def _merge_keys(model: MergeModel) -> Keys:
    if model.split not in _PRE_TOKENIZERS:
        lacks = f'the split pattern "{model.split}"' if model.split else "a way to leave text unsplit"
        grown = ", which `grow --no-join-marks` avoids" if lacks.endswith('-marks"') else ""
        raise _refusal(f"it lacks {lacks}{grown}")
    if not model.merges:
        raise _refusal("it needs at least one merge")
    names = token_names(model)
    pre = _PRE_TOKENIZERS[model.split]
    return {
        "model": "gpt2",
        "pre": "llama-bpe" if pre == "dbrx" and model.whole_words else pre,
        "tokens": names,
        "token_type": list(map(int, model.kinds)),
        "merges": [f"{names[left]} {names[right]}" for left, right, _ in model.merges],
    }


def _piece_keys(model: PieceModel) -> Keys:
    if not model.normalization.lossless:
        raise _refusal("it does not normalise text as sentencepiece does")
    if model.model_type == "bpe" and not model.byte_fallback:
        raise _refusal("its BPE needs byte fallback")
    if model.model_type == "unigram" and any(score % SCORE_STEP for score in model.scores):
        raise _refusal("it adds the scores of an imported unigram model more exactly, and so breaks ties otherwise")
    pieces, scores, kinds = list(model.pieces), list(map(float, model.scores)), list(model.kinds)
    normal = {piece: score for piece, score, kind in zip(pieces, scores, kinds, strict=True) if kind == Kind.NORMAL}
    unknown_score = min(normal.values(), default=0) - 10  # as sentencepiece has it
    for token_id, piece in enumerate(model.pieces):
        if kinds[token_id] == Kind.USER:  # it is sought in the text before spaces are marked
            pieces[token_id] = piece.replace(SPACE_MARK, " ")
        elif kinds[token_id] == Kind.BYTE and model.model_type == "unigram":
            # Its unigram has no byte fallback, but an ASCII byte can pass for a piece.
            character = chr(int(piece[1:-1], 16))
            if "\0" < character < "\x80" and character != " " and character not in model.pieces:
                pieces[token_id], scores[token_id], kinds[token_id] = character, unknown_score, Kind.NORMAL
    return {
        "model": "llama" if model.model_type == "bpe" else "t5",
        "tokens": pieces,
        "token_type": list(map(int, kinds)),
        "scores": scores,
        "add_space_prefix": model.normalization.add_dummy_prefix,
        "remove_extra_whitespaces": False,
    }


def _starts_with_bos(engine: Engine) -> bool:
    """Tell whether Hugging Face puts a BOS in front of a prompt, as only an imported tokenizer may ask it to."""
    processor = engine.model.settings.pipeline.get("post_processor") or {}
    firsts = (step["single"][0] for step in processor.get("processors", [processor]) if step.get("single"))
    names = [first["SpecialToken"]["id"] for first in firsts if "SpecialToken" in first]
    return engine.config.get("bos_token") in names
