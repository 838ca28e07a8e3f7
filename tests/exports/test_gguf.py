"""GGUF vocabularies in the real llama.cpp: it gives our ids, or else the export says how often it does not."""

import random
import subprocess
from dataclasses import replace

import pytest

from tests.fixtures.corpora import code, prose
from tests.tokenizer.models import MODELS, merge_model, random_texts
from tokenmill.arrays.ragged import Ragged
from tokenmill.errors import InputError
from tokenmill.tokenizer.agreement import AWKWARD, encode_texts
from tokenmill.tokenizer.engine import Engine, open_engine
from tokenmill.tokenizer.formats.gguf_file import read_gguf
from tokenmill.tokenizer.formats.llama_cpp import GGUF_FILE, LlamaCpp, export_gguf
from tokenmill.tokenizer.model import Normalization
from tokenmill.training.native import train_native
from tokenmill.training.options import TrainOptions
from tokenmill.training.rules import WordRules, piece_model
from tokenmill.training.spanning import train_spanning

SCRIPTS = [
    "Το ποτάμι περνά κάτω από τη Γέφυρα.", "Река течёт под СтарымМостом, и МЫ идём домой.",
    "河水从桥下流过，我们回家。", "Über die Straße, ÇA coûte 1.234,56 €",
    "川は橋の下を流れ、カラスが鳴く。", "강물이 다리 아래로 흐른다.", "नदी पुल के नीचे बहती है।", "নদী সেতুর নিচে বয়ে যায়।",
    "ஆறு பாலத்தின் கீழ் ஓடுகிறது.", "แม่น้ำไหลผ่านใต้สะพาน", "يَجْري النهرُ تحت الجسر ١٢٣٤.", "הַנָּהָר זורם מתחת לגשר.",
    "მდინარე ხიდის ქვეშ მიედინება.", "ወንዙ በድልድዩ ስር ይፈሳል።", "Dòng sông chảy dưới cầu.",
    "I'LL say it's 2024/12/31... 🙂👩‍👩‍👧\r\n\r\n\tdone  \n  ", "a\u00a0\u00a0b\u3000c\u2028d\u0085e\x0b\x0c\x1c  7",
]  # fmt: skip
TRAINING = [*SCRIPTS * 8, *prose(20), *code(10)]


def mixed(count):
    rng = random.Random(0)
    parts = [text[at : at + 4] for text in [*SCRIPTS, *AWKWARD[:20]] for at in range(len(text))] + ["<think>", "x y"]
    return ["".join(rng.choices(parts, k=rng.randint(1, 12))) for _ in range(count)]


TEXTS = [*SCRIPTS, *AWKWARD, *mixed(300), *prose(30)[20:], *code(14)[10:], "".join(map(chr, range(128)))]


def trained(**settings):
    options = TrainOptions(**{"character_coverage": 1, "user_symbols": ["x y"], **settings})
    counts = WordRules.of(options).count(passages := Ragged.of_strings(TRAINING))
    if options.split_by_whitespace:
        return Engine(train_native(counts, options, 1400)[0])
    return Engine(train_spanning(counts, [(passages, None)], options, 1400)[0])


@pytest.fixture
def served(llama_tokenize, tmp_path):
    """Export a tokenizer, and check what the export says of llama.cpp against llama.cpp."""

    def served(engine, texts=TEXTS):
        controls = {engine.token_bytes(token_id).decode(): token_id for token_id in sorted(engine.special_ids)}
        left_out = [*controls, *"▁" * (engine.model_type != "byte-bpe")]
        texts = [text for text in texts if text and not any(name in text for name in left_out)]
        details = export_gguf(engine, tmp_path, texts)
        real = llama_tokenize(tmp_path / GGUF_FILE, texts, *controls.popitem())
        restated = LlamaCpp(read_gguf(tmp_path / GGUF_FILE)).encode(texts)
        assert [text for text, one, other in zip(texts, real, restated, strict=True) if one != other] == []
        differing = sum(one != other for one, other in zip(real, encode_texts(engine, texts), strict=True))
        assert (details.held_out.texts, details.held_out.differing) == (len(texts), differing)
        return details

    return served


@pytest.mark.parametrize(
    "settings",
    [
        {"model_type": "bpe"},
        {"model_type": "bpe", "bos_token": "<|go|>", "eos_token": "<|im_end|>", "split_digits": True},
        {"model_type": "bpe", "split_by_whitespace": False},
        {"model_type": "unigram", "byte_fallback": False},
        {"model_type": "unigram", "byte_fallback": False, "split_by_whitespace": False},
        {"model_type": "byte-bpe", "split_pattern": "qwen2", "whole_characters": True},
        {"model_type": "byte-bpe", "split_pattern": "llama3"},
        {"model_type": "byte-bpe", "split_pattern": "gpt2"},
        {"model_type": "byte-bpe", "split_pattern": "gpt2", "split_digits": True},
    ],
    ids=str,
)
def test_the_settings_that_we_name_give_our_ids(served, settings):
    details = served(trained(**settings))
    assert (details.held_out.differing, details.warnings) == (0, [])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model_type": "unigram"}, "no byte fallback"),
        ({"model_type": "byte-bpe"}, "combining marks"),
        ({"model_type": "byte-bpe", "split_digits": True}, "combining marks"),
        ({"model_type": "byte-bpe", "split_pattern": "cl100k"}, "whitespace that ends"),
    ],
    ids=str,
)
def test_other_ids_are_told_with_their_share(served, settings, cause):
    details = served(trained(**settings))
    (warning,), found = details.warnings, details.held_out
    assert found.differing and f"{found.differing} of {found.texts} held-out passages" in warning
    assert cause in warning and "--split-pattern qwen2" in warning


def test_user_symbols_that_overlap_are_told(served):
    details = served(trained(model_type="bpe", user_symbols=["y.", "..."]), ["why... not", "y. ..."])
    assert details.held_out.differing == 1 and details.warnings


@pytest.mark.parametrize(
    ("name", "merged"), [("</s>", [">.", "</", "s>", "</s>"]), ("<0x41>", ["<0", "<0x", "41", "41>"])]
)
def test_text_that_it_takes_for_a_name_is_told(llama_tokenize, tmp_path, name, merged):
    pieces = [*merged, *sorted({*name, "."})]
    engine = Engine(piece_model(TrainOptions(model_type="bpe"), pieces, [-1.0 - at for at in range(len(pieces))]))
    assert any(f"takes the text {name}" in warning for warning in export_gguf(engine, tmp_path).warnings)
    real = llama_tokenize(tmp_path / GGUF_FILE, [f"{name}."], "<|eos|>", engine.eos_id)
    assert real != encode_texts(engine, [f"{name}."])


def test_a_unigram_keeps_all_of_ascii(served):
    assert served(Engine(MODELS["unigram"]()), ["".join(map(chr, range(1, 128)))]).held_out.differing == 0


@pytest.mark.parametrize("name", ["bpe", "unigram-unk"])
def test_pieces_whose_scores_tie(served, name):
    assert served(Engine(MODELS[name]()), random_texts()).warnings == []


def test_an_imported_bpe_with_a_space_in_front(served):
    model = replace(trained(model_type="bpe").model, normalization=Normalization(add_dummy_prefix=True))
    assert served(Engine(model), SCRIPTS).held_out.differing == 0
    (warning,) = served(Engine(model)).warnings  # it also puts one after each user symbol
    assert "gives other ids" in warning


def test_a_prompt_gets_the_bos_that_hugging_face_gives_it(llama_tokenize, tmp_path):
    model, single = merge_model("qwen2"), [{"SpecialToken": {"id": "<|bos|>"}}, {"Sequence": {"id": "A"}}]
    pipeline = {"post_processor": {"type": "Sequence", "processors": [{"type": "ByteLevel"}, {"single": single}]}}
    engine = Engine(replace(model, settings=replace(model.settings, pipeline=pipeline)))
    export_gguf(engine, tmp_path)
    (ids,) = llama_tokenize(tmp_path / GGUF_FILE, ["abc"], "<|eos|>", engine.eos_id, flags=())
    assert ids == [engine.bos_id, *encode_texts(engine, ["abc"])[0]]


@pytest.mark.parametrize(("split", "whole_words"), [("qwen2-marks", False), ("llama3", True)])
def test_patterns_that_only_imported_or_grown_tokenizers_have(served, split, whole_words):
    model = replace(trained(model_type="byte-bpe").model, split=split, whole_words=whole_words)
    assert served(Engine(model)).warnings == []


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda: merge_model("code-safe"), 'lacks the split pattern "code-safe"'),
        (lambda: trained(model_type="byte-bpe", split_by_whitespace=False).model, "lacks the split pattern"),
        (lambda: merge_model("gpt2-marks"), "--no-join-marks"),
        (MODELS["byte-bpe-unsplit"], "unsplit"),
        (MODELS["bpe-unk"], "needs byte fallback"),
        (lambda: replace(MODELS["unigram"](), normalization=Normalization(remove_extra_whitespaces=True)), "normalise"),
        (lambda: replace(model := MODELS["unigram"](), scores=(-0.1,) * model.vocab_size), "breaks ties"),
        (lambda: merge_model().with_merges([merge_model().merges[0][:2]]), "2 of its tokens"),
        (lambda: replace(merge_model(), merges=()), "at least one merge"),
    ],
)
def test_what_it_cannot_run_is_refused(tmp_path, model, reason):
    with pytest.raises(InputError, match=f"{reason}.*--model-type bpe"):
        export_gguf(Engine(model()), tmp_path)


def test_it_can_render_our_chat_template(llama_programs, tmp_path):
    """It renders conversations to find where the template puts reasoning and calls."""
    export_gguf(Engine(merge_model("qwen2")), tmp_path)
    command = [llama_programs / "llama-debug-template-parser", tmp_path / GGUF_FILE]
    found = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300)
    assert "per_call_start: '<tool_call>" in found.stdout + found.stderr
    assert "reasoning_start: '<think>" in found.stdout + found.stderr


def test_the_command_measures_on_the_sample_and_is_reproduced(built, built_cli, llama_tokenize, tmp_path):
    result = built_cli("export", "web", "--format", "gguf", "--out", tmp_path / "out")
    made, engine = result["export"], open_engine(built.tokenizer)
    assert f"of {made['held_out']['texts']} held-out passages" in result["warnings"][0]
    # No BOS or EOS is added, and the chat template's tokens are control tokens.
    turn = ["user\n<think>Sequence types</think>"]
    ids = llama_tokenize(tmp_path / "out" / GGUF_FILE, turn, "<|im_end|>", engine.token_id("<|im_end|>"), flags=())
    assert ids == encode_texts(engine, turn)
    keys = read_gguf(tmp_path / "out" / GGUF_FILE)
    assert (keys["eos_token_id"], keys["eot_token_id"]) == (engine.eos_id, engine.token_id("<|im_end|>"))
    assert built_cli("reproduce", made["ref"])["reproduced"] == made["digest"]
