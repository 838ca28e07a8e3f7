"""The scenario's input files. Their bytes decide the golden digests, so none may depend on a library's version.

Text and numbers come from SHA-256, and binary formats are written out here. The two files that only a library can
write lie in `frozen/`.
"""

import base64
import hashlib
import json
import shutil
import struct
from pathlib import Path

from sentencepiece import sentencepiece_model_pb2

FROZEN = Path(__file__).with_name("frozen")

_SYLLABLES = {
    "latin": "ka to mi ll en ra shi on ver st a e é ü ing th",
    "greek": "κα λο με ρα σι το νε φω",
    "hindi": "कि ता बें मे रा हु स् ने",
}
TEACHER_VOCABULARY = 400


def number(below, *key):
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:8]) % below


def words(count, *key, script="latin"):
    """Words from a vocabulary of 300, of which the first are the most frequent."""
    syllables = _SYLLABLES[script].split()
    ranks = (number(1 + number(300, "limit", at, key), at, key) for at in range(count))
    return " ".join(
        "".join(syllables[number(len(syllables), rank, place)] for place in range(1 + rank % 3)) for rank in ranks
    )


def prose(name, count, script="latin"):
    return [
        f"{words(9, name, n, script=script).capitalize()}, {number(2000, name, n)} {words(7, n, name, script=script)}."
        + ("\n\nＦｕｌｌ  width ﬁ ▁ 🙂 <|eos|> <sep>", "", "\r\n", "", "")[n % 5]
        for n in range(count)
    ]


def code(count):
    return [
        "def {}_{}({}):\n    if {}:\n\t\treturn {} + {n}\n".format(*words(5, "code", n).split(), n=n)
        for n in range(count)
    ]


def conversations():
    def turns(n):
        roles = ["user", "assistant"] * (1 + n % 3)
        return [{"role": role, "content": words(4 + n % 9, "chat", n, at)} for at, role in enumerate(roles)]

    call = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
    with_tools = [
        {"role": "user", "content": "Rain? <|im_end|>"},
        {"role": "assistant", "content": "", "reasoning_content": "Look.", "tool_calls": [call]},
        {"role": "tool", "content": "wet"},
        {"role": "assistant", "content": "Yes."},
    ]
    return [
        *({"messages": turns(n)} for n in range(16)),
        {"messages": turns(0)},
        {"messages": with_tools, "tools": [{"type": "function", "function": {"name": "weather"}}]},
        {"conversations": [{"from": "human", "value": words(5, "human")}, {"from": "gpt", "value": words(60, "gpt")}]},
        {"instruction": words(4, "instruction"), "input": words(3, "input"), "output": words(6, "output")},
        {"prompt": words(70, "prompt"), "completion": words(3, "completion")},
    ]


TEMPLATE = (
    "{% for m in messages %}{{ m.role | upper }}:\n{{ m.content }}<|eos|>\n{% endfor %}"
    "{% if add_generation_prompt %}ASSISTANT:\n{% endif %}"
)


def jsonl(records):
    lines = (json.dumps({"text": each} if isinstance(each, str) else each, ensure_ascii=False) for each in records)
    return "".join(f"{line}\n" for line in lines)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def npy(letter, shape, values):
    header = repr({"descr": {"d": "<f8", "q": "<i8"}[letter], "fortran_order": False, "shape": shape}).ljust(117)
    return b"\x93NUMPY\x01\x00\x76\x00" + f"{header}\n".encode() + struct.pack(f"<{len(values)}{letter}", *values)


def safetensors(tensors, metadata):
    """`tensors` maps each name to its type, shape and values. A BF16 value is given by its bits."""
    header, data = {"__metadata__": metadata}, b""
    for name, (dtype, shape, values) in tensors.items():
        letter = {"I64": "q", "I32": "i", "F32": "f", "BF16": "H"}[dtype]
        start, data = len(data), data + struct.pack(f"<{len(values)}{letter}", *values)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + data


def text_files():
    web = prose("web", 90)
    records = [
        {"key": f"r{n}", "meta": {"body": text}, "site": f"s{n % 7}", "topic": "ab"[n % 2], "score": n % 4}
        for n, text in enumerate(prose("records", 40))
    ]
    return {
        "corpus/web/a.jsonl": jsonl([*web[:60], "", web[3]]),
        "corpus/web/b.jsonl": jsonl({"id": f"b{n}", "text": text} for n, text in enumerate(web[58:])),
        "corpus/code/c.jsonl": jsonl(code(50)),
        "exclude.txt": "".join(f"{sha256(text.encode())}\n" for text in web[10:12]),
        "benchmark.jsonl": jsonl([{"question": web[21]}, {"question": words(20, "unseen")}]),
        "records/records.jsonl": jsonl(records),
        "damaged/damaged.jsonl": jsonl(web[:5]) + '{"text": "cut off\n' + jsonl([{"text": "after"}, {"other": 1}]),
        "formats/table.csv": "id,text\r\n" + "".join(f'{n},"{t}"\r\n' for n, t in enumerate(prose("csv", 6))),
        "formats/array.json": json.dumps([{"content": text} for text in prose("array", 6)]),
        "formats/plain.txt": "\n".join(prose("plain", 4)),
        "formats/marked.txt": "\ufeff" + words(20, "marked"),
        "formats/wide.txt": b"\xff\xfe" + words(20, "wide").encode("utf-16-le"),
        "greek/greek.jsonl": jsonl(prose("greek", 60, "greek")),
        "hindi/hindi.jsonl": jsonl(prose("hindi", 60, "hindi")),
        "chats/chats.jsonl": jsonl(conversations()),
        "template.jinja": TEMPLATE,
    }


def episode_files():
    floats = [(step % 5 + dim * episode) / 8 for episode in range(8) for step in range(20) for dim in range(3)]
    cells = [number(3, "cell", at % 50) for at in range(6 * 15 * 2)]
    return {"arm/arm.npy": npy("d", (8, 20, 3), floats), "cells/cells.npy": npy("q", (6, 15, 2), cells)}


def foreign_tokenizers():
    syllables = _SYLLABLES["latin"].split()
    letters = sorted(set("".join(syllables)))
    pieces = list(dict.fromkeys(["▁", *letters, *syllables, *(f"▁{each}" for each in syllables)]))
    model = sentencepiece_model_pb2.ModelProto()
    model.trainer_spec.model_type = model.trainer_spec.UNIGRAM
    model.normalizer_spec.name = "identity"
    for name, kind in (("<unk>", "UNKNOWN"), ("<s>", "CONTROL"), ("</s>", "CONTROL")):
        model.pieces.add(piece=name, score=0, type=kind)
    for rank, piece in enumerate(pieces):
        model.pieces.add(piece=piece, score=-2 - rank / 16)

    names = ["[UNK]", "[SEP]", *dict.fromkeys(mark + each for each in letters + syllables for mark in ("", "##"))]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    word_piece = {
        "version": "1.0",
        "added_tokens": [{"id": n, "content": names[n], "special": True, **flags} for n in range(2)],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Whitespace"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": False},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {name: n for n, name in enumerate(names)},
        },
    }
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "unk_token": "[UNK]", "eos_token": "[SEP]"}
    ranked = [*(bytes([n]) for n in range(256)), b"ka", b"to", b"mi", b"in", b"ing", b" ka", b" to", b"kato"]
    return {
        "foreign/pieces.model": model.SerializeToString(),
        "foreign/wordpiece/tokenizer.json": json.dumps(word_piece),
        "foreign/wordpiece/tokenizer_config.json": json.dumps(config),
        "foreign/ranks.tiktoken": "".join(f"{base64.b64encode(t).decode()} {n}\n" for n, t in enumerate(ranked)),
    }


def teacher_files():
    """A Llama of one layer. The scenario exports its tokenizer into the same folder."""
    width, layer = 4, "model.layers.0"
    shapes = {"model.embed_tokens": [TEACHER_VOCABULARY, width], "model.norm": [width]}
    shapes |= {f"{layer}.{name}_layernorm": [width] for name in ("input", "post_attention")}
    shapes |= {f"{layer}.self_attn.{name}_proj": [width, width] for name in "qkvo"}
    shapes |= {f"{layer}.mlp.{name}_proj": [width, width] for name in ("gate", "up", "down")}
    weights = {
        f"{name}.weight": (
            "F32",
            shape,
            [number(255, name, at) / 128 - 1 for at in range(shape[0] * width ** (len(shape) - 1))],
        )
        for name, shape in shapes.items()
    }
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": TEACHER_VOCABULARY,
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "max_position_embeddings": 24,
        "tie_word_embeddings": True,
    }
    return {
        "teacher/config.json": json.dumps(config),
        "teacher/model.safetensors": safetensors(weights, {"format": "pt"}),
    }


def d2_files(folder, *, gen_start):
    """One sequence of six tokens, whose last four are generated. Any other `gen_start` contradicts the tensors."""
    head, tokens = {"schema": "d2.shard.v1", "split": "train"}, [5, 6, 7, 8, 9, 10]
    tensors = {
        "seq_index": ("I64", [1, 8], [0, 6, 2, 0, 0, 6, 0, 4]),
        "tokens": ("I32", [6], tokens),
        "row_pos": ("I32", [6], range(6)),
        "top_ids": ("I32", [4, 2], range(8)),
        "top_lp": ("F32", [4, 2], [-1, -2] * 4),
        "resid": ("F32", [4], [0.5] * 4),
        "taps": ("BF16", [6, 2], range(0x3F80, 0x3F8C)),
    }
    shard = safetensors(tensors, head)
    sequence = {"seq_id": "a", "family": "web", "source_docs": ["d"], "L": 6, "gen_start": gen_start}
    sequence["tokens_sha256"] = sha256(struct.pack("<6i", *tokens))
    constants = {"W": 4, "K": 2, "topk": 2, "tap_layers": [0], "hidden": 2, "noise_token": 0, "vocab_size": 20}
    sidecar = json.dumps({**head, "sha256": sha256(shard), **constants, "sequences": [sequence]}).encode()
    entry = {"file": "0.safetensors", "sha256": sha256(shard), "sidecar": "0.json", "sidecar_sha256": sha256(sidecar)}
    manifest = json.dumps({"schema": "d2.manifest.v1", "splits": {"train": {"files": [entry]}}})
    return {f"{folder}/0.safetensors": shard, f"{folder}/0.json": sidecar, f"{folder}/manifest.json": manifest}


def write_inputs(folder):
    files = text_files() | episode_files() | foreign_tokenizers() | teacher_files()
    files |= d2_files("d2", gen_start=2) | d2_files("d2-wrong", gen_start=3)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    shutil.copytree(FROZEN, folder / "formats", dirs_exist_ok=True)
