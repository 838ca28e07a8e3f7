import pytest

from tests.tokenizer.models import MODELS, random_texts
from tokenmill.tokenizer.agreement import check_agreement
from tokenmill.tokenizer.engine import open_engine
from tokenmill.tokenizer.save import save_tokenizer


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", MODELS)
def test_the_stock_libraries_give_our_ids(name, seed, tmp_path):
    save_tokenizer(MODELS[name](seed), tmp_path)
    result = check_agreement(tmp_path, random_texts(seed))
    assert open_engine(tmp_path).encoder == "numba"
    assert result["libraries"] == (["tokenizers"] if "byte" in name else ["sentencepiece", "tokenizers"])
    assert "hf_differs" not in result
