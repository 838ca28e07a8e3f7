"""The quality rules and --language: what each drops, how limits are set, and what a run stores and says."""

import base64
import random
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.fixtures.corpora import write_jsonl
from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Ragged
from tokenmill.cleaning import language
from tokenmill.cleaning.quality.options import QualityOptions
from tokenmill.cleaning.quality.rules import PRESETS, RULES
from tokenmill.cleaning.quality.verdicts import judge_texts
from tokenmill.errors import InputError
from tokenmill.flows.recipes import check_settings, read_recipe
from tokenmill.flows.settings.sharding import ShardSettings

ENGLISH = (
    "The old mill stands beside a slow river, and farmers from nearby villages still bring their grain there.\n"
    "Every autumn its wheel turns from dawn until dusk, while children gather on the bridge to watch.\n"
    "Nobody remembers who built that house, although many stories have been told about him over time."
)
OTHERS = {
    "de": "Die alte Mühle steht an einem langsamen Fluss, und die Bauern der Nachbardörfer bringen noch immer ihr "
    "Getreide dorthin.\nJeden Herbst dreht sich das Rad von früh bis spät, während Kinder von der Brücke aus "
    "zuschauen.\nNiemand weiß mehr, wer dieses Haus gebaut hat, obwohl viele Geschichten über ihn erzählt werden.",
    "fi": "Vanha mylly seisoo hitaasti virtaavan joen rannalla, ja lähikylien maanviljelijät tuovat edelleen viljansa "
    "sinne.\nJoka syksy ratas pyörii aamunkoitosta iltahämärään, kun lapset kokoontuvat sillalle katselemaan.\n"
    "Kukaan ei muista rakennuksen rakentajaa, vaikka hänestä kerrotaan monenlaisia tarinoita.",
    "ru": "Старая мельница стоит у медленной реки, и крестьяне из соседних деревень всё ещё привозят туда зерно.\n"
    "Каждую осень колесо крутится от рассвета до заката, а дети собираются на мосту посмотреть на него.\n"
    "Никто уже не помнит строителя этого дома, хотя о нём рассказывают множество удивительных историй "
    "долгими зимними вечерами.",
    "zh": "古老的磨坊坐落在一条缓慢的河边，附近村庄的农民至今仍把粮食运到那里。\n每年秋天水轮从黎明转到黄昏，"
    "孩子们聚在桥上观看。\n没有人记得是谁建造了这座房子，尽管多年来流传着许多关于他的故事。",
    "th": "โรงสีเก่าตั้งอยู่ริมแม่น้ำที่ไหลเอื่อย และชาวนาจากหมู่บ้านใกล้เคียงยังคงนำข้าวเปลือกมาที่นั่นเป็นประจำ\n"
    "ทุกฤดูเก็บเกี่ยวกังหันจะหมุนตั้งแต่เช้าจรดค่ำ ขณะที่เด็กหลายคนมารวมตัวกันบนสะพานเพื่อเฝ้าดูอย่างสนุกสนาน\n"
    "ไม่มีใครจำได้ว่าผู้ใดเป็นคนสร้างบ้านหลังนี้ แม้จะมีเรื่องเล่ามากมายเกี่ยวกับเขาสืบต่อกันมาหลายชั่วอายุคน",
}


def words(count, length=6, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices("bcdfghklmnprstvw", k=length)) for _ in range(count)]


def lines(pattern, count, length):
    return "\n".join(pattern.format(" ".join(words(length, seed=number))) for number in range(count))


def echo(n):
    """A text in which just one run of n words comes twice, and is about a fifth of it."""
    run = " ".join(words(n, 20))
    return f"{run} {' '.join(words(12 * n // 2 + 10, 5, 1))} {run}"


BREAKS = {
    "repeated_paragraphs": f"{ENGLISH}" + "\n\nHome" * 3,
    "repeated_paragraph_chars": "\n\n".join([ENGLISH, "a", "b", "c", ENGLISH]),
    "repeated_lines": ENGLISH + "\nHome" * 3,
    "repeated_line_chars": f"{ENGLISH}\n{ENGLISH.splitlines()[0]}",
    **{
        f"top_{n}gram": " ".join(f"{' '.join(words(n, 3))} {word}" for word in words(20, 11 * n + 2)) for n in (2, 3, 4)
    },
    **{f"repeated_{n}grams": echo(n) for n in range(5, 11)},
    "few_words": ENGLISH[:200],
    "many_words": "so " * 100_001,
    "short_words": " ".join(words(60, 2)),
    "long_words": " ".join(words(60, 11)),
    "many_hashes": ENGLISH + " #tag" * 10,
    "many_ellipses": ENGLISH + " so... " * 10,
    "bullet_lines": lines("• {}", 10, 6),
    "ellipsis_lines": lines("{}…", 5, 12),
    "few_alphabetic_words": ENGLISH + " 1234" * 12,
    "few_stop_words": " ".join(words(60)),
    "few_punctuated_lines": lines("{}", 5, 12),
    "short_lines": lines("{}.", 10, 4),
    "copied_line_chars": f"Read more.\n{ENGLISH}\nRead more.",
    "many_line_breaks": ENGLISH.replace("\n", "\n" * 10),
    "generated": f"# This file is generated.\n{ENGLISH}",
    "encoded_data": base64.encodebytes(random.Random(0).randbytes(500)).decode(),
    "longest_line": "x\n" * 50 + "y" * 1001,
    "long_lines": lines("{}", 3, 20),
    "few_letters": "a = [1, 2, 3, 4]",
}


def judged(texts, domain="web", **settings):
    column = Ragged.of_strings(texts)
    columns = {"content_hash": column.sha256(), "text": column, "domain": Ragged.of_strings([domain] * len(texts))}
    verdicts = judge_texts(Documents(columns), QualityOptions(**settings))
    return [verdicts.get(row) for row in range(len(texts))]


def reasons(texts, **settings):
    return [verdict and verdict.reason for verdict in judged(texts, **settings)]


@pytest.mark.parametrize("name", [*PRESETS["web"], *PRESETS["code"]])
def test_each_rule_drops_its_junk_and_not_plain_prose(name):
    good, bad = judged([ENGLISH, BREAKS[name]], rule=[f"{name}={RULES[name].limit}"])
    value, sign, limit = bad.match.split()
    assert (good, bad.reason, float(limit)) == (None, name, RULES[name].limit)
    assert float(value) < float(limit) if sign == "<" else float(value) > float(limit)
    preset = "code" if name in PRESETS["code"] else "web"
    assert reasons([BREAKS[name]], filter=preset) != [None]
    assert reasons([BREAKS[name]], filter=preset, rule=f"{name}=off") != [name]


def test_length_is_in_characters_and_a_limit_itself_passes():
    found = judged(["éé", "ééé", "中" * 5, "x" * 6], min_chars=3, max_chars=5)
    assert found == [("too_short", "2 < 3"), None, None, ("too_long", "6 > 5")]


def test_other_languages_pass_where_english_does_but_their_junk_does_not():
    texts = list(OTHERS.values())
    assert reasons([ENGLISH, *texts], filter="web") == [None] * 6
    assert None not in reasons(texts, filter="web", assume_english=True)
    assert reasons([text.splitlines()[0] for text in texts], filter="gopher-quality") == ["few_words"] * 5
    assert None not in reasons([text.splitlines()[0] * 5 for text in texts], filter="gopher-repetition")


def test_english_junk_does_not_pass_for_another_language():
    junk = " ".join(words(200)) + "."
    disguised = [junk, f"café naïve {junk}", f"de la {junk}", f"中文 Русский {junk}", "❤️ " * 20 + junk]
    assert reasons(disguised, filter="web", rule="few_alphabetic_words=off")[:4] == ["few_stop_words"] * 4
    assert reasons(disguised[4:], rule="few_stop_words=2") == ["few_stop_words"]


def test_a_domain_with_its_own_preset_gets_no_other_and_its_own_limit_wins():
    rule = ["wiki=few_words=5", "few_words=20", "short_lines=off", "Code=longest-line=2k", "raw=too_short=off"]
    options = QualityOptions(filter=["web", "code=code", "raw=none"], rule=rule, min_chars="1k")
    limits = options.policy().limits
    assert limits("news").keys() == PRESETS["web"].keys() - {"short_lines"} | {"too_short"}
    assert limits("code").keys() == PRESETS["code"].keys() | {"too_short"}
    assert [limits("news")["few_words"], limits("wiki")["few_words"], limits("code")["longest_line"]] == [20, 5, 2000]
    assert limits("raw") == {}
    assert reasons(["x" * 2000], domain="code", filter=options.filter, rule=rule) == ["long_lines"]


def settings(**values):
    return check_settings(ShardSettings, {"corpus": ["c"], "name": "n", "tokenizer": "t", **values})


def test_a_recipe_may_give_the_rules_as_a_table(tmp_path):
    (tmp_path / "r.toml").write_text("[rule]\nfew_words = 20\nshort_lines = false\ncode.longest_line = 2_000\n")
    found = settings(**read_recipe(tmp_path / "r.toml", "shard").values)
    assert found.rule == ["few_words=20", "short_lines=off", "code=longest_line=2000"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"filter": "gopher"}, '--filter: there is no preset "gopher". Did you mean "gopher-'),
        ({"filter": "web=web,code=code"}, "once for each domain"),
        ({"rule": "few_word=3"}, 'Did you mean "few_words"'),
        ({"rule": "few_words"}, "is not NAME=LIMIT"),
        ({"rule": "few_words=1,many_words=9"}, "one at a time"),
        ({"rule": "short_lines=67"}, "a share from 0 to 1"),
        *(({"rule": f"few_words={value}"}, "a number from 0 up") for value in ("nan", "inf", "-1", "", "many")),
        ({"rule": "language=0.5"}, "Name them with --language"),
        ({"min_chars": 9, "rule": "code=too_long=5"}, "at least 9 characters and at most 5"),
        *(({"language": name}, 'Did you mean "de"') for name in ("German", "de-AT", "ger", "deu")),
        ({"filter": "web", "chat": True}, "With --chat"),
    ],
)
def test_a_wrong_setting_is_refused_with_the_remedy(values, message):
    with pytest.raises(InputError, match=re.escape(message)):
        settings(**values)


def test_a_missing_extra_is_named_before_any_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycld2", None)
    language._codes_by_name.cache_clear()
    with pytest.raises(InputError, match=r'--language: .* "language" extra'):
        settings(language="en")


def test_languages_are_identified_in_any_text():
    controls = "".join(map(chr, [*range(160), 0xFDD0, 0xFFFF, 0x10FFFF]))
    mostly_russian = f"{ENGLISH}\n" * 200 + f"{OTHERS['ru']}\n" * 900
    texts = [*OTHERS.values(), ENGLISH + controls, "1234", "<b " + OTHERS["de"], mostly_russian]
    codes, percents = language.identify(Ragged.of_strings(texts))
    assert codes.strings() == [*OTHERS, "en", "und", "de", "ru"]
    assert np.all(percents[:5] > 70)
    (mixed,) = judged([OTHERS["ru"] + ENGLISH], language="ru", rule="language=0.9")
    assert re.fullmatch(r"ru 0\.\d+ < 0\.9", mixed.match)


def test_the_manual_has_every_rule():
    manual = (Path(__file__).parents[2] / "docs" / "quality.md").read_text()
    assert [name for name in (*RULES, *PRESETS) if f"`{name}`" not in manual] == []


def test_a_run_lists_each_drop_and_measures_nothing_again_for_new_limits(built_cli, tmp_path):
    kinds = {"web": [ENGLISH, *OTHERS.values(), OTHERS["de"], "Too few words to be of any use."], "raw": ["x = 1"]}
    records = [{"text": text, "kind": kind} for kind, texts in kinds.items() for text in texts]
    corpus = write_jsonl(tmp_path / "raw" / "a.jsonl", records)
    shard = ("shard", corpus, "--tokenizer", "web", "--name", "d", "--domain-field", "kind", "--dedup")
    shard += ("--filter", "web=gopher-quality", "--filter", "rwa=code", "--rule", "raw=language=off")
    first = built_cli(*shard, "--language", "en,de,zh")
    assert first["dropped"] == {"duplicate": 1, "few_words": 1, "language": 3}
    assert sum(first["languages"].values()) == first["dataset"]["documents"] == 4
    assert first["languages"].items() >= {"de": 1, "zh": 1}.items()
    matches = {row["record"]: row["match"] for row in built_cli("dropped", "d")}
    assert matches[8] == "8 < 50"
    assert re.fullmatch(r"fi [\d.]+, not de,en,zh", matches[3])
    warnings = "\n".join(first["warnings"])
    assert 'Did you mean "raw"' in warnings
    assert "not in English: 3, of which the quality rules dropped 0" in warnings

    second = built_cli(*shard, "--language", "en,ru", "--rule", "few_words=5")
    assert second["dropped"] == {"language": 5, "short_words": 1}
    steps = built_cli("runs", second["run"])["steps"]
    reused = {step["name"].split()[0]: step["reused"] for step in steps}
    assert (reused["measure"], reused["identify"], reused["apply"]) == (True, True, False)


def test_inspect_shows_what_the_rules_would_drop(cli, tmp_path):
    corpus = write_jsonl(tmp_path / "a.jsonl", [ENGLISH, "Too few words."])
    survey = cli("inspect", corpus, "--filter", "gopher-quality", "--filter", "othre=none")
    found = survey["dropped"]
    assert any('Did you mean "other"' in warning for warning in survey["warnings"])
    assert {name: drops["examples"][0]["match"] for name, drops in found.items()} == {"few_words": "3 < 50"}
