"""Growing a tokenizer.json with a pipeline of its own, such as those of T5, Llama 2 and Qwen.

Its normaliser and pre-tokenizer are left as they are, and the library cuts the words. Inside them lies a plain BPE or
unigram model, which grows like any other; its new entries are then appended to the file.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import orjson

from tokenmill.arrays.ragged import Ragged
from tokenmill.errors import CheckError, InputError
from tokenmill.tokenizer.encode.hf import COMPILES, HfTokenizer, hf_tokenizer, spelled_words
from tokenmill.tokenizer.formats.hf_parts import added_token, bytes_of_name, description, name_of_bytes
from tokenmill.tokenizer.model import SPACE_MARK, ForeignModel, Kind, MergeModel, Model, PieceModel
from tokenmill.tokenizer.vocabulary import vocabulary_of

_STEPS = ("normalizer", "pre_tokenizer")


def inner_model(model: Model | ForeignModel) -> Model:
    """Return the model that encodes a tokenizer's words, with the same ids. Raises InputError if it cannot grow."""
    if not isinstance(model, ForeignModel):
        return model
    file, vocabulary = model.description["model"], vocabulary_of(model)
    names = sorted(vocabulary.names, key=vocabulary.names.__getitem__)
    added = {token["id"] for token in model.description["added_tokens"]}
    unknown = file.get("unk_id", vocabulary.names.get(file.get("unk_token")))
    if unknown is None and file.get("byte_fallback"):  # such a model needs none, and transformers leaves it out
        unknown = vocabulary.names.get(model.settings.config.get("unk_token", ""))
    if reason := _obstacle(file, names, len(vocabulary.tokens), vocabulary.model_type, unknown):
        raise InputError(f"This tokenizer cannot grow: {reason}. Train a new one on the old and the new text together.")
    kinds = [Kind.CONTROL if token_id in added else Kind.NORMAL for token_id in range(len(names))]
    ids = vocabulary.names
    merges = [(ids[left], ids[right], ids[left + right]) for left, right in file.get("merges", ())]
    if vocabulary.model_type == "byte-bpe":
        return MergeModel(vocabulary.tokens, tuple(kinds), tuple(merges), None, settings=model.settings)
    for token_id, name in enumerate(names):
        if len(vocabulary.tokens[token_id]) == 1 and name.startswith("<0x"):
            kinds[token_id] = Kind.BYTE
    kinds[unknown] = Kind.UNKNOWN
    if file["type"] == "Unigram":
        scores = [float(score) for _, score in file["vocab"]]
        scores += [0.0] * (len(names) - len(scores))
    else:
        first = {merge[2]: rank for rank, merge in reversed(list(enumerate(merges)))}
        scores = [-1.0 - first.get(token_id, len(merges)) for token_id in range(len(names))]
    return PieceModel(
        "unigram" if file["type"] == "Unigram" else "bpe",
        tuple(names),
        tuple(scores),
        tuple(kinds),
        settings=model.settings,
    )


def _obstacle(file: Mapping[str, Any], names: list[str], size: int, model_type: str, unknown: int | None) -> str | None:
    if file["type"] not in ("BPE", "Unigram"):
        return f"it is a {file['type']} model, and only BPE and unigram models grow"
    if file.get("continuing_subword_prefix") or file.get("end_of_word_suffix") or file.get("dropout"):
        return "its merges mark the starts or ends of words, or are left out at random"
    if len(names) != size:
        return "some of its ids have no token, or share one"
    if model_type != "byte-bpe" and unknown is None:
        return "it has no unknown token"
    return None


def extended(parent: ForeignModel, old: int, child: Model) -> ForeignModel:
    """Append to a file the ids of its grown inner model, from `old` on."""
    file, known = dict(parent.description["model"]), vocabulary_of(parent).names
    names = sorted(known, key=known.__getitem__) + [_name(child, token_id) for token_id in range(old, child.vocab_size)]
    learned = [token_id for token_id in range(old, child.vocab_size) if child.kinds[token_id] == Kind.NORMAL]
    # The library numbers an added token that the model lacks after the model's last id, so the model must list all.
    if isinstance(child, PieceModel) and child.model_type == "unigram":
        lowest, listed = min(score for _, score in file["vocab"]), len(file["vocab"])
        scores = (
            score if kind == Kind.NORMAL else lowest for score, kind in zip(child.scores, child.kinds, strict=True)
        )
        file["vocab"] = [*file["vocab"], *[list(entry) for entry in zip(names, scores, strict=True)][listed:]]
    else:
        file["vocab"] = {name: token_id for token_id, name in enumerate(names)}
        file["merges"] = [*file["merges"], *_new_merges(child, names, learned)]
    controls = range(old + len(learned), child.vocab_size)
    added = [*parent.description["added_tokens"], *(added_token(i, names[i], special=True) for i in controls)]
    grown = {**parent.description, "model": file, "added_tokens": added}
    found = HfTokenizer(description(added_tokens=[], model=file)).encode([names[token_id] for token_id in learned])
    for token_id, ids in zip(learned, found, strict=True):
        if ids != [token_id]:
            raise CheckError(f"The tokenizers library would never give the new token {names[token_id]!r}. Lower --add.")
    return replace(parent, description=grown)


def _name(model: Model, token_id: int) -> str:
    if isinstance(model, PieceModel):
        return model.pieces[token_id]
    token = model.tokens[token_id]
    return name_of_bytes(token) if model.kinds[token_id] == Kind.NORMAL else token.decode()


def _new_merges(child: Model, names: list[str], learned: list[int]) -> list[list[str]]:
    if isinstance(child, MergeModel):
        return [[names[left], names[right]] for left, right, _ in child.merges[len(child.merges) - len(learned) :]]
    pieces = {name for name, kind in zip(names, child.kinds, strict=True) if kind == Kind.NORMAL}
    cuts = ([name[:at], name[at:]] for name in map(names.__getitem__, learned) for at in range(1, len(name)))
    return [cut for cut in cuts if pieces.issuperset(cut)]


def pipeline_of(model: ForeignModel) -> str:
    """Return, as JSON, the steps that come before the model."""
    return orjson.dumps({step: model.description[step] for step in _STEPS}).decode()


def library_words(pipeline: str, texts: Ragged, *, byte_level: bool) -> Ragged:
    """Return the stretches of text that the library would hand to its model, with plain spaces and bytes."""
    steps = orjson.loads(pipeline)
    words = spelled_words(steps, texts.strings()) if COMPILES else _words_by_step(steps, texts.strings(), byte_level)
    if byte_level:
        return words
    # A space that the pipeline leaves in place is not the one that pieces spell with U+2581.
    return Ragged.of_strings(part.replace(SPACE_MARK, " ") for word in words.strings() for part in word.split(" "))


def _words_by_step(steps: Mapping[str, Any], texts: list[str], byte_level: bool) -> Ragged:
    library = hf_tokenizer(description(added_tokens=[], model={"type": "BPE", "vocab": {}, "merges": []}, **steps))
    normalizer, splitter, words = library.normalizer, library.pre_tokenizer, []
    for text in texts:
        normalized = normalizer.normalize_str(text) if normalizer else text
        words += [word for word, _ in splitter.pre_tokenize_str(normalized)] if splitter else [normalized]
    return Ragged.of_bytes(list(map(bytes_of_name if byte_level else str.encode, words)))
