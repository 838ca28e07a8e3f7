"""What a step's key depends on, and what it does not."""

import importlib
import pkgutil
from dataclasses import fields, replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import tokenmill.tasks
from tests.fixtures.corpora import write_jsonl
from tests.fixtures.reading import scan
from tokenmill.corpus.options import Reading, ReadOptions
from tokenmill.json_records import JsonRecord
from tokenmill.sampling.index import IndexRules
from tokenmill.splits import SplitOptions
from tokenmill.tasks import legacy
from tokenmill.tasks.keys import Identifier, parse_key, step_key
from tokenmill.tasks.sampling import IndexRange
from tokenmill.tasks.steps import Declaration, Library, Step, Unkeyed


def all_steps():
    modules = [
        importlib.import_module(f"tokenmill.tasks.{m.name}") for m in pkgutil.iter_modules(tokenmill.tasks.__path__)
    ]
    classes = {each for module in modules for each in vars(module).values() if isinstance(each, type)}
    return [each for each in classes if issubclass(each, Step) and "declaration" in vars(each)]


def key_of(step, libraries=None):
    return step_key(step, libraries or {}, Identifier().identify(step, set()))


def legacy_keys_of(step):
    Identifier().identify(step, changed := set())
    return list(legacy.legacy_keys(step, changed, [{"tokenmill": "0.1.0", "safetensors": "1"}], lambda _: "1"))


class Before(Step[JsonRecord]):
    declaration = Declaration("probe", 1, "probe", "Probing")
    value: object

    def run(self, store, folder):
        return JsonRecord()


class Renamed(Before):
    """The same step in a later release."""

    threads: Unkeyed[int] = 1
    mode: str = "as before"


class LaterReadOptions(ReadOptions):
    text_mode: str = "file"


LaterReadOptions.__name__ = "ReadOptions"


@pytest.fixture
def index(tmp_path):
    (unit,) = scan(write_jsonl(tmp_path / "a.jsonl", ["Text."])).units
    return IndexRange(unit, Reading(ReadOptions(id_field="key")), IndexRules(SplitOptions(), ("other",), 2048, 0))


def test_each_step_has_a_name_of_its_own_and_a_typed_output():
    steps = all_steps()
    assert len({step.declaration.name for step in steps}) == len(steps) > 25
    assert all(issubclass(step.output_type, JsonRecord) for step in steps)


def test_the_names_that_release_0_1_0_is_found_under_are_still_there():
    assert {name for name, *_ in legacy._STEPS} <= {step.declaration.name for step in all_steps()}


def test_runs_record_exactly_the_libraries_that_steps_declare():
    assert {library for step in all_steps() for library in step.declaration.libraries} == set(get_args(Library))


def test_a_version_needs_its_correction():
    with pytest.raises(AssertionError, match="explain each version"):
        Declaration("probe", 3, "probe", "Probing", corrections={3: "Only the last."})


def test_a_key_shows_its_step_and_follows_its_version_and_libraries(monkeypatch):
    first = key_of(Before(1))
    assert (parse_key(first), parse_key("ab" * 32)) == (("probe", 1, []), None)
    assert key_of(Before(1), {"jinja2": "3"}) not in (first, key_of(Before(1), {"jinja2": "4"}))
    monkeypatch.setattr(Before, "declaration", replace(Before.declaration, version=2, corrections={2: "Mended."}))
    assert parse_key(key_of(Before(1))) == ("probe", 2, [])


def test_a_class_name_an_unkeyed_input_and_a_new_input_at_its_default_change_no_key():
    assert key_of(Before(1)) == key_of(Renamed(1)) == key_of(Renamed(1, threads=8)) != key_of(Renamed(1, mode="new"))


def test_values_that_differ_give_keys_that_differ():
    arrays = [np.zeros(4, np.uint8), np.zeros((2, 2), np.uint8), np.zeros(4, np.int8), np.ones(4, np.uint8)]
    values = [None, 0, 1, "1", b"1", [1], [[1]], {"a": 1}, {"b": 1}, range(2), range(1, 2), *arrays]
    assert len({key_of(Before(value)) for value in values}) == len(values)


@pytest.mark.parametrize("value", [Path("a"), {1}, [object()], float("nan")])
def test_a_value_with_no_stable_form_is_refused(value):
    with pytest.raises((TypeError, ValueError)):
        key_of(Before(value))


def test_no_step_keys_a_path():
    assert [(step, field.name) for step in all_steps() for field in fields(step) if field.type is Path] == []


def test_a_new_setting_at_its_default_changes_no_key_and_in_use_finds_no_old_one(index):
    later, in_use = (
        replace(index, reading=Reading(LaterReadOptions(id_field="key", text_mode=mode))) for mode in ("file", "line")
    )
    assert key_of(index) == key_of(later) != key_of(in_use)
    assert legacy_keys_of(index) == legacy_keys_of(later) != []
    assert legacy_keys_of(in_use) == []


def test_a_corrected_step_finds_no_key_of_0_1_0(index, monkeypatch):
    monkeypatch.setattr(IndexRange, "declaration", replace(index.declaration, version=2, corrections={2: "Mended."}))
    assert legacy_keys_of(index) == []
