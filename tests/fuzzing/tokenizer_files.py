"""Damaged tokenizer files of each format, as `load_tokenizer` and `import` read them.

What is accepted must give the ids that the format's own library gives, and if it is lossless, decode to the text.
"""

import json
import shutil

from sentencepiece import sentencepiece_model_pb2

from tests.fuzzing.damage import damage_bytes, damage_json
from tests.tokenizer.families import FAMILIES, family_texts, metaspace, write_family
from tests.tokenizer.models import merge_model, piece_model, random_texts
from tokenmill import load_tokenizer
from tokenmill.tokenizer.agreement import comparable_rows
from tokenmill.tokenizer.encode.libraries import TokenizersLibrary, sentencepiece_ids
from tokenmill.tokenizer.engine import open_engine
from tokenmill.tokenizer.formats.export import export_tokenizer
from tokenmill.tokenizer.formats.hf_parts import added_token, description
from tokenmill.tokenizer.formats.importing import import_tokenizer
from tokenmill.tokenizer.formats.names import HF_FILE, INFO_FILE, SPM_FILE
from tokenmill.tokenizer.formats.save import save_tokenizer
from tokenmill.tokenizer.formats.sources import read_source
from tokenmill.tokenizer.formats.spm_file import spm_bytes
from tokenmill.tokenizer.history import History
from tokenmill.tokenizer.layout import Extras
from tokenmill.tokenizer.model import PieceModel
from tokenmill.tokenizer.options import ImportOptions

_TEXTS = [*random_texts(count=20), *family_texts(count=20)]
_WORDS = ["[UNK]", "[SEP]", "a", "b", "##a", "##b", "▁", "▁a"]
_OTHER_PIPELINES = {
    "wordpiece": {
        "normalizer": {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True, "lowercase": True},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 1], "cls": ["[SEP]", 1]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "vocab": {word: token_id for token_id, word in enumerate(_WORDS)},
            **{"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
        },
    },
    "unigram": {
        "pre_tokenizer": metaspace("always", split=True),
        "decoder": metaspace("always", split=True),
        "model": {"type": "Unigram", "unk_id": 0, "vocab": [[word, -1.5] for word in _WORDS]},
    },
}
_NEURO = {"merges": {"107_108": 266, "266_266": 267, "42_267": 268}, "next_merge_id": 269, "vocab_size": 1000}


class TokenizerFiles:
    def __init__(self, folder):
        pieces = {kind: piece_model(kind) for kind in ("unigram", "bpe")}
        pieces["lossy"] = piece_model("unigram", lossless=False, byte_fallback=False)
        for name, model in (*pieces.items(), ("bytes", merge_model(extras=Extras())), ("unsplit", merge_model(None))):
            save_tokenizer(model, folder / "ours" / name)
        History({"web": 3}).write(folder / "ours/bytes")
        for name, model in pieces.items():
            _write(folder / "spm" / name / "spiece.model", spm_bytes(model))
        for name in FAMILIES:
            write_family(name, folder / "hf" / name)
        for name, parts in _OTHER_PIPELINES.items():
            added = [added_token(token_id, _WORDS[token_id], special=True) for token_id in (0, 1)]
            _write(folder / "hf" / name / "tokenizer.json", description(added_tokens=added, **parts))
        listed = {"added_tokens_decoder": {"2": {"content": "</s>"}}, "chat_template": "{{ messages }}"}
        _write(folder / "hf/llama2/tokenizer_config.json", {"eos_token": "</s>", "model_max_length": 99, **listed})
        _write(folder / "hf/qwen2/config.json", {"eos_token_id": 2})
        for name in ("gemma", "deepseek3", "wordpiece", "unigram"):
            import_tokenizer(folder / "hf" / name, folder / "ours" / f"imported {name}", ImportOptions())
        _write(folder / "neuro/plain/neuro.json", _NEURO | {"sources_contributed": {"web": 3}})
        import_tokenizer(folder / "neuro/plain", folder / "ours/imported neuro", ImportOptions())
        export_tokenizer(folder / "ours/imported neuro", "tiktoken", folder / "ranks/plain")
        self._formats = [
            sorted((folder / name).iterdir()) for name in ("ours", "ours", "hf", "hf", "spm", "neuro", "ranks")
        ]

    def run(self, rng, folder):
        source = shutil.copytree(rng.choice(rng.choice(self._formats)), folder / "source")
        files = sorted(source.iterdir())
        [path] = rng.choices(files, [5 if file.name in ("tokenizer.json", "spm.model") else 1 for file in files])
        if rng.random() < 0.02:
            path.unlink()
        else:
            damage = {".json": damage_json, ".model": _damage_proto, ".tiktoken": _damage_lines}
            path.write_bytes(damage.get(path.suffix, damage_bytes)(rng, path.read_bytes()))
        if rng.random() < 0.2:
            import_tokenizer(source, folder / "imported", ImportOptions())
            source = folder / "imported"
        tokenizer = load_tokenizer(source)
        engine, rows = open_engine(source), tokenizer.encode_batch(_TEXTS, padding=False)["input_ids"]
        for text, ids in zip(_TEXTS, rows, strict=True):
            assert all(0 <= token < tokenizer.vocab_size for token in ids)
            assert tokenizer.decode(ids) == text or not engine.lossless, f"{text!r} decodes to another text."
        tokenizer.decode(range(tokenizer.vocab_size))
        comparable = comparable_rows(engine, _TEXTS)
        expected = _library_ids(source, engine, [_TEXTS[row] for row in comparable])
        is_ranks = any(source.glob("*.tiktoken"))
        for row, ids in zip(comparable, expected, strict=True) if expected else ():
            dropped = is_ranks and tokenizer.decode(ids) != _TEXTS[row]  # by tiktoken, where no pattern matches
            assert dropped or ids == rows[row], f"The library gives other ids for {_TEXTS[row]!r}."


def _library_ids(source, engine, texts):
    """Return None where the library refuses the files, as it may for damage to a part that has no say in the ids."""
    try:
        if not (source / INFO_FILE).exists():
            return read_source(source).original(texts)
        if isinstance(engine.model, PieceModel):
            return sentencepiece_ids(source / SPM_FILE, texts)
        return TokenizersLibrary(json.loads((source / HF_FILE).read_bytes())).encode(texts)
    except KeyboardInterrupt:
        raise
    except BaseException:  # a panic is no Exception
        return None


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())


def _damage_lines(rng, data):
    lines = data.splitlines()
    at = rng.choice([-1, -2, rng.randrange(len(lines))])
    token, rank = lines[at].split()
    odd = rng.choice([b"%s %d" % (token, rng.choice([0, 300, 60_000, 10**8])), b"A= " + rank, b"YWFhYQ== " + rank, b""])
    lines[at] = rng.choice([odd, damage_bytes(rng, lines[at])])
    return b"\n".join(lines)


def _damage_proto(rng, data):
    """Mostly change one field of a SentencePiece model, so that the damage gets past the parser."""
    if rng.random() < 0.25:
        return damage_bytes(rng, data)
    proto = sentencepiece_model_pb2.ModelProto.FromString(data)
    pieces = proto.pieces
    message = rng.choice(
        [proto.trainer_spec, proto.normalizer_spec, rng.choice(pieces[:9]), *rng.sample(list(pieces), 2)]
    )
    field = rng.choice([field for field, _ in message.ListFields()] * 8 + list(message.DESCRIPTOR.fields))
    match value := getattr(message, field.name):
        case _ if field.enum_type:
            value = rng.choice(field.enum_type.values).number
        case bool():
            value = not value
        case int():
            value = rng.choice([0, 1, 5, len(pieces), 2**31 - 1])
        case float():
            value = rng.choice([0.0, 0.1, 64.0, -29_999.0, 3e38, -3e38, float("nan"), float("inf")])
        case str():
            value = rng.choice(["", " ", "▁", "\0", "a b", "<0x41>", "<0xZZ>", "é" * 3000, value * 2, value[1:]])
        case bytes():
            value = damage_bytes(rng, value)
        case _:
            del pieces[rng.randrange(len(pieces)) :]
            return proto.SerializeToString()
    setattr(message, field.name, value)
    return proto.SerializeToString()
