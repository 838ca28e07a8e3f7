"""Each flow's settings as a form and as `--help` show them."""

import re
from typing import Annotated

import pytest
from prefect.utilities.schema_tools import validate
from pydantic import TypeAdapter

from tests.fixtures.commands import Cli
from tokenmill.flows.catalog import FLOWS
from tokenmill.flows.settings.base import flag_of, key_of
from tokenmill.flows.settings.distilling import DistillSettings
from tokenmill.flows.settings.mixing import MixSettings


@pytest.mark.parametrize("flow", FLOWS)
def test_a_form_opens_on_text_that_means_the_defaults_and_still_takes_numbers(flow):
    model = FLOWS[flow].load_settings()
    schema = model.model_json_schema()
    optional = {name: field for name, field in model.model_fields.items() if not field.is_required()}
    for name, field in schema["properties"].items():
        box = field.get("anyOf", [field])[0]
        box = box.get("items", box)
        assert box.get("anyOf", [box])[0]["type"] in ("string", "boolean"), name

    defaults = model.model_construct()
    shown = {
        name: schema["properties"][name]["default"] for name in optional if "default" in schema["properties"][name]
    }
    for values in (shown, defaults.model_dump(mode="json", include=set(optional))):
        validate(values, schema | {"required": []}, raise_on_error=True)
    for name, value in shown.items():
        alone = TypeAdapter(Annotated[optional[name].annotation, optional[name]])
        assert alone.validate_python(value) == getattr(defaults, name), name


def test_one_item_of_a_list_may_hold_what_its_help_shows():
    mix = MixSettings(sources=["web=0.6 code@2=0.2", "my domain=0.2"], name="a", tokens="100 M\n")
    assert (mix.shares, mix.tokens) == ({"web": 0.6, "code@2": 0.2, "my domain": 0.2}, 100_000_000)
    assert DistillSettings(dataset="a", teacher="b", name="c", tap_layers=["1,3", 5]).tap_layers == [1, 3, 5]


@pytest.mark.parametrize("flow", [flow for flow in FLOWS if flow != "audit"])
def test_help_groups_each_flag_once_with_the_required_first(flow, tmp_path):
    _, *panels = Cli(tmp_path).run(*flow.split(), "--help").stdout.split("╭─ ")
    groups = {panel.split(" ─")[0]: re.findall(r"(?m)^│ (\S+)", panel) for panel in panels}
    fields = FLOWS[flow].load_settings().model_fields
    labels = {n: n.upper() if flag_of(field).positional else f"--{key_of(n, field)}" for n, field in fields.items()}
    assert (next(iter(groups)), list(groups)[-1]) == ("Required", "Running")
    assert sorted(groups["Required"]) == sorted(labels[name] for name in fields if fields[name].is_required())
    listed = [label for group in groups.values() for label in group]
    assert [listed.count(label) for label in labels.values()] == [1] * len(labels)
    assert flow != "build" or ("--dedup" in groups["Cleaning"] and "--where" in groups["Reading"])
