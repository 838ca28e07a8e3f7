"""Profiles, weights and quotas."""

import json

import pydantic
import pytest

from tokenmill.corpus.domains import DOMAINS
from tokenmill.errors import InputError
from tokenmill.sampling.options import SampleOptions
from tokenmill.sampling.quotas import plan_quotas, settle


def quotas(present=DOMAINS, **options):
    return plan_quotas(SampleOptions(**options).resolved(), present)


def test_the_standard_profile():
    planned = quotas()
    assert list(planned.derived.values()) == [550_000, 750_000, 400_000, 700_000, 100_000]
    assert list(planned.capped.values()) == [330_000, 450_000, 240_000, 420_000, 60_000]


@pytest.mark.parametrize(
    "present, options, derived",
    [
        (DOMAINS, {"quota_total_lines": 10}, {"logic": 2, "code": 3, "tools": 2, "web": 3, "other": 0}),
        (["web", "code"], {"quota_total_lines": 58}, {"code": 30, "web": 28}),
        (["web", "code"], {"quota_total_lines": 3, "quota_weights": "web=0.3"}, {"code": 2, "web": 1}),
        (["web", "code"], {"quota_total_lines": 100, "quota_weights": "Code=0.71,web=0.29"}, {"code": 71, "web": 29}),
        (["web", "code"], {"quota_total_lines": 58, "quota_overrides": "code=4k,tools=1"}, {"code": 4000, "web": 28}),
        (["math", "web"], {"quota_total_lines": 5, "quota_weights": "math=0.28"}, {"web": 3, "math": 2}),
        (["math", "web"], {"quota_total_lines": 5, "quota_overrides": "math=9"}, {"web": 5, "math": 9}),
        (["math"], {"quota_total_lines": 5}, {"math": 5}),
    ],
)
def test_quotas_are_floors_with_the_rest_by_largest_fraction(present, options, derived):
    assert quotas(present, **options).derived == derived


@pytest.mark.parametrize(
    "present, options, message",
    [
        (["web", "math"], {}, '"math" has no weight'),
        (["web"], {"quota_weights": "web=0"}, "all zero"),
        (["web"], {"quota_overrides": "web=0"}, "all zero"),
        (["web"], {"quota_weights": "wbe=1"}, 'Did you mean "web"'),
        (["web"], {"quota_overrides": "cod=1"}, 'Did you mean "code"'),
        (["web"], {"profile": "kagle"}, 'Did you mean "kaggle"'),
    ],
)
def test_weights_that_make_no_sample_are_refused(present, options, message):
    with pytest.raises(InputError, match=message):
        quotas(present, **options)


@pytest.mark.parametrize(
    "options", [{"quota_weights": "web=-1"}, {"quota_weights": "web=nan"}, {"max_sentence_length": 3}]
)
def test_impossible_numbers_are_refused(options):
    with pytest.raises(pydantic.ValidationError):
        SampleOptions(**options)


@pytest.mark.parametrize(
    "gigabytes, cap, flag, size",
    [
        ("", "", None, 750_000),
        ("13", "", None, 750_000),
        ("21.5", "", None, 1_775_000),
        ("14", "", None, 870_588),
        ("64", "", None, 2_800_000),
        ("30", "1000000.9", None, 1_000_000),
        ("30", "5", None, 750_000),
        ("30", "", 99, 99),
    ],
)
def test_kaggle_tuning_is_recorded_and_needs_no_variable_again(monkeypatch, gigabytes, cap, flag, size):
    with monkeypatch.context() as environment:
        environment.setenv("TOKENIZER_MAX_RAM_GB", gigabytes)
        environment.setenv("TOKENIZER_SPM_AUTO_MAX_INPUT_SENTENCE_SIZE", cap)
        assert SampleOptions().resolved().input_sentence_size == 1_500_000
        environment.setenv("KAGGLE_KERNEL_RUN_TYPE", "Batch")
        options = SampleOptions(input_sentence_size=flag).resolved()
    assert (options.profile, options.input_sentence_size, options.quota_total_lines) == ("kaggle", size, 2_100_000)
    assert SampleOptions.model_validate_json(options.model_dump_json()).resolved() == options


@pytest.mark.parametrize("value", ["lots", "nan"])
def test_a_variable_that_is_no_number_is_named(monkeypatch, value):
    monkeypatch.setenv("TOKENIZER_MAX_RAM_GB", value)
    with pytest.raises(InputError, match="TOKENIZER_MAX_RAM_GB"):
        SampleOptions(profile="kaggle").resolved()


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_profile_file_replaces_a_built_in_profile_and_is_needed_only_once(tmp_path, wrapped):
    profiles = {"standard": {"domain_quota": {"code": 30, "web": 10}, "max_sentence_length": 99, "note": "mine"}}
    path = tmp_path / "profiles.json"
    path.write_text(json.dumps({"profiles": profiles} if wrapped else profiles), encoding="utf-16")
    options = SampleOptions(profile_file=str(path)).resolved()
    path.unlink()
    assert options.resolved() == options
    assert (options.max_sentence_length, plan_quotas(options, ["web", "code"]).derived) == (99, {"code": 30, "web": 10})
    with pytest.raises(InputError, match='"logic" has no weight'):
        plan_quotas(options, ["web", "logic"])


@pytest.mark.parametrize(
    "content, message",
    [
        ([], "not a profile file"),
        ({"p": 3}, "not a profile file"),
        ({"p": {}}, "missing or all zero"),
        ({"p": {"domain_weights": {"web": 0}}}, "missing or all zero"),
        ({"p": {"domain_weights": {"web": -1, "code": 2}}}, "negative"),
        ({"p": {"domain_weight": {"web": 1}}}, 'Did you mean "domain_weights"'),
        ({"p": {"domain_weights": {"web": 1}, "quota_total_lines": 0}}, "quota_total_lines"),
    ],
)
def test_a_bad_profile_file_is_named(tmp_path, content, message):
    (tmp_path / "p.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=rf"p\.json.*{message}"):
        SampleOptions(profile="p", profile_file=str(tmp_path / "p.json")).resolved()


def test_the_three_answers_to_a_shortfall():
    wanted, available = {"code": 300, "web": 100}, {"code": 300, "web": 10}
    assert settle(wanted, wanted, "fail") == (wanted, "")
    counts, warning = settle(wanted, available, "warn")
    assert counts == available
    assert "web (10 of 100)" in warning
    assert "code 96.8% (target 75.0%)" in warning
    assert "--on-shortfall" in warning
    assert settle(wanted, {name: quota // 2 for name, quota in wanted.items()}, "warn")[1].endswith("right shares.")
    assert settle(wanted, available, "scale")[0] == {"code": 30, "web": 10}
    with pytest.raises(InputError, match=r"web \(10 of 100\)"):
        settle(wanted, available, "fail")
    with pytest.raises(InputError, match="leaves nothing"):
        settle(wanted, {"code": 300, "web": 0}, "scale")
