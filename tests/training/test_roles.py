"""One's own BOS, EOS and pad tokens."""

import json
from pathlib import Path

import pytest
import sentencepiece
import tokenizers

from tests.chat.sharded import Sharded
from tests.fixtures.corpora import BUILD_FLAGS, prose, write_jsonl
from tests.fixtures.datasets import documents_by_split
from tests.training.test_models import LIBRARY, NATIVE, checked, train
from tokenmill import InputError, load_tokenizer
from tokenmill.training.options import TrainOptions

ROLES = ("bos", "eos", "pad")


def role_ids(tokenizer):
    return [getattr(tokenizer, f"{role}_id") for role in ROLES]


@pytest.mark.parametrize("kind", [*NATIVE, LIBRARY[1]])
def test_every_file_has_the_spelling_and_text_never_gives_the_id(kind, tmp_path):
    names = ["ACME", "</s>", "[PAD]"]  # the first is a frequent word, which would otherwise be learned
    model = train(kind, size=700, **{f"{role}_token": name for role, name in zip(ROLES, names, strict=True)})
    tokenizer, ids = checked(model, tmp_path), [1, 2, 0] if kind[1] == "byte-bpe" else [2, 3, 0]
    assert (role_ids(tokenizer), tokenizer.vocab_size) == (ids, 700)
    assert not set(ids) & set(tokenizer.encode("".join(names)))
    assert list(map(tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).token_to_id, names)) == ids
    config, generation = (json.loads((tmp_path / f"{n}_config.json").read_text()) for n in ("tokenizer", "generation"))
    assert [config[f"{role}_token"] for role in ROLES] == names
    assert [generation[f"{role}_token_id"] for role in ROLES] == [ids[0], [ids[1], 5], 0]
    if kind[1] != "byte-bpe":
        stock = sentencepiece.SentencePieceProcessor(str(tmp_path / "spm.model"))
        assert [stock.bos_id(), stock.eos_id(), stock.pad_id()] == ids


@pytest.mark.parametrize(
    ("names", "piece_ids", "byte_ids"),
    [
        (["<|end|>"] * 3, [3, 3, 3], [2, 2, 2]),
        ([None, None, "<|eos|>"], [2, 3, 3], [1, 2, 2]),
        (["<|eos|>", "<s>", None], [2, 3, 0], [1, 2, 0]),
        ([None, "<|im_end|>", "<|tool|>"], [2, 5, 0], [1, 5, 0]),
    ],
)
@pytest.mark.parametrize("kind", NATIVE[1:])
def test_roles_may_share_a_token_and_no_other_id_moves(kind, names, piece_ids, byte_ids, tmp_path):
    roles = {f"{role}_token": name for role, name in zip(ROLES, names, strict=True)}
    tokenizer = checked(train(kind, prose(5), 300, special_tokens=["<|tool|>"], **roles), tmp_path)
    assert role_ids(tokenizer) == (byte_ids if kind[1] == "byte-bpe" else piece_ids)
    assert (tokenizer.vocab_size, tokenizer.token_id("<think>")) == (300, 6)
    if kind[1] == "bpe":
        assert role_ids(load_tokenizer(tmp_path / "spm.model")) == piece_ids
    turns = [{"role": "user", "content": "say <|end|>"}, {"role": "assistant", "content": "<|im_end|> no"}]
    chat = Sharded(tmp_path, tmp_path, [turns])
    trained = [token for token, mask in zip(*chat.row(0), strict=True) if mask]
    assert (trained, chat.problems()) == ([*tokenizer.encode("<|im_end|> no"), 5, *tokenizer.encode("\n")], [])


@pytest.mark.parametrize(
    ("name", "message"),
    [("$", "two or more"), ("", "cannot be a token"), ("<|unk|>", "no other role"), ("<think>", "two ids")],
)
@pytest.mark.parametrize("model_type", ["unigram", "byte-bpe"])
def test_an_unusable_spelling_is_refused_before_any_work(model_type, name, message):
    with pytest.raises(InputError, match=message):
        TrainOptions(model_type=model_type, eos_token=name).resolved()


def test_they_reach_shards_growth_exports_and_show(cli, corpus, tmp_path):
    flags = "--bos-token START --eos-token </s> --pad-token </s> --special-tokens <|a|>,<|b\\,c|> --on-shortfall repeat"
    built = cli("build", corpus, "--name", "web", "--model-type", "byte-bpe", "--bos", *BUILD_FLAGS, *flags.split())
    assert {(ids[0], ids[-1]) for ids in documents_by_split(built["dataset"]["path"])["train"]} == {(1, 2)}
    assert cli("reproduce", "tokenizer/web")["passed"]

    cli("grow", "web", write_jsonl(tmp_path / "new.jsonl", [f"START\n{n}" for n in range(50)]), "--source", "new")
    listed = {token["token"]: (token["id"], token["roles"]) for token in cli("show", "tokenizer/web")["special_tokens"]}
    assert [listed[name] for name in ("START", "</s>", "<|a|>", "<|b,c|>")] == [
        (1, ["bos"]), (2, ["eos", "pad"]), (998, []), (999, []),
    ]  # fmt: skip
    assert ["2", "</s>", "eos,", "pad"] in map(str.split, cli.run("show", "tokenizer/web").stdout.splitlines())

    exported = Path(cli("export", "tokenizer/web", "--format", "tiktoken")["export"]["path"])
    again = load_tokenizer(exported / "tokenizer.tiktoken")
    assert (role_ids(again), 1 in again.encode("START")) == ([1, 2, 2], False)
