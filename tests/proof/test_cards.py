import json
import shutil
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.fixtures.commands import Cli
from tests.fixtures.corpora import code, prose, write_jsonl
from tests.fixtures.datasets import all_texts, documents_by_split, texts_by_split
from tests.released.playing import Site
from tests.storage.workshop import execute, publish
from tests.takedowns.people import flow
from tokenmill import InputError
from tokenmill.flows.cards.card import make_card
from tokenmill.flows.settings.sharding import ShardSettings
from tokenmill.json_records import to_json
from tokenmill.proof.sources import Source, read_sources
from tokenmill.storage import Registry

pytestmark = pytest.mark.filterwarnings("ignore:ConjunctiveGraph")  # in mlcroissant

AWKWARD = '</script><img src=x> | [a](javascript:b) `c` *d* &amp; {"@id": 1}\n---\nlicense: mit\n# e'
OUR_TAGS = {"h1", "h2", "h3", "p", "table", "thead", "tbody", "tr", "th", "td", "ul", "li", "pre", "code", "a", "wbr"}
ESSAYS, NOTES = prose(40), code(20)


class Page(HTMLParser):
    """A card's Markdown as a reader sees it: its tags, and its tables as rows of text by their headers."""

    def __init__(self, markdown):
        from huggingface_hub import RepoCard

        super().__init__()
        card = RepoCard(markdown)
        self.front_matter, self.tags, self.rows, self.text = card.data.to_dict(), set(), [], ""
        self.feed(MarkdownIt().enable("table").render(card.text))

    def handle_starttag(self, tag, _):
        self.tags.add(tag)
        if tag in ("table", "tr"):
            self._header, self._cells = None if tag == "table" else self._header, []
        elif tag in ("th", "td"):
            self._start = len(self.text)

    def handle_endtag(self, tag):
        if tag in ("th", "td"):
            self._cells.append(self.text[self._start :])
        elif tag == "tr":
            self.rows += [dict(zip(self._header, self._cells, strict=True))] if self._header else []
            self._header = self._header or self._cells

    def handle_data(self, data):
        self.text += data

    def column(self, key, value):
        return {row[key]: row[value] for row in self.rows if {key, value} <= row.keys()}


def page(mill, ref):
    outcome = mill.run("card", ref)
    assert outcome.status == 0, outcome.stderr
    return Page(outcome.stdout)


def croissant(mill, ref):
    import mlcroissant

    document = mill("card", ref, "--format", "croissant")
    metadata = mlcroissant.Dataset(json.loads(json.dumps(document))).metadata
    assert not metadata.issues.errors
    assert {file.name: file.sha256 for file in metadata.file_objects} == {
        file["name"]: file["sha256"] for file in mill("show", ref)["files"]
    }
    return document


@pytest.fixture(scope="module")
def made(built, tmp_path_factory):
    """Two datasets whose domain has one name and two licences, their mix, its export, and a model of that."""
    folder = tmp_path_factory.mktemp("cards")
    mill = Cli(shutil.copytree(built.home, folder / "home"))
    essays = write_jsonl(folder / "essays.jsonl", [*ESSAYS, ESSAYS[0], "", "Write to ada@example.org today."])
    (folder / "bench.txt").write_text(ESSAYS[1])
    (folder / "sources.toml").write_text(
        f'[other]\nlicense = "CC BY 4.0"\nurl = "https://example.org/a_b?c=1&d"\ncollected = 2025-03-01\n'
        f"description = {json.dumps(AWKWARD)}\n"
    )
    cleaning = ("--dedup", "--mask", "email,ip", "--decontaminate", folder / "bench.txt")
    words = ("shard", essays, "--tokenizer", "web", "--name", "essays", *cleaning)
    same = {"dedup": True, "mask": ["email", "ip"], "decontaminate": [str(folder / "bench.txt")]}
    plain = flow(mill, "shard", corpus=essays, tokenizer="web", name="essays", **same)
    stated = mill(*words, "--sources", folder / "sources.toml")
    assert (stated["dataset"]["ref"], stated["dataset"]["digest"]) == ("dataset/essays@1", plain["dataset"]["digest"])
    assert stated["ranges"]["encoded"] == 0

    (folder / "sources.toml").write_text(f"[other]\nlicense = {json.dumps(AWKWARD)}\nurl = 'javascript:a()'\n[cod]\n")
    files = write_jsonl(folder / "notes.jsonl", NOTES), f"code={write_jsonl(folder / 'c.jsonl', code(22)[20:])}"
    notes = mill("shard", *files, "--tokenizer", "web", "--name", "notes", "--sources", folder / "sources.toml")
    assert any("no table for code," in warning and "tables for cod " in warning for warning in notes["warnings"])
    (folder / "sources.toml").unlink()

    mill("mix", "essays=3", "notes=1", "--tokens", 2000, "--name", "blend")
    mill("export", "blend", "--format", "npy")
    (folder / "weights.bin").write_text("weights")
    mill("record-model", folder / "weights.bin", "--name", "small", "--dataset", "blend-npy", "essays")
    return mill


@pytest.fixture
def copied(made, tmp_path):
    return Cli(shutil.copytree(made.home, tmp_path / "home"))


def test_a_dataset_tells_its_sources_and_what_each_rule_took(made):
    card, shown = page(made, "essays"), made("show", "essays")
    assert (card.front_matter["license"], card.front_matter["size_categories"]) == (["cc-by-4.0"], ["n<1K"])
    assert card.column("Licence", "Tokens") == {"CC BY 4.0": f"{shown['tokens']:,}"}
    assert card.column("URL", "Collected") == {"https://example.org/a_b?c=1&d": "2025-03-01"}
    assert card.column("Rule", "Documents dropped") == {"contaminated": "1", "duplicate": "1", "empty": "1"}
    assert card.column("Change", "Documents altered") == {"masked_email": "1", "masked_ip": "0"}
    assert card.column("Read", "Kept") == {"43": "40"}
    assert list(card.column("Benchmark screened for", "SHA-256")) == ["bench.txt"]
    assert "Not done: removal of near-duplicates; identification of languages; quality rules." in card.text
    assert shown["digest"] in card.text
    assert "tokenmill reproduce dataset/essays@1" in card.text


@pytest.mark.parametrize("ref", ["blend", "blend-npy", "small"])
def test_a_mix_counts_what_is_really_in_it(made, ref):
    folder, essays = made("show", "blend")["path"], set(all_texts(made("show", "essays")["path"]))
    expected = {"documents": Counter(), "tokens": Counter()}
    for texts, documents in zip(texts_by_split(folder).values(), documents_by_split(folder).values(), strict=True):
        for text, ids in zip(texts, documents, strict=True):
            licence = "CC BY 4.0" if text in essays else AWKWARD if text in NOTES else "not stated"
            expected["documents"][licence] += 1
            expected["tokens"][licence] += len(ids)
    assert 0 < expected["documents"]["CC BY 4.0"] < len(essays)
    [shares] = [each["shares"] for each in made("card", ref)["contents"] if each["ref"] == "dataset/blend@1"]
    for unit, counts in expected.items():
        assert {source["license"]: share[unit] for share in shares for source in share["sources"]} == counts


def test_a_model_or_a_tokenizer_claims_no_licence_and_no_card_has_a_path(made, built):
    assert page(made, "notes").front_matter["license"] == ["other", "unknown"]
    for ref in ("small", "tokenizer/web"):
        assert "license" not in page(made, ref).front_matter
        assert croissant(made, ref)["license"] == ["not stated"]
    sampled = {name: f"{domain['bytes']:,}" for name, domain in built.result["sample"]["domains"].items()}
    assert page(made, "tokenizer/web").column("Domain", "Sampled bytes") == sampled
    for ref in ("small", "tokenizer/web"):
        assert str(made.home.parent.parent) not in json.dumps(made("card", ref))


def test_users_text_stays_text(made):
    for ref in ("essays", "notes", "blend"):
        card = page(made, ref)
        assert card.tags <= OUR_TAGS
        assert ("a" in card.tags) == (ref != "notes")
        assert AWKWARD.replace("\n", " ") in [cell for row in card.rows for cell in row.values()]
        assert "mit" not in card.front_matter["license"]
    assert len(croissant(made, "blend-npy")["hasPart"]) >= 2
    assert croissant(made, "notes")["license"] == [AWKWARD, "not stated"]
    assert croissant(made, "essays")["hasPart"][0]["isBasedOn"][0]["description"] == AWKWARD
    assert "<" not in made.run("card", "notes", "--format", "croissant").stdout


def test_a_pulled_card_is_the_same_but_for_what_may_have_happened_since(made, tmp_path):
    with Registry.open(tmp_path / "other") as registry:
        publish(registry, "dataset/essays", {"a": "takes the number"})
    other = Cli(tmp_path / "other")
    other("pull", "small", "--from", made.home)
    here, there = made("card", "small"), other("card", "small")
    assert "may have met a takedown there since" in there["takedowns"][-1]
    for key in ("contents", "cleaning"):
        assert json.dumps(there[key]) == json.dumps(here[key]).replace("essays@1", "essays@2")


def test_after_a_purge_a_model_stays_and_every_card_says_what_was_reached(made, copied):
    drawn = set(all_texts(copied("show", "blend")["path"]))
    assert "Nothing in its lineage has been purged" in page(copied, "small").text
    before = copied("card", "small")["contents"]
    copied("purge", "--text", next(text for text in ESSAYS[2:] if text not in drawn), "--yes", "--why", "Ada asked")
    copied("gc", "--yes")
    assert copied("audit")["passed"]
    assert copied("card", "small")["contents"] == before
    assert copied("card", "dataset/essays@1")["alerts"][0] == "This version has been purged."
    model = page(copied, "small")
    assert model.column("Artifact", "State")["dataset/essays@1"] == "purged"
    assert "model/small@1 was trained on it" in model.text
    assert "dataset/blend@1 was made from it, and was not purged" in model.text
    assert "tokenizer/web@1 learned from it" in page(copied, "tokenizer/web").text
    assert "A takedown has reached" in croissant(copied, "small")["description"]
    assert "by takedown 1" in model.text
    assert "Ada" not in json.dumps(copied("card", "small"))
    for ref in ("dataset/essays@1", "dataset/blend@1", "tokenizer/web@1"):
        card = page(copied, ref).text
        assert (f"{ref} cannot be reproduced" in card, "tokenmill reproduce" in card) == (True, False)
    assert "reproduce dataset/blend" not in model.text

    essays = made.home.with_name("essays.jsonl")
    rules = ("--filter", "other=code", "--min-chars", 40, "--language", "en")
    kept = copied("shard", essays, "--tokenizer", "web", "--name", "again", *rules)
    again = page(copied, "again")
    assert "tokenmill reproduce dataset/again@1" in again.text  # only its tokenizer's sample was purged
    assert again.column("Rule", "Documents dropped")["takedown"] == "1"
    assert f"takedown 1 ({copied('takedowns')[0]['digest']}) kept out of dataset/again@1: 1." in again.text
    settings, counts = again.column("Rule", "Setting"), again.column("Rule", "Documents dropped")
    assert (settings["longest_line"], counts["longest_line"]) == ("at most 1,000 in other; off elsewhere", "0")
    assert (settings["too_short"], settings["language"]) == ("at least 40", "mainly en")
    assert {name: int(count) for name, count in counts.items() if count != "0"} == kept["dropped"]
    assert (again.front_matter["language"], croissant(copied, "again")["inLanguage"]) == (["en"], ["en"])
    assert again.column("Language", "Documents kept") == {"en": str(kept["dataset"]["documents"])}


def test_a_domain_that_has_no_row_of_its_own_keeps_its_licence(copied, tmp_path):
    texts = [{"text": f"Text {n}.", "site": f"s{n // 2}"} for n in range(220)] + [{"text": "A", "site": "tiny"}]
    (tmp_path / "s.toml").write_text("[tiny]\nlicense = 'CC-BY-NC-4.0'")
    words = ("--domain-field", "site", "--vocab-size", 280, "--splits", "train=1", "--sources", tmp_path / "s.toml")
    copied("build", write_jsonl(tmp_path / "a.jsonl", texts), "--name", "sites", *words)
    with Registry.open(copied.home) as registry:
        for ref in ("dataset/sites", "tokenizer/sites"):
            assert make_card(registry, ref).licenses == ["CC-BY-NC-4.0", "not stated"]


def test_a_record_of_an_unknown_form_is_refused(copied):
    with Registry.open(copied.home) as registry:
        execute(registry, """UPDATE tm_versions SET details = '{"domains": 3}' WHERE name = 'notes'""")
    assert "a form that this release cannot read" in copied.run("card", "blend").stderr


def test_what_the_first_release_made_has_a_card(tmp_path):
    mill = Site.unpacked(tmp_path).mill
    with Registry.open(mill.home) as registry:
        cards = {version.ref: to_json(make_card(registry, version.ref)) for version in registry.versions()}
    for ref, card in cards.items():
        shares = [share for each in card["contents"] for share in each["shares"]]
        assert {source["license"] for share in shares for source in share["sources"]} == {"not stated"}, ref
        if card["is_data"] and ref != "dataset/taught@1":
            assert sum(share["documents"] for share in shares) == card["facts"]["documents"], ref
    for ref, words in {
        "dataset/blend@1": "how much of it came from each is not on record",
        "dataset/taught@1": "the teacher model",
        "dataset/given@1": "was imported",
        "export/web-megatron@1": "did not count what it dropped for each domain",
        "tokenizer/federated@1": "word counts that others contributed",
    }.items():
        assert words in page(mill, ref).text
        croissant(mill, ref)
    assert [each["ref"] for each in cards["tokenizer/web-greek@1"]["contents"]] == [
        "tokenizer/web-greek@1",
        "tokenizer/web@1",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_sources_are_folded_into_the_settings(tmp_path, encoding):
    (tmp_path / "s.toml").write_text('["a.org"]\r\nlicense = " MIT "\r\ncollected = 2024\r\nurl = ""\r\n', encoding)
    given = {"corpus": ["a"], "name": "a", "tokenizer": "a"}
    settings = ShardSettings(**given, sources=str(tmp_path / "s.toml")).resolved()
    assert settings.sources == {"a.org": Source(license="MIT", collected="2024")}
    assert ShardSettings.model_validate(settings.model_dump(mode="json")).resolved() == settings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no domain"),
        ("[web]\nlicense = MIT", "not valid TOML.*line 2"),
        ("license = 'MIT'", r"\[license\]: it is not a table"),
        ("[web]\nlicence = 'MIT'", r'\[web\]: "licence" is none of .* Did you mean "license"'),
        ("[a.org]\nlicense = 'MIT'", "needs quotes"),
        ("[web]\nlicense = ['MIT']", r"\[web\] license: Input should be a valid string"),
        ("[web]\nurl = 'https://me:secret@example.org'", r"\[web\] url: it holds a password"),
        (f"[web]\ndescription = '{'a' * 2001}'", "at most 2000"),
        ("#" * 1_000_001, "1,000,000 bytes at most"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_of_sources_is_named_with_its_place(tmp_path, text, message):
    Path(tmp_path, "s.toml").write_text(text)
    with pytest.raises(InputError, match=rf"s\.toml: .*{message}") as raised:
        read_sources(tmp_path / "s.toml")
    assert "secret" not in str(raised.value)
