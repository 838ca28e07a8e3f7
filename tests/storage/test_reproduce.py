import shutil

import numpy as np
import pytest

from tests.fixtures.corpora import write_jsonl
from tests.storage.workshop import execute
from tokenmill.storage import Registry


def changes(result):
    return sorted((each["location"].rpartition("/")[2], each["change"]) for each in result["inputs"])


def test_a_build_is_made_again_in_another_registry_and_leaves_nothing_behind(built, registry, mill):
    mill("pull", "dataset/web", "--from", built.home)
    before = registry.store.listing("")
    result = mill("reproduce", "dataset/web")
    assert (result["reproduced"], result["inputs"], result["packages"]) == (built.result["dataset"]["digest"], [], {})
    assert registry.store.listing("") == before
    assert (registry.checks("dataset/web")[0].name, len(registry.versions())) == ("reproduce", 2)


def test_inputs_that_moved_and_grew_are_recognised_by_content(built, built_cli, tmp_path):
    moved = tmp_path / "archive"
    moved.mkdir()
    for number, file in enumerate(built.corpus.rglob("*.jsonl")):
        shutil.copy(file, moved / f"{number}.jsonl")  # the folders that gave the domains are gone
    write_jsonl(moved / "later.jsonl", ["A document that came later."])
    result = built_cli("reproduce", "tokenizer/web", "--corpus", moved)
    assert (result["passed"], changes(result)) == (True, [("later.jsonl", "left_out")])


def test_a_mismatch_first_names_what_differs_and_then_the_step(built_cli, corpus):
    with Registry(built_cli.home) as registry:
        execute(registry, """UPDATE tm_runs SET packages = '{"numpy": "0.1"}'""")
    file = corpus / "web/a.jsonl"
    file.write_text(file.read_text().replace("the", "teh", 1))
    (corpus / "web/b.jsonl").unlink()
    outcome = built_cli.run("reproduce", "tokenizer/web", "--corpus", corpus, "--json")
    result = outcome.json()
    assert (outcome.status, changes(result)) == (1, [("a.jsonl", "changed"), ("b.jsonl", "missing")])
    assert result["reproduced"] not in (None, result["digest"])
    assert result["diverged"]["step"].startswith("index web/")
    said = ["numpy was 0.1", "a.jsonl has changed", "b.jsonl is missing", "Indexing", "first step that diverged"]
    assert sorted(said, key=outcome.stderr.index) == said
    built_cli("alias", "tokenizer/web", "prod")  # the inputs are at fault, not the files


@pytest.mark.parametrize("size", [1000, 600], ids=["as built", "from a reused sample"])
def test_a_step_that_now_gives_other_bytes_is_named(size, built, built_cli, monkeypatch):
    from tokenmill.tasks import training

    def write_differently(folder, *arguments):
        details = write(folder, *arguments)
        (folder / "extra").touch()
        return details

    if size != 1000:
        built_cli("train", built.corpus, "--name", "web", "--vocab-size", size, "--splits", "train=0.9,val=0.1")
    write = training.write_tokenizer
    monkeypatch.setattr(training, "write_tokenizer", write_differently)
    result = built_cli.run("reproduce", "tokenizer/web", "--json").json()
    assert (result["diverged"]["step"], result["diverged"]["recorded"]) == (f"train {size}", result["digest"])


def test_references_mean_what_they_meant_and_nothing_is_written_outside(built_cli, corpus, tmp_path):
    built_cli("alias", "tokenizer/web", "prod")
    built_cli("shard", corpus / "code", "--tokenizer", "web@prod", "--name", "code")
    built_cli("export", "dataset/code", "--format", "npy", "--out", tmp_path / "out")
    built_cli("contribute", "web", corpus / "code", "--source", "site", "--out", tmp_path / "site.counts")
    built_cli("grow", "web", corpus / "web", "--source", "more", "--from", tmp_path / "site.counts", "--add", 10)
    built_cli("alias", "tokenizer/web@2", "prod")
    built_cli("mix", "web=1", "code=1", "--tokens", 5000, "--name", "mix")
    shutil.rmtree(tmp_path / "out")
    for ref in ("dataset/code", "export/code-npy", "tokenizer/web@2", "dataset/mix"):
        assert built_cli("reproduce", ref)["passed"]
    assert not (tmp_path / "out").exists()
    shutil.rmtree(corpus)
    outcome = built_cli.run("reproduce", "dataset/code")
    assert (outcome.status, "--corpus" in outcome.stderr) == (2, True)


def test_an_import_is_reproduced_from_where_it_has_moved(built, cli, tmp_path):
    shutil.copy(built.tokenizer / "spm.model", tmp_path / "theirs.model")
    cli("import", tmp_path / "theirs.model", "--name", "theirs")
    moved = (tmp_path / "theirs.model").rename(tmp_path / "moved.model")
    assert cli("reproduce", "theirs", "--corpus", moved)["inputs"] == []


def test_actions_are_reproduced_and_compared(cli, tmp_path):
    np.savez(episodes := tmp_path / "arm.npz", *np.random.default_rng(0).random((10, 20, 2)))
    for size in (20, 24):
        cli("actions", "train", episodes, "--name", "arm", "--bins", 4, "--vocab-size", size)
    cli("actions", "shard", episodes, "--tokenizer", "arm@1", "--name", "arm")
    assert all(cli("reproduce", ref)["passed"] for ref in ("tokenizer/arm@1", "dataset/arm"))
    tokens = cli("diff", "tokenizer/arm@1", "arm@2")["tokens"]
    assert (len(tokens["added"]), tokens["b_reads_a"]) == (4, True)


def test_a_filter_that_looks_like_a_key_is_reproduced(built_cli, tmp_path):
    rows = [{"text": f"Page number {n}.", "url": f"https://x/?key={'abc' if n % 2 else 'def'}"} for n in range(40)]
    pages = write_jsonl(tmp_path / "pages.jsonl", rows)
    made = built_cli("shard", pages, "--tokenizer", "web", "--name", "pages", "--where", "url=https://x/?key=abc")
    assert made["dataset"]["documents"] == 20
    assert built_cli("reproduce", "dataset/pages")["passed"]
