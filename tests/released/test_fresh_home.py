"""In an empty home, today's code makes and prints what the releases did."""

import importlib.metadata
import shutil

import pytest

from tests.ops.served import DEPLOYMENTS, serving
from tests.released.outputs import departures, shape
from tests.released.playing import RERUNS, Site, always_repeated, golden, recorded, skip_on_other_unicode
from tests.released.program import call_flows
from tests.released.scenario import CHECKS, FLOWS, LOOKUPS
from tests.released.versions import pretending

KEYS, RESULTS = recorded("keys"), recorded("results")
CHANGED = {
    "export hf": [".export.digest", ".export.files.tokenizer_config.json"],  # it has gained `model_input_names`
    # 0.1.0 listed `reference` for these, where it compared a library with itself.
    "shard past bad records": [".checks"],
    "shard with a library": [".checks"],
}


@pytest.fixture(scope="module")
def site(tmp_path_factory, prefect_api):
    return Site(tmp_path_factory.mktemp("fresh"))


@pytest.fixture(scope="module")
def flows(site):
    return site.play(FLOWS)


@pytest.fixture(scope="module")
def copy_site(site, flows, tmp_path_factory):
    return lambda: Site(shutil.copytree(site.root, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True))


@pytest.fixture(scope="module")
def afterwards(copy_site):
    site = copy_site()
    calls = {f"call {name}": result for name, result in call_flows(site).items()}
    return calls | {name: played.printed for name, played in site.play(CHECKS | LOOKUPS).items()}


@pytest.fixture
def printed(name, flows, request):
    return flows[name].printed if name in flows else request.getfixturevalue("afterwards")[name]


def changed_libraries():
    then = recorded("home")["libraries"]
    return {name: (then[name], now) for name in then if (now := importlib.metadata.version(name)) != then[name]}


@pytest.mark.parametrize("name", [name for name, command in FLOWS.items() if command.exact])
def test_each_version_and_intermediate_has_its_golden_digest(flows, name):
    skip_on_other_unicode(name)
    assert flows[name].digests() == golden()[name], (
        f"`tokenmill {FLOWS[name].line}` wrote other bytes than before. A change to what a step writes raises that "
        "step's version, and adds a new golden beside the old, under the new release's number in golden.json. The old "
        f"is never edited. Libraries that differ from the recorded ones: {changed_libraries() or 'none'}."
    )


@pytest.mark.parametrize("name", RESULTS)
def test_a_flow_gives_the_same_values(name, printed):
    skip_on_other_unicode(name)
    assert [each.partition(" ")[0] for each in departures(RESULTS[name], printed)] == CHANGED.get(name, [])


@pytest.mark.parametrize("name", [name for name in KEYS if name not in ("runs ID", "serve", "demo")])
def test_no_json_key_is_lost_or_changes_its_type(name, printed):
    lost = set(KEYS[name]) - shape(printed)
    if name == "show dataset/taught":  # 0.1.0 gave its check's detail as a list or as text; it is now always text
        lost -= {".checks[].detail: list"} if ".checks[].detail: str" in shape(printed) else set()
    assert sorted(lost) == []


def test_a_run_keeps_its_json_keys(flows):
    assert sorted(set(KEYS["runs ID"]) - shape([played.run for played in flows.values()])) == []


def test_serve_keeps_its_json_keys(tmp_path):
    with serving(tmp_path / "home", DEPLOYMENTS / "nightly.toml") as served:
        assert sorted(set(KEYS["serve"]) - shape(served.ready)) == []


def test_demo_keeps_its_json_keys(cli):
    assert sorted(set(KEYS["demo"]) - shape(cli("demo"))) == []


def test_a_new_release_number_reuses_everything(copy_site):
    site = copy_site()
    before = site.mill("ls", "--limit", 0)
    with pretending({"tokenmill": "9.9.9"}):
        rerun = site.play(RERUNS)
    assert {played.run["packages"]["tokenmill"] for played in rerun.values()} == {"9.9.9"}
    assert {name: made for name, each in rerun.items() if (made := each.repeated(beyond=always_repeated(name)))} == {}
    assert site.mill("ls", "--limit", 0) == before
