"""Parents whose tokenizer.json has steps that only the tokenizers library runs."""

import pytest
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from tests.fixtures.corpora import prose
from tests.growth.texts import GREEK, grown, language, saved
from tests.tokenizer.models import piece_model, random_texts
from tokenmill.arrays.ragged import Ragged
from tokenmill.errors import InputError
from tokenmill.growth.grow import Parent
from tokenmill.growth.old_pieces import old_pieces
from tokenmill.tokenizer.agreement import check_agreement, check_tokenizer
from tokenmill.tokenizer.formats.importing import import_tokenizer
from tokenmill.tokenizer.formats.save import describe
from tokenmill.tokenizer.model import ForeignModel
from tokenmill.tokenizer.options import ImportOptions

QUIET = {"vocab_size": 500, "show_progress": False}


def like_qwen():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer, tokenizer.decoder = normalizers.NFC(), decoders.ByteLevel()
    steps = pre_tokenizers.Split(Regex(r" ?\S+|\s"), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(list(steps))
    return tokenizer, trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **QUIET)


def like_llama():
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return tokenizer, trainers.BpeTrainer(special_tokens=["<unk>"], **QUIET)


def like_t5():
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return tokenizer, trainers.UnigramTrainer(special_tokens=["<unk>"], unk_token="<unk>", **QUIET)


def like_bert():
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer, trainers.WordPieceTrainer(special_tokens=["[UNK]"], **QUIET)


def imported(make, tmp_path):
    tokenizer, trainer = make()
    tokenizer.train_from_iterator(prose(60), trainer)
    tokenizer.add_special_tokens(["<|end|>"])  # these two get ids after the model's own
    tokenizer.add_tokens(["<tool>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "0").mkdir()
    import_tokenizer(tmp_path / "tokenizer.json", tmp_path / "0", ImportOptions())
    return tokenizer, Parent.read(tmp_path / "0", "sha256:0")


@pytest.mark.parametrize("make", [like_qwen, like_llama, like_t5])
def test_the_model_inside_grows_twice_and_the_pipeline_stays(tmp_path, make):
    before, parent = imported(make, tmp_path)
    assert parent.foreign
    for generation, texts in enumerate((language(), language(GREEK)), 1):
        folder, size = tmp_path / str(generation), before.get_vocab_size()
        child = grown(
            parent,
            {f"s{generation}": [*texts, *["<tool> <|end|>"] * 99]},
            add=200,
            special_tokens=[f"<|{generation}|>"],
        )
        child.save(parent, folder)
        after, again = Tokenizer.from_file(str(folder / "tokenizer.json")), Parent.read(folder, f"sha256:{generation}")
        assert after.get_vocab().items() > before.get_vocab().items()
        assert after.encode(f"<|{generation}|>").ids == [size + 200] == [after.get_vocab_size() - 1]
        assert not any(b"tool" in token for token in child.tokens)
        ids = after.encode(texts[0]).ids
        assert after.decode(ids) == texts[0]
        assert len(ids) < 3 * len(texts[0].split())
        assert after.encode("the return <tool> value").ids == before.encode("the return <tool> value").ids
        assert len(old_pieces(parent.model, again.model)) == 201
        assert (
            again.words().count(Ragged.of_strings(texts)).to_dict()
            == parent.words().count(Ragged.of_strings(texts)).to_dict()
        )
        check_agreement(folder, texts[:9])
        before, parent = after, again
    assert check_tokenizer(parent.folder, []).sources == {"s1": 200, "s2": 200}


@pytest.mark.parametrize("model_type", ["bpe", "unigram"])
def test_byte_fallback_stays_for_characters_that_were_not_learned(tmp_path, model_type):
    parent = saved(ForeignModel(describe(piece_model(model_type))[0]), tmp_path / "parent")
    grown(parent, [*language(), *random_texts()], add=200).save(parent, tmp_path / "child")
    before, after = (Tokenizer.from_file(str(tmp_path / name / "tokenizer.json")) for name in ("parent", "child"))
    text = language(seed=1)[0] + " Ж"
    assert after.decode(after.encode(text).ids) == text
    assert 5 * len(after.encode(text)) < len(before.encode(text))


def test_wordpiece_is_refused_with_the_reason(tmp_path):
    with pytest.raises(InputError, match="cannot grow: it is a WordPiece model"):
        imported(like_bert, tmp_path)
