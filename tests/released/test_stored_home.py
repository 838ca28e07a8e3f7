"""A home that release 0.1.0 made, unpacked in another place: it audits, reads, is reused and reproduces."""

import pytest

from tests.released.outputs import departures, shape
from tests.released.playing import RERUNS, Site, always_repeated, golden, recorded, skip_on_other_unicode
from tests.released.program import read_home
from tests.released.scenario import FLOWS, LOOKUPS, Command
from tests.released.versions import pretending
from tokenmill.tokenizer.text import nfkc

HOME = recorded("home")
MADE_BY = {ref: name for name, made in reversed(golden("0.1.0").items()) for ref in made["versions"]}
# The ranges that a correction to reading encodes again, here to the same digests.
CORRECTED = {"shard by fields": 1, "shard chat": 1, "shard truncated chat": 1}


@pytest.fixture
def site(tmp_path):
    return Site.unpacked(tmp_path)


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory, prefect_api):
    return Site.unpacked(tmp_path_factory.mktemp("upgraded"))


@pytest.fixture(scope="module")
def rerun(upgraded):
    """A step is rightly made again under another release of a library that shapes it, so those are held still."""
    with pretending(HOME["libraries"]):  # the flag asks for that release's bytes, as docs/upgrading.md says
        return upgraded.play(RERUNS | {"export hf": Command(f"{RERUNS['export hf'].line} --as-stored")})


@pytest.fixture(scope="module")
def archive(tmp_path_factory, prefect_api):
    """The home, with the inputs that the scenario itself writes."""
    site = Site.unpacked(tmp_path_factory.mktemp("archive"))
    site.play({name: command for name, command in FLOWS.items() if name.startswith("contribute")})
    return site


def test_it_passes_an_audit_against_the_head_of_that_time(site):
    report = site.mill("audit", "--head", HOME["head"])
    assert report["passed"] and report["head"] == HOME["head"]
    assert {version["ref"] for version in site.mill("ls", "--limit", 0)} == {*MADE_BY, "dataset/taught@1"}


def test_a_program_of_that_time_reads_the_same(site):
    assert list(departures(recorded("program"), read_home(site.mill.home))) == []


def test_every_lookup_answers_with_the_same_keys(site, prefect_api):
    site.play({"export": FLOWS["export hf"]})
    keys = recorded("keys")
    names = [name for name in LOOKUPS if not name.startswith("runs")]  # its failed runs came after it was stored
    played = site.play({name: LOOKUPS[name] for name in names})
    assert {name: lost for name in names if (lost := set(keys[name]) - shape(played[name].printed))} == {}


@pytest.mark.parametrize("name", RERUNS)
def test_a_rerun_reuses_what_that_release_would(rerun, name):
    skip_on_other_unicode(name)
    played = rerun[name]
    corrected = [step["digest"] for step in played.run["steps"] if name in CORRECTED and "+" in step["key"]]
    assert played.printed.get("ranges", {}).get("encoded", 0) == len(corrected) == CORRECTED.get(name, 0)
    assert played.repeated(beyond=always_repeated(name) + corrected) == []
    if FLOWS[name].exact:  # or a step has new golden digests and its old version, so that stale ones are reused
        only_used = {"tokenizer/nightly@2"} if name == "build and grow" else set()  # a rerun has nothing to add to it
        versions = golden("0.1.0" if name == "export hf" else None)[name]["versions"]
        assert played.versions == {ref: each for ref, each in versions.items() if ref not in only_used}


def test_the_reruns_make_no_version_and_leave_the_history_whole(upgraded, rerun, site):
    assert [each["ref"] for each in upgraded.mill("ls", "--limit", 0)] == [
        each["ref"] for each in site.mill("ls", "--limit", 0)
    ]
    assert upgraded.mill("audit", "--head", HOME["head"])["passed"]


@pytest.mark.parametrize("ref", sorted(MADE_BY))
def test_every_version_reproduces(archive, ref):
    skip_on_other_unicode(MADE_BY[ref])
    moved = FLOWS[MADE_BY[ref]].moved
    result = archive.play({ref: Command(f"reproduce {ref} {moved and '--corpus'} {moved}")})[ref].printed
    assert result["reproduced"] == golden("0.1.0")[MADE_BY[ref]]["versions"][ref]
    assert result["passed"] and result["steps"] > 0


def test_unicode_tables_that_were_not_recorded_are_named_as_a_cause(site, prefect_api, monkeypatch, request):
    request.addfinalizer(nfkc.lossy_normalization.cache_clear)
    nfkc.lossy_normalization.cache_clear()
    nfkc._sequences()  # it is cached, and must keep the true tables
    fewer = nfkc._decomposable()[:-1]
    monkeypatch.setattr(nfkc, "_decomposable", lambda: fewer)
    outcome = site.mill.run("reproduce", "tokenizer/lossy@1", "--corpus", site.inputs / "corpus")
    assert outcome.status == 1 and "Python's Unicode tables" in outcome.stderr
