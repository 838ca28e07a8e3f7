import json
from collections import Counter
from itertools import islice, zip_longest

import numpy as np
import pytest
from torch.utils.data import DataLoader

from tests.loader.made import EOS, make_dataset
from tokenmill import CheckError, InputError
from tokenmill.arrays.permutation import permute
from tokenmill.loader import TokenDataset, TokenSampler

SHARD_ITEMS = [9, 1, 14, 6, 11, 7, 5]
SHARD_OF = np.repeat(np.arange(7), SHARD_ITEMS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a seq_len of 2, item i starts with the id 100 + i."""
    shards = [[[100 + item, EOS] for item in np.flatnonzero(shard == SHARD_OF)] for shard in range(7)]
    return make_dataset(tmp_path_factory.mktemp("dataset"), shards)


@pytest.fixture(scope="module")
def dataset(folder):
    return TokenDataset(folder, seq_len=2)


def ranks(dataset, count, state=None, epoch=0, **options):
    samplers = [TokenSampler(dataset, rank=rank, world_size=count, **options) for rank in range(count)]
    for sampler in samplers:
        if state:
            sampler.load_state_dict(json.loads(json.dumps(state)))
        sampler.set_epoch(epoch)
    return samplers


def in_turn(samplers):
    return [index for step in zip_longest(*samplers) for index in step if index is not None]


def test_permute_is_a_uniform_shuffle():
    for size in (1, 2, 3, 64, 65, 1000, 4097):
        assert sorted(permute(np.arange(size), size, "key")) == list(range(size))
    orders = Counter(tuple(permute(np.arange(3), 3, seed)) for seed in range(600))
    assert len(orders) == 6 and min(orders.values()) > 70
    huge = permute(np.arange(5000), 10**15, 0)
    assert len(set(huge)) == 5000 and huge.max() < 10**15
    assert abs(huge.mean() / 10**15 - 0.5) < 0.02 and abs(np.corrcoef(huge[1:], huge[:-1])[0, 1]) < 0.05


def test_a_saved_state_keeps_its_meaning(dataset):
    """If this fails, stored checkpoints would resume at other items: give the state a new schema."""
    state = {"schema": "tokenmill.sampler.v1", "dataset": dataset.fingerprint, "seed": 7, "epoch": 2, "consumed": 45}
    for window, rest in [(None, [9, 31, 49, 26, 52, 32, 18, 3]), (3, [50, 1, 24, 26, 28, 27, 29, 25])]:
        assert list(ranks(dataset, 1, state | {"shuffle_window": window}, epoch=2)[0]) == rest


@pytest.mark.parametrize("window", [None, 1, 3, 100])
def test_each_seed_and_epoch_has_its_own_order_of_all_items(dataset, window):
    cases = [(seed, epoch) for seed in (0, 1) for epoch in (0, 1)] * 2
    orders = [in_turn(ranks(dataset, 1, epoch=epoch, seed=seed, shuffle_window=window)) for seed, epoch in cases]
    assert all(sorted(order) == list(range(53)) != order for order in orders)
    assert len(set(map(tuple, orders))) == 4


@pytest.mark.parametrize("count", [1, 2, 3, 4, 6])
def test_ranks_take_equal_shares_of_one_order(dataset, count):
    order = list(TokenSampler(dataset))
    assert in_turn(ranks(dataset, count)) == order[: 53 - 53 % count]
    batched = ranks(dataset, count, global_batch_size=12)
    assert in_turn(batched) == order[:48]
    assert {len(sampler) for sampler in batched} == {len(list(sampler)) for sampler in batched} == {48 // count}


@pytest.mark.filterwarnings("ignore:The .* items left")
@pytest.mark.parametrize(("epoch", "window"), [(0, None), (3, 2)])
def test_resuming_at_any_item_with_any_number_of_ranks(dataset, epoch, window):
    first = ranks(dataset, 2, epoch=epoch, seed=5, global_batch_size=12, shuffle_window=window)
    order = in_turn(first)
    for consumed in range(49):
        state = first[0].state_dict(consumed=consumed)
        assert state == first[1].state_dict(consumed=consumed)
        for count in (1, 3):
            resumed = ranks(dataset, count, state, epoch, global_batch_size=12)
            assert in_turn(resumed) == order[consumed:]
    for sampler in (*first, *resumed):
        sampler.set_epoch(epoch + 1)
    assert in_turn(resumed) == in_turn(first) != order


def test_shares_after_a_resume_are_equal_or_there_is_a_warning(dataset):
    state = TokenSampler(dataset).state_dict(consumed=7)
    assert [len(sampler) for sampler in ranks(dataset, 3, state)] == [15] * 3
    with pytest.warns(UserWarning, match="some get one fewer"):
        assert [len(sampler) for sampler in ranks(dataset, 3, state, global_batch_size=12)] == [14, 14, 13]


def test_resuming_twice_with_prefetching_workers(dataset):
    seen, state = [], None
    for workers, batches in [(2, 3), (1, 4), (0, None)]:
        [sampler] = ranks(dataset, 1, state)
        for batch in islice(DataLoader(dataset, 4, sampler=sampler, num_workers=workers), batches):
            seen += (batch["input_ids"][:, 0] - 100).tolist()
        state = sampler.state_dict(consumed=len(seen))
    assert seen == list(TokenSampler(dataset))


def test_without_consumed_the_state_counts_what_was_handed_out(dataset):
    sampler = TokenSampler(dataset, rank=1, world_size=2)
    list(islice(sampler, 5))
    assert sampler.state_dict()["consumed"] == 10
    assert ranks(dataset, 1, sampler.state_dict())[0].state_dict()["consumed"] == 10


@pytest.mark.parametrize("window", [1, 2, 3])
def test_a_window_limits_the_shards_in_use(dataset, window):
    shards = SHARD_OF[list(TokenSampler(dataset, shuffle_window=window))].tolist()
    in_use = [len(set(shards[: at + 1]) & set(shards[at:])) for at in range(len(shards))]
    assert max(in_use) == window
    assert list(dict.fromkeys(shards)) != list(range(7))


def test_a_state_of_something_else_is_refused(dataset, folder, tmp_path):
    state = TokenSampler(dataset).state_dict(consumed=4)
    same_size = make_dataset(tmp_path, [[[7, EOS]] * count for count in SHARD_ITEMS])
    for path, options in [(same_size, {}), (folder, {"seq_len": 3}), (folder, {"packing": "pad"})]:
        with pytest.raises(CheckError, match="another dataset's"):
            TokenSampler(TokenDataset(path, **{"seq_len": 2, **options})).load_state_dict(state)
    for change in [{"schema": "tokenmill.sampler.v2"}, {"consumed": 54}, {"epoch": None}]:
        with pytest.raises(InputError):
            TokenSampler(dataset).load_state_dict(state | change)
    with pytest.raises(InputError, match="counted from the epoch's beginning"):
        ranks(dataset, 1, state)[0].state_dict(consumed=2)


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("rank must be", {"rank": 2, "world_size": 2}),
        ("Give rank", {"world_size": 2}),
        ("multiple of world_size", {"rank": 0, "world_size": 2, "global_batch_size": 5}),
        ("one step needs 64", {"global_batch_size": 64}),
        ("shuffle_window must be", {"shuffle_window": 0}),
    ],
)
def test_mistakes_are_named(dataset, words, options):
    with pytest.raises(InputError, match=words):
        TokenSampler(dataset, **options)
