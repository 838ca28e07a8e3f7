"""--on-shortfall repeat."""

from itertools import cycle, islice

import pytest
from pydantic import ValidationError

from tests.fixtures.corpora import write_jsonl
from tests.sampling.test_sample import CODE, WEB, lowest
from tokenmill.arrays.ragged import Ragged
from tokenmill.flows.settings.training import TrainSettings
from tokenmill.sampling import assemble
from tokenmill.sampling.quotas import repeat_to_shares, settle
from tokenmill.training.counts import add_counts
from tokenmill.training.options import TrainOptions
from tokenmill.training.repeats import count_part
from tokenmill.training.rules import WordRules


def test_the_counts_are_those_of_a_sample_in_which_the_short_domain_goes_round(take_sample, tmp_path, monkeypatch):
    monkeypatch.setattr(assemble, "PART_BYTES", 4000)
    write_jsonl(tmp_path / "corpus/web/a.jsonl", WEB)
    write_jsonl(tmp_path / "corpus/code/b.jsonl", CODE[:70])
    taken = take_sample(tmp_path / "corpus", quota_weights="web=0.4,code=0.6", on_shortfall="repeat")
    assert len(taken.sample.parts) > 1 and sorted(taken.passages) == sorted(WEB + CODE[:70])
    assert taken.sample.manifest["repeated_domain_counts"] == {"code": 600, "web": 400}
    code, web = taken.details["domains"].values()
    assert (code["share"], code["passages"], code["repeats"], "repeats" in web) == (0.6, 70, 600 / 70, False)
    assert "code 8.57 times" in taken.warnings[0]

    rules = WordRules.of(TrainOptions())
    spelled_out = Ragged.of_strings([*WEB, *islice(cycle(lowest(CODE[:70], 70)), 600)])
    counted = add_counts([count_part(rules, part) for part in taken.sample.parts])
    assert counted.to_dict() == rules.count(spelled_out).to_dict()


def test_with_nothing_to_repeat_the_sample_is_the_usual_one(take_sample, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", WEB)
    assert take_sample(path, on_shortfall="repeat").digest == take_sample(path).digest


def test_a_full_domain_counts_once_and_an_empty_one_is_said_to_have_no_share():
    quotas, available = (
        {"code": 300, "web": 100, "logic": 100, "tools": 0},
        {"code": 300, "web": 3, "logic": 0, "tools": 0},
    )
    assert repeat_to_shares(quotas, available) == {"code": 300, "web": 100, "logic": 0, "tools": 0}
    assert "web 25.0% (target 20.0%), logic 0.0% (target 20.0%)" in settle(quotas, available, "repeat")[1]


def test_a_trainer_that_takes_no_counts_is_refused():
    with pytest.raises(ValidationError, match="--trainer native, or --on-shortfall scale"):
        TrainSettings(corpus=["a"], name="a", on_shortfall="repeat", trainer="sentencepiece")
