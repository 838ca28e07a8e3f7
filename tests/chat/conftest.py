"""Small tokenizers whose tokens straddle the places where masks begin and end, and SmolLM2's."""

import pytest

from tokenmill.tokenizer.formats.save import save_tokenizer
from tokenmill.tokenizer.layout import FIRST_BYTE_ID, Extras, new_merge_model, new_piece_model
from tokenmill.tokenizer.model import Normalization

PIECES = ["\n", "\n\n", "\n ", "t\n", "t\nY", "assistan", "user", "Yes", " the", "Hi", "  ", " ", *"abeinstY<|>"]
MERGES = ["\n\n", "\n ", "  ", "Ye", "Hi", "as", "er", " t"]


@pytest.fixture(scope="session")
def tokenizers(tmp_path_factory):
    scores = [-3.0 - number / 8 for number in range(len(PIECES))]
    pairs = [[FIRST_BYTE_ID + byte for byte in pair.encode()] for pair in MERGES]
    models = {
        "unigram": new_piece_model(
            "unigram", PIECES, scores, byte_fallback=True, normalization=Normalization(), extras=Extras()
        ),
        "byte-bpe": new_merge_model(pairs, split="gpt2", extras=Extras()),
    }
    folders = {name: tmp_path_factory.mktemp(name) for name in models}
    for name, model in models.items():
        save_tokenizer(model, folders[name], model_max_length=1 << 20)
    return folders


@pytest.fixture(params=["unigram", "byte-bpe"])
def tokenizer(request, tokenizers):
    return tokenizers[request.param]
