"""A tokenizer's name is taken: what is kept, what is said, and how aliases and --output-dir change."""

import re

import pytest

from tests.fixtures.corpora import prose, write_jsonl
from tokenmill.errors import CheckError
from tokenmill.flows.recipes import read_recipe
from tokenmill.storage import Registry
from tokenmill.storage.upkeep.aliases import Move, move_alias, move_aliases

SPLITS = ("--splits", "train=0.9,val=0.1")


@pytest.mark.parametrize(
    ("text", "on_rerun"),
    [("", None), ('schedule = "@daily"', "keep"), ('schedule = "@daily"\non_rerun = "grow"', "grow")],
)
def test_a_recipe_means_by_hand_what_it_means_on_its_schedule(tmp_path, text, on_rerun):
    (tmp_path / "recipe.toml").write_text(text)
    assert read_recipe(tmp_path / "recipe.toml", "build").values.get("on_rerun") == on_rerun


def test_moved_ids_are_counted_and_a_tokenizer_that_the_gate_refused_is_never_kept(built_cli, corpus):
    with Registry.open(built_cli.home) as registry:
        move_alias(registry, "tokenizer/web@1", "prod")
    train = ("train", corpus, "--name", "web", *SPLITS)
    refused = built_cli.run(*train, "--vocab-size", 500, "--promote", "prod")
    unmoved = built_cli("diff", "tokenizer/web@1", "tokenizer/web@2")["tokens"]["kept"]
    assert refused.status == 1
    assert re.search(f"{1000 - unmoved} of the 1,000 ids of tokenizer/web@1 .* --on-rerun", refused.stderr)

    kept = built_cli(*train, "--on-rerun", "keep", "--vocab-size", 1000, "--model-type", "bpe")
    assert kept["tokenizer"]["ref"] == "tokenizer/web@1"
    gate, ignored = kept["warnings"]
    assert ("refused tokenizer/web@2" in gate, "does not follow --model-type. " in ignored) == (True, True)

    with Registry.open(built_cli.home) as registry:
        move_alias(registry, "tokenizer/web@2", "prod")
    assert built_cli(*train, "--on-rerun", "keep")["warnings"] == []
    overruled = built_cli(*train, "--on-rerun", "keep", "--vocab-size", 1000)
    assert overruled["tokenizer"]["ref"] == "tokenizer/web@2"
    assert "with 500 ids, so it does not follow --vocab-size" in overruled["warnings"][0]


def test_aliases_move_together_or_not_at_all(built_cli):
    with Registry.open(built_cli.home) as registry:
        moves = [Move("tokenizer/web@1", "prod"), Move("dataset/web@1", "prod", expect="dataset/web@7")]
        with pytest.raises(CheckError, match="someone else"):
            move_aliases(registry, moves)
        assert (registry.aliases(), [event.action for event in registry.events()]) == ([], ["version"] * 2)


def test_the_gate_moves_no_tokenizer_without_its_dataset(built_cli, corpus, monkeypatch):
    from tokenmill.storage.upkeep import aliases

    def point_all_but_datasets(connection, version, *more, point=aliases.point_alias):
        if version.kind == "dataset":
            raise OSError("The disk is gone")
        point(connection, version, *more)

    monkeypatch.setattr(aliases, "point_alias", point_all_but_datasets)
    outcome = built_cli.run("build", corpus, "--name", "web", *SPLITS, "--on-rerun", "keep", "--promote", "prod")
    assert (outcome.status, "The disk is gone" in outcome.stderr) == (2, True)
    assert Registry.open(built_cli.home).aliases() == []


def test_output_dir_replaces_no_file(built_cli, corpus, tmp_path):
    mine = write_jsonl(tmp_path / "out/tokenizer.json", prose(1))
    before = mine.read_bytes()
    for folder in (mine.parent, mine):
        outcome = built_cli.run("train", corpus, "--name", "web", "--on-rerun", "keep", "--output-dir", folder)
        assert (outcome.status, str(mine) in outcome.stderr, "--output-dir" in outcome.stderr) == (2, True, True)
    assert ([path.name for path in mine.parent.iterdir()], mine.read_bytes()) == (["tokenizer.json"], before)
