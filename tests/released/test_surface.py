"""Whatever release 0.1.0 let a user type, import or deploy still works."""

import pytest
from prefect.flows import load_flow_from_entrypoint

from tests.released.playing import recorded
from tests.released.surface import breaks, surface


def test_every_flag_setting_and_signature_is_kept():
    assert list(breaks(recorded("surface"), surface())) == []


@pytest.mark.parametrize(
    ("was", "now", "broken"),
    [
        ({"--all": {}}, {"--everything": {}}, True),
        ({"--limit": {"default": 50}}, {"--limit": {"default": 20}}, True),
        ({"--limit": {"default": None}}, {"--limit": {"required": True}}, True),
        ({"--kind": {"choices": ["a", "b"]}}, {"--kind": {"choices": ["a"]}}, True),
        ({"--kind": {}}, {"--kind": {"choices": ["a"]}}, True),
        ({"ref": {"position": 0}}, {"ref": {"keyword": True}}, True),
        ({}, {"--to": {"required": True}}, True),
        ({}, {"--to": {"default": None}}, False),
        ({"--to": {"required": True}}, {"--to": {"default": None}}, False),
        ({"--kind": {"choices": ["a"]}}, {"--kind": {"choices": ["a", "b"]}}, False),
    ],
)
def test_a_break_is_told_from_an_addition(was, now, broken):
    assert bool(list(breaks({"ls": was}, {"ls": now}))) == broken


@pytest.mark.parametrize(("entrypoint", "name"), recorded("entrypoints").items())
def test_an_existing_deployment_finds_its_flow(entrypoint, name):
    assert load_flow_from_entrypoint(entrypoint).name == name
