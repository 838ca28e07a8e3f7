"""`compare`, several sizes, and the gate, from the command line."""

import shutil
from unittest import mock

import httpx

from tests.fixtures.corpora import BUILD_FLAGS, code, prose, write_jsonl
from tests.fixtures.datasets import texts_by_split
from tests.tokenizer.test_import_export import from_hub
from tokenmill import load_tokenizer
from tokenmill.compare.gate import judge
from tokenmill.dataset.checking import Problem
from tokenmill.flows.pipeline.references import references_of
from tokenmill.flows.settings.comparing import CompareSettings
from tokenmill.storage import Registry
from tokenmill.storage.upkeep.aliases import move_alias

SPLITS = BUILD_FLAGS[2:]


def aliases(cli):
    with Registry.open(cli.home) as registry:
        return {alias.kind: alias.ref for alias in registry.aliases()}


def test_compare_measures_on_what_was_held_out(built, built_cli, tmp_path):
    result = built_cli("compare", "web", "web@1", "--on", built.corpus, "--html", tmp_path / "out/page.html")
    (figures,) = result["tokenizers"]
    held_out, tokenizer = texts_by_split(built.dataset)["val"], load_tokenizer(built.tokenizer)
    assert figures["documents"] == len(held_out) and set(figures["domains"]) == {"code", "web"}
    assert figures["tokens"] == sum(len(tokenizer.encode(text)) for text in held_out)
    assert "tokenizer/web@1" in (tmp_path / "out/page.html").read_text()
    with Registry.open(built_cli.home) as registry:
        assert registry.run(result["run"]).result["tokenizers"][0]["interval"] == figures["interval"]


def test_compare_says_when_nothing_was_held_out(built, built_cli, tmp_path):
    path = write_jsonl(tmp_path / "old/a.jsonl", texts_by_split(built.dataset)["train"][:5])
    outcome = built_cli.run("compare", "web", "--on", f"old={path}")
    assert (
        outcome.status == 0 and "No document of old is held out" in outcome.stderr and "bytes/token" in outcome.stdout
    )
    refused = built_cli.run("compare", "web", "--on", path, "--html", path)
    assert refused.status == 2 and path.read_text().startswith("{")


def test_several_sizes_are_drawn(built, built_cli):
    text = built_cli.run("train", built.corpus, "--name", "t", "--vocab-size", "400,900", *SPLITS).stdout
    small, large = (line for line in text.splitlines() if "█" in line)
    assert small.split()[0] == "400" and large.split()[3].startswith("+") and small.count("█") < large.count("█")


def test_the_gate_promotes_refuses_and_records(built, built_cli, tmp_path, prefect_api):
    recipe = tmp_path / "recipe.toml"
    recipe.write_text('name = "web"\npromote = "prod"\nmax-regression = 2\n')
    build = ("build", built.corpus, "--config", recipe, *SPLITS, "--vocab-size")
    assert built_cli(*build, 1000)["gate"]["current"] is None
    first = {"tokenizer": "tokenizer/web@1", "dataset": "dataset/web@1"}
    assert aliases(built_cli) == first

    outcome = built_cli.run(*build, 500, "--json")
    gate = outcome.json()["gate"]
    assert (outcome.status, gate["promoted"], aliases(built_cli)) == (1, False, first)
    assert all(domain["change_percent"] < -2 and domain["held_out"] for domain in gate["domains"].values())
    with Registry.open(built_cli.home) as registry:
        assert [check.detail for check in registry.checks("tokenizer/web@2") if check.name == "gate"] == [gate]
        prefect_run = registry.run(outcome.json()["run"]).prefect_run_id
    pages = httpx.post(
        f"{prefect_api}/artifacts/filter", json={"flow_runs": {"id": {"any_": [prefect_run]}}}, auth=auth()
    )
    assert any("Not promoted" in str(page["data"]) and "code" in str(page["data"]) for page in pages.json())

    better = built_cli.run(*build, 1400)
    assert better.status == 0 and "Promoted to prod" in better.stdout
    assert aliases(built_cli) == {"tokenizer": "tokenizer/web@3", "dataset": "dataset/web@3"}


def auth():
    from prefect.settings import get_current_settings

    return tuple(get_current_settings().api.auth_string.get_secret_value().split(":", 1))


def test_the_gate_measures_a_domain_that_has_left_the_corpus(built_cli, corpus):
    with Registry.open(built_cli.home) as registry:
        move_alias(registry, "tokenizer/web@1", "prod")
    shutil.rmtree(corpus / "code")
    outcome = built_cli.run(
        "train", corpus, "--name", "web", *BUILD_FLAGS, "--promote=prod", "--max-regression=10", "--json"
    )
    assert outcome.status == 1
    assert {name: domain["passed"] for name, domain in outcome.json()["gate"]["domains"].items()} == {
        "web": True,
        "code": False,
    }


def test_a_dataset_that_fails_verification_is_not_promoted(built_cli, corpus):
    write_jsonl(corpus / "web/new.jsonl", [prose()[0] + code()[0]])
    with mock.patch("tokenmill.dataset.text.TextChecker.check", return_value=[Problem("content", 0, "damaged")]):
        outcome = built_cli.run("build", corpus, "--name", "web", *BUILD_FLAGS, "--promote", "prod", "--json")
    assert (outcome.status, aliases(built_cli)) == (1, {})
    assert "failed verification" in outcome.json()["gate"]["reason"]


def test_an_alias_that_someone_moves_meanwhile_is_left_alone(built, built_cli):
    train = ("train", built.corpus, "--name", "web", *SPLITS, "--vocab-size")
    built_cli(*train, 500, "--promote", "prod")

    def move_then_judge(*arguments):
        with Registry.open(built_cli.home) as registry:
            move_alias(registry, "tokenizer/web@1", "prod")
        return judge(*arguments)

    with mock.patch("tokenmill.flows.stages.gate.judge", move_then_judge):
        outcome = built_cli.run(*train, 1400, "--promote", "prod")
    assert outcome.status == 1 and "someone else has moved it" in outcome.stderr
    assert aliases(built_cli) == {"tokenizer": "tokenizer/web@1"}


def test_the_gate_can_go_by_bits_per_byte(built, built_cli):
    with Registry.open(built_cli.home) as registry:
        move_alias(registry, "tokenizer/web@1", "prod")
    train = ("train", built.corpus, "--name", "web", *BUILD_FLAGS, "--min-chars=90", "--gate-metric", "bits_per_byte")
    assert "add --promote" in built_cli.run(*train).stderr
    outcome = built_cli.run(*train, "--no-code-fidelity-mode", "--promote", "prod", "--json")
    gate = outcome.json()["gate"]
    assert (outcome.status, gate["metric"], aliases(built_cli)) == (
        1,
        "bits_per_byte",
        {"tokenizer": "tokenizer/web@1"},
    )
    assert "needs more bits per byte" in gate["reason"]
    assert all(domain["current"] < domain["candidate"] for domain in gate["domains"].values())
    assert built_cli("reproduce", "tokenizer/web@2")["passed"]


def test_a_hub_id_is_measured_at_its_commit_and_gets_no_version(built, built_cli):
    hub_id = "HuggingFaceTB/SmolLM2-135M-Instruct"
    folder = from_hub(hub_id)
    result = built_cli("compare", "tokenizer/web", f"{hub_id}@main", "--on", built.corpus)
    ours, theirs = result["tokenizers"]
    tokenizer, held_out = load_tokenizer(theirs["path"]), texts_by_split(built.dataset)["val"]
    assert (theirs["ref"], theirs["vocab_size"]) == (f"{hub_id}@{folder.name[:7]}", 49152)
    assert theirs["tokens"] == sum(len(tokenizer.encode(text)) for text in held_out) < ours["tokens"]
    with Registry.open(built_cli.home) as registry:
        assert registry.run(result["run"]).settings["tokenizers"] == ["tokenizer/web", f"{hub_id}@{folder.name}"]
        assert [version.ref for version in registry.versions(kind="tokenizer")] == ["tokenizer/web@1"]
    assert built_cli.run("audit").status == 0


def test_only_a_hub_id_is_sought_on_the_hub_and_a_pipeline_does_not_take_it_for_a_version():
    own = ["gpt2", "web@prod", "tokenizer/web@3", "dataset/web", "sha256:abcd", "./a/b", "a/tokenizer.json"]
    settings = CompareSettings(tokenizers=[*own, "org/name", "org/name@v1"], on=["text"])
    assert [reference.given for reference in references_of("compare", settings)] == own
