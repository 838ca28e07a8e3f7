"""What is made of a pipeline's file, and of its inputs, with no server."""

import hashlib
import json
from pathlib import Path

import pytest

from tests.fixtures.commands import Cli
from tokenmill.corpus.inputs import InputFile
from tokenmill.errors import InputError
from tokenmill.flows.catalog import FLOWS
from tokenmill.flows.pipeline.file import read_pipeline
from tokenmill.flows.pipeline.inputs import among, describe_change, summarize_inputs
from tokenmill.flows.pipeline.paths import Places
from tokenmill.flows.pipeline.references import MAKES
from tokenmill.json_records import to_json

TOK = '[steps.tok]\nflow = "train"\ncorpus = "raw"\n'
WEB = '[steps.web]\nflow = "shard"\ncorpus = "raw"\ntokenizer = "tok"\n'
OUT = '[steps.out]\nflow = "export"\nref = "web"\nformat = "npy"\n'


def mix(key, source, more=""):
    return f'[steps.{key}]\nflow = "mix"\nsources = ["{source}=1"]\ntokens = 9\n{more}\n'


@pytest.fixture
def write(tmp_path):
    (tmp_path / "raw").mkdir()

    def write(text):
        (tmp_path / "job.toml").write_text(text)
        return tmp_path / "job.toml"

    return write


def test_every_other_flow_can_be_a_step():
    assert MAKES.keys() == FLOWS.keys() - {"run"}


def test_steps_follow_their_references_and_otherwise_the_file(write):
    text = mix("late", "web", 'after = ["early"]') + OUT + mix("early", "dataset/text") + mix("old", "web@3")
    steps = read_pipeline(write(text + WEB + 'name = "text"\n' + TOK)).steps
    assert [step.key for step in steps] == ["old", "tok", "web", "out", "early", "late"]
    meant = {step.key: [(each.step, each.name) for each in step.references] for step in steps}
    assert (meant["old"], meant["early"]) == ([(None, None)], [("web", "text")])


def test_a_mix_takes_its_shares_as_a_table_too(write):
    text = '[steps.m]\nflow = "mix"\ntokens = 9\nsources = { web = 3, "old@2" = 0.5, "a, b" = 5e-1 }\nfrom = "all"\n'
    assert read_pipeline(write(text)).steps[0].settings.shares == {"web": 0.75, "old@2": 0.125, "a, b": 0.125}
    with pytest.raises(InputError, match='the share of "web" is "True"'):
        read_pipeline(write(text.replace("3", "true")))


def test_shared_settings_reach_the_steps_that_have_them_unless_a_step_has_its_own(write, tmp_path):
    top = 'promote = "prod"\nseed = 7\nshard-tokens = "1k"\nexclude = "gone.txt"\nhome = "h"\n'
    pipeline = read_pipeline(write(top + TOK + WEB + "shard_tokens = 5\n" + mix("m", "web") + OUT))
    tok, web, blend, out = (step.settings for step in pipeline.steps)
    assert (tok.seed, blend.seed, out.seed, web.shard_tokens, blend.shard_tokens) == (7, 7, 0, 5, 1000)
    assert (tok.name, tok.on_rerun, tok.promote, web.exclude) == ("tok", "keep", "prod", str(tmp_path / "gone.txt"))
    assert (pipeline.place.home, pipeline.lock_path) == (str(tmp_path / "h"), tmp_path / "job.lock")


@pytest.mark.parametrize(
    ("text", "messages"),
    [
        ('flow = "train"', ["a table for each step"]),
        ("[[steps]]\n", ["a table for each step"]),
        ("[steps.a", ["not valid TOML"]),
        ('[steps."a b"]\n', ["cannot be the key"]),
        ("[steps.a]\n", ["[steps.a]", "names no flow"]),
        ('[steps.a]\nflow = "shards"', ['Did you mean "shard"']),
        ('[steps.a]\nflow = "run"', ["no flow for a step"]),
        ('shedule = "@daily"\n' + TOK, ['Did you mean "schedule"']),
        ('schedule = "nightly"\ntokens = 5\n' + TOK, ['"tokens" is not a setting of any step']),
        ('name = "x"\n' + TOK, ["cannot be shared"]),
        ("promote = true\n" + TOK, ["the name of an alias"]),
        ("workers = 0\n" + TOK, ["job.toml: workers: "]),
        ('[steps.a]\nflow = "train"', ["[steps.a]: corpus is required"]),
        (TOK + "join_only_words = true", ["join_only_words ", "split_by_whitespace = false"]),
        (TOK + 'schedule = "@daily"', ["[steps.tok]", "at the top"]),
        (TOK + "vocab_sise = 9\n" + WEB + "bos = 3", ['Did you mean "vocab_size"', "[steps.web]: bos: "]),
        (mix("a", "b") + mix("b", "c") + mix("c", "web", 'after = "a"'), ["cycle: a -> b -> c -> a"]),
        (WEB.replace('"tok"', '"web"'), ["cycle: web -> web", "NAME@latest"]),
        (TOK + mix("m", "tok"), ['"m" needs a dataset, and the step "tok" makes none']),
        (TOK + "vocab_size = [500, 600]\n" + WEB, ["tokenizer/tok-500 or tokenizer/tok-600"]),
        (TOK + WEB + mix("m", "web", 'name = "web"'), ["both register dataset/web"]),
        (TOK + WEB + 'name = "t"\n' + OUT + OUT.replace("out", "o").replace("web", "t"), ["register export/t-npy"]),
        (TOK + 'output_dir = "o"\n' + WEB + OUT + 'out = "o/npy"', ["both write into"]),
        (TOK + WEB + OUT + 'out = "raw/npy"', ['part of what "tok" reads']),
        (TOK.replace('"raw"', '["raw", "web=rwa"]') + WEB + 'python_filter = "f.py:keep"', ["/rwa, ", "/f.py, "]),
        (TOK.replace('"raw"', '"raw/*.jsonl"'), ["where there is nothing"]),
        ("".join(mix(f"m{n}", "web") for n in range(201)), ["200 steps at most"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_wrong_file_is_refused_before_anything_starts(write, tmp_path, text, messages):
    outcome = Cli(tmp_path / "home").run("run", write(text))
    assert outcome.status == 2
    assert [message for message in ["job.toml", *messages] if message not in outcome.stderr] == []
    assert sorted(path.name for path in tmp_path.iterdir()) == ["job.toml", "raw"]


def test_a_dry_run_names_a_wrong_reference_or_step_and_leaves_nothing(write, tmp_path):
    cli, path = Cli(tmp_path / "home"), write(TOK + WEB.replace('"tok"', '"tokk"'))
    assert 'No step has that key either. Did you mean "tok"' in cli.run("run", path, "--dry-run").stderr
    assert 'Did you mean "web"' in cli.run("run", path, "--dry-run", "--only", "wep").stderr
    (tmp_path / "job.lock").write_text("# of another tool")
    assert "job.lock is not a tokenmill.lock" in cli.run("run", path, "--dry-run").stderr
    assert "tokenmill run" in cli.run("build", "--config", path).stderr
    assert not cli.home.exists()


@pytest.mark.parametrize("corpus", ["**/*.txt", "o/a.txt"])
def test_no_step_reads_what_the_pipeline_writes(write, tmp_path, monkeypatch, corpus):
    monkeypatch.setattr("tokenmill.storage.folders.OwnFolder.check", lambda _: {})
    (tmp_path / "o").mkdir()
    (tmp_path / "o/a.txt").write_text("Last night's export.")
    path = write(TOK.replace("raw", corpus) + 'output_dir = "o"')
    assert "a.txt, which this pipeline itself writes" in Cli(tmp_path / "home").run("run", path, "--dry-run").stderr


@pytest.mark.parametrize(
    ("given", "target", "name"),
    [
        ("{job}/raw", "{job}/raw/a/b.txt", "raw/a/b.txt"),
        ("{job}/linked", "{data}/a/b.txt", "linked/a/b.txt"),
        ("web={job}/linked/*/*.txt", "{data}/a/b.txt", "linked/a/b.txt"),
        ("{job}/raw", "{data}/a/b.txt", ".../b.txt"),
        ("{data}", "{data}/a/b.txt", ".../data/a/b.txt"),
        ("{data}/a/b.txt", "{data}/a/b.txt", ".../b.txt"),
        ("s3://bucket/a", "s3://bucket/a/b.txt", "s3://bucket/a/b.txt"),
    ],
)
def test_a_files_name_does_not_depend_on_where_folders_lie_or_links_lead(tmp_path, given, target, name):
    job, data = tmp_path / "deep/job", tmp_path / "data"
    job.mkdir(parents=True)
    (job / "linked").symlink_to(data)
    (tmp_path / "short").symlink_to(job)
    for folder in (job, tmp_path / "short"):
        places = Places(folder, [given.format(job=folder, data=data)])
        assert places.name(target.format(job=job, data=data)) == name


def test_files_that_get_one_name_are_told_apart():
    files, places = [file("/two/a/x.txt"), file("/two/b/x.txt")], Places(Path("/one"))
    summary = summarize_inputs(files, places)
    assert (len(summary.parts), among(summary, [*files, file("/two/c/x.txt")], places)) == (2, files)


def file(location, content=""):
    return InputFile(location, "jsonl", "web", hashlib.sha256((content or location[4:]).encode()).hexdigest(), 10)


@pytest.mark.parametrize(
    ("folders", "each", "parts", "named"),
    [
        (2, 3, 6, "changed: raw/0/1.jsonl; new: raw/new/a.jsonl"),
        (20, 1000, 20, "changed: raw/0/; new: raw/new/"),
        (2000, 10, 1, "changed: raw/;"),
    ],
)
def test_a_summary_of_inputs_stays_small_and_says_where_they_differ(folders, each, parts, named):
    here = [file(f"/one/raw/{folder}/{n}.jsonl") for folder in range(folders) for n in range(each)]
    there = [file(known.address.replace("/one", "/two")) for known in reversed(here)]
    summary = summarize_inputs(here, Places(Path("/one")))
    assert (summary.files, len(summary.parts)) == (folders * each, parts)
    assert len(json.dumps(to_json(summary))) < 2000
    assert summarize_inputs(there, Places(Path("/two"))) == summary

    grown = [*here, file("/one/raw/new/a.jsonl")]
    assert among(summary, grown, Places(Path("/one"))) == (grown if parts == 1 else here)
    grown[1] = file(grown[1].address, "edited")
    assert describe_change(summary, grown, Places(Path("/one")), []).startswith(named)
    assert describe_change(summary, grown, Places(Path("/one")), here).startswith(
        "changed: raw/0/1.jsonl; new: raw/new/a"
    )
