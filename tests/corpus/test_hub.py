"""Corpora at hf://datasets/, through huggingface_hub, against a hub on loopback."""

import json
import logging

import pytest

from tests.fixtures.reading import inline_run, read_units, scan
from tokenmill.errors import InputError
from tokenmill.flows.settings.sharding import ShardSettings
from tokenmill.flows.stages.reading import scan_corpus
from tokenmill.flows.stages.remote import pin_commits
from tokenmill.storage.registry import Registry

DATASET = "hf://datasets/team/texts"


def lines(word, count=20):
    return "".join(json.dumps({"text": f"{word} number {n}"}) + "\n" for n in range(count)).encode()


FILES = {
    ".gitattributes": b"*.jsonl filter=lfs",
    "web/a.jsonl": lines("first"),
    "web/twin.jsonl": lines("first"),
    "web/deep/b c#1.jsonl": lines("second", 1),
    "code/x[1].txt": b"kept in git, not in LFS " * 5,
    "code/empty.jsonl": b"",
}


@pytest.fixture
def commit(hub, tiny_ranges):
    return hub.commit(FILES)


@pytest.mark.parametrize(
    "below", ["", "/", "/web", "/web/", "/*", "/w*/*.jsonl", "/**/*.jsonl", "/web/a.jsonl", "/code/x[1].txt"]
)
def test_a_dataset_gives_what_a_folder_gives(commit, tmp_path, below):
    for name, data in FILES.items():
        (path := tmp_path / "texts" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    remote, local = scan(DATASET + below), scan(f"{tmp_path}/texts{below}")
    assert read_units(remote.units)[0] == read_units(local.units)[0] != []
    assert [file.location for file in remote.files] == [
        file.location.replace(f"{tmp_path}/texts", f"{DATASET}@{commit}") for file in local.files
    ]


@pytest.mark.parametrize("revision", ["v1", "refs/pr/3", "refs/convert/parquet", "team%2Fbranch"])
def test_every_input_path_is_pinned_and_each_branch_is_asked_for_once(hub, commit, revision):
    other = hub.commit(FILES, revision.replace("%2F", "/"))
    given = [f"math={DATASET}@{revision}/web/*.jsonl", DATASET, f"{DATASET}/code", f"{DATASET}@{other}", "/data"]
    settings = ShardSettings(corpus=given, name="a", tokenizer="a", exclude=f"{DATASET}/a.txt", where=[f"a={DATASET}"])
    pinned, at = pin_commits(settings), f"{DATASET}@{commit}"
    assert pinned.corpus == [f"math={DATASET}@{other}/web/*.jsonl", at, f"{at}/code", f"{DATASET}@{other}", "/data"]
    assert (pinned.exclude, pinned.where, len(hub.requests)) == (f"{at}/a.txt", settings.where, 2)


def test_only_new_content_is_downloaded_to_be_hashed(hub, commit, tmp_path):
    def downloaded():
        before = hub.downloaded()
        with inline_run(tmp_path / "home") as run:
            assert len(scan_corpus(run, [DATASET]).files) == 5
        return hub.downloaded() - before

    assert downloaded() == sum(len(data) for name, data in FILES.items() if name[0] != ".")
    assert downloaded() == 0
    renamed = {name.replace("web/", "tools/"): data for name, data in FILES.items()}
    hub.commit(renamed | {"code/empty.jsonl": lines("new")})
    assert downloaded() == len(lines("new"))


@pytest.mark.parametrize("name", ["web/deep/b c#1.jsonl", "code/x[1].txt"])
@pytest.mark.parametrize("when", ["hashing by ranges", "reading by ranges", "hashing a copy", "reading a copy"])
def test_bytes_that_do_not_have_the_claimed_hash_are_refused(hub, commit, tmp_path, name, when):
    def corpus_of(run):
        return scan_corpus(run, [f"{DATASET}/{name}"]) if "copy" in when else scan(f"{DATASET}/{name}")

    if "reading" in when:
        with inline_run(tmp_path / "home") as run:
            corpus = corpus_of(run)
    for files in (hub.files, hub.storage.files):
        files.update({key: data.upper() for key, data in files.items()})
    with inline_run(tmp_path / "home") as run, pytest.raises(InputError, match="not those that the hub lists"):
        read_units((corpus if when == "reading by ranges" else corpus_of(run)).units, on_bad_record="skip")


@pytest.mark.parametrize(
    ("url", "state", "token", "message"),
    [
        ("hf://datasets/team/absent", {}, None, "no such dataset, or it is private.*HF_TOKEN"),
        ("hf://datasets/team/absent", {}, "right", "no such dataset"),
        (DATASET, {"token": "right"}, None, "or it is private.*HF_TOKEN"),
        (DATASET, {"token": "right"}, "wrong-secret", "access was refused.*HF_TOKEN"),
        (DATASET, {"token": "right", "gated": True}, None, "gated. Ask for access"),
        (DATASET, {"token": "right", "gated": True}, "wrong-secret", "gated. Ask for access"),
        (f"{DATASET}@v9", {}, None, "no such branch, tag or commit"),
        (f"{DATASET}@{'0' * 40}/web", {}, None, "no such branch, tag or commit"),
        (f"{DATASET}/absent/a.jsonl", {}, None, "no files there"),
        (f"{DATASET}/web/*.csv", {}, None, "no files there"),
        (DATASET, {"api_faults": [[503]] * 9}, None, "gave up at try 4 .*503"),
        ("hf://datasets/texts", {}, None, "OWNER/NAME"),
        ("hf://datasets/team/a..b", {}, None, "not a dataset's name"),
    ],
)
def test_a_refusal_gives_its_cause_and_remedy(hub, commit, monkeypatch, url, state, token, message):
    vars(hub).update(state)
    if token:
        monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(InputError, match=message) as refused:
        scan(url)
    assert "-secret" not in str(refused.value)


def test_a_token_goes_to_the_hub_alone(hub, commit, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    hub.token, hub.api_faults, hub.storage.faults = "hf-secret", [[503]], [503, "cut", "drop"]
    monkeypatch.setenv("HF_TOKEN", hub.token)
    corpus = scan(DATASET)
    assert len(read_units(corpus.units)[0]) == 42
    assert {token for *_, token in hub.storage.requests} == {None}
    assert "-secret" not in caplog.text + repr([file.origin.__reduce__() for file in corpus.files])


def test_a_build_downloads_once_and_is_reproduced_after_the_branch_has_moved(cli, hub, monkeypatch):
    files = {"web/a.jsonl": lines("page", 300), "tests/b.txt": b"a benchmark whose words are in none of the pages"}
    hub.token, commit, size = "hf-secret", hub.commit(files), sum(map(len, files.values()))
    build = "build", f"math={DATASET}/web", "--decontaminate", f"{DATASET}/tests", "--name", "a", "--vocab-size", 300
    assert "HF_TOKEN" in cli.run(*build).stderr
    monkeypatch.setenv("HF_TOKEN", hub.token)
    cli(*build)
    assert hub.downloaded() == size

    hub.commit(files | {"notes.md": b"new"})
    cli(*build)
    assert hub.downloaded() == size

    hub.commit(files | {"web/a.jsonl": lines("other", 300)})
    assert cli("reproduce", "dataset/a")["inputs"] == []
    assert hub.downloaded() == 2 * size
    assert cli("find", "--source", f"{DATASET}@{commit}/web/a.jsonl")["documents"] == 300
    with Registry(cli.home) as registry:
        made = registry.run(registry.get("dataset/a").run)
        assert made.settings["corpus"] == [f"math={DATASET}@{commit}/web"]
        assert {file.location for file in registry.inputs(made.id)} == {f"{DATASET}@{commit}/{name}" for name in files}
        assert registry.query("SELECT count(*) FROM tm_runs WHERE status = 'failed'").rows[0][0] == 1
    assert not [path for path in cli.home.rglob("*") if path.is_file() and b"-secret" in path.read_bytes()]
