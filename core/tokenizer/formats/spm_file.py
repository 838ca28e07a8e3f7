"""SentencePiece's .model file, to and from a PieceModel."""

import math
from pathlib import Path
from typing import Literal

import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from tokenmill.errors import InputError
from tokenmill.tokenizer.model import Kind, Normalization, PieceModel, Settings

_ModelProto = sentencepiece_model_pb2.ModelProto  # type: ignore[attr-defined]  # protobuf makes it on import
_TYPES = {"unigram": 1, "bpe": 2}
_ROLES = ("unk", "bos", "eos", "pad")
_KINDS = {int(kind): kind for kind in Kind}


def spm_bytes(model: PieceModel) -> bytes:
    """Serialise a model. The bytes hold no path and no time."""
    proto = _ModelProto()
    proto.ParseFromString(model.specs)
    for piece, score, kind in zip(model.pieces, model.scores, model.kinds, strict=True):
        proto.pieces.add(piece=piece, score=score, type=int(kind))
    trainer, normalizer = proto.trainer_spec, proto.normalizer_spec
    trainer.model_type = _TYPES[model.model_type]
    trainer.vocab_size = model.vocab_size
    trainer.byte_fallback = model.byte_fallback
    for role in _ROLES:
        name = model.settings.config.get(f"{role}_token")
        if name in model.pieces:
            setattr(trainer, f"{role}_id", model.pieces.index(name))
            setattr(trainer, f"{role}_piece", name)
    normalizer.name = model.normalization.name
    normalizer.precompiled_charsmap = model.normalization.charsmap
    normalizer.add_dummy_prefix = model.normalization.add_dummy_prefix
    normalizer.remove_extra_whitespaces = model.normalization.remove_extra_whitespaces
    return bytes(proto.SerializeToString(deterministic=True))


def read_spm(path: Path) -> PieceModel:
    """Read a model that the library itself accepts. Its settings name the BOS, EOS, pad and unknown tokens."""
    content = path.read_bytes()
    processor = sentencepiece.SentencePieceProcessor()
    try:
        processor.LoadFromSerializedProto(content)
    except (RuntimeError, ValueError, OSError) as error:
        raise InputError(f"{path}: not a whole SentencePiece model ({error}). Copy or download it again.") from error
    proto = _ModelProto()
    proto.ParseFromString(content)
    trainer, normalizer = proto.trainer_spec, proto.normalizer_spec
    if trainer.model_type not in _TYPES.values():
        raise InputError(f"{path}: a word or character model. Give a unigram or BPE model.")
    if trainer.treat_whitespace_as_suffix or not normalizer.escape_whitespaces:
        raise InputError(f"{path}: its pieces do not start with U+2581 for a space. Give a model whose pieces do.")
    entries = [(entry.piece, entry.score, _KINDS[entry.type]) for entry in proto.pieces]
    pieces, scores, kinds = zip(*entries, strict=True)
    if not all(isinstance(piece, str) for piece in pieces) or not all(map(math.isfinite, scores)):
        raise InputError(f"{path}: a piece is not UTF-8, or its score not a number. Copy or download it again.")
    ids = {role: getattr(processor, f"{role}_id")() for role in _ROLES}
    normalization = Normalization(
        normalizer.name,
        normalizer.precompiled_charsmap,
        normalizer.add_dummy_prefix,
        normalizer.remove_extra_whitespaces,
    )
    # What is kept of the rest leaves out the paths of the training run, and old self-tests that growth would falsify.
    proto.DiscardUnknownFields()
    for message, names in (
        (proto, ("pieces",)),
        (trainer, ("input", "model_prefix")),
        (normalizer, ("precompiled_charsmap", "normalization_rule_tsv")),
    ):
        for name in names:
            message.ClearField(name)
    settings = Settings({f"{role}_token": pieces[token_id] for role, token_id in ids.items() if token_id >= 0})
    model_type: Literal["unigram", "bpe"] = "unigram" if trainer.model_type == _TYPES["unigram"] else "bpe"
    return PieceModel(model_type, pieces, scores, kinds, normalization, settings, proto.SerializeToString())
