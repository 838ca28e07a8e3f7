"""Packed batches through transformers. Its FlashAttention dispatch is real, with plain torch for the kernels."""

from itertools import pairwise

import pytest
import torch
from torch.utils.data import DataLoader

from tests.loader.made import make_dataset, numbered_shards
from tokenmill.loader import TokenDataset, flatten


def attend(q, k, v, softmax_scale=None, causal=False):
    q, k, v = (each.transpose(-3, -2) for each in (q, k, v))
    found = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=softmax_scale)
    return found.transpose(-3, -2)


def attend_within(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, softmax_scale=None, causal=False):
    spans = [slice(*span) for span in pairwise(cu_seqlens_q.tolist())]
    return torch.cat([attend(q[span], k[span], v[span], softmax_scale, causal) for span in spans])


@pytest.fixture
def model(monkeypatch):
    from transformers import LlamaConfig, LlamaForCausalLM
    from transformers import modeling_flash_attention_utils as flash

    monkeypatch.setattr(flash, "_lazy_imports", lambda *_, **__: (attend, attend_within, None, None, None))
    monkeypatch.setattr(flash, "_loaded_implementation", None)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=200, use_cache=False, initializer_range=0.3, **sizes))


def errors(model, batch, attention):
    """Return how far the logits and the loss are from those of each document alone."""
    model.config._attn_implementation = "eager"
    ids, labels = batch["input_ids"].flatten(), batch["labels"].flatten()
    starts = (batch["position_ids"].flatten() == 0).nonzero()[1:, 0]
    alone = torch.cat([model(document[None]).logits[0] for document in ids.tensor_split(starts)])
    model.config._attn_implementation = attention
    packed, loss = model(**batch), torch.nn.functional.cross_entropy(alone[:-1], labels[1:])
    return (packed.logits.flatten(0, 1) - alone).abs().max().item(), abs(packed.loss - loss).item()


@pytest.mark.parametrize("packing", ["concat", "best-fit", "pad"])
def test_documents_attend_only_to_themselves(model, tmp_path, packing):
    dataset = TokenDataset(make_dataset(tmp_path, numbered_shards([15], longest=12)), seq_len=16, packing=packing)
    batch = next(iter(DataLoader(dataset, batch_size=4, collate_fn=flatten)))
    assert {name: tensor.shape for name, tensor in batch.items()} == dict.fromkeys(dataset[0], (1, 64))
    for attention in ("flash_attention_2", "sdpa", "eager"):
        assert max(errors(model, batch, attention)) < 1e-4, attention

    rows = next(iter(DataLoader(dataset, batch_size=4)))
    assert errors(model, rows, "sdpa")[0] < 1e-4 < 0.1 < errors(model, rows, "flash_attention_2")[0]
