"""Which files are read, in which domains and units, and what happens when one changes."""

import json
import os
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.fixtures.corpora import write_jsonl
from tests.fixtures.reading import read_units, scan
from tokenmill.corpus.discover import discover
from tokenmill.corpus.scan import scan_files
from tokenmill.errors import InputError


def touch(folder, *names):
    for name in names:
        write_jsonl(folder / name, [name])


def domains(folder, *arguments):
    files = discover([str(argument) for argument in arguments]).files
    assert len(files) == len({found.address for found in files})
    return {os.path.relpath(found.address, folder): found.domain for found in files}


def test_a_domain_is_the_first_built_in_name_among_the_folders_from_the_given_one_down(tmp_path):
    top = tmp_path / "logic" / "data"
    expected = {"a.jsonl": "other", "code.jsonl": "other", "WEB/x/b.jsonl": "web", "web/Code/c.jsonl": "code"}
    touch(top, *expected)
    assert domains(top, top) == domains(top, top / "**" / "*.jsonl") == domains(top, top / "*") == expected
    assert domains(top, top / "WEB") == domains(top, top / "WEB/*/*") == {"WEB/x/b.jsonl": "web"}
    assert domains(top, top / "WEB/x") == {"WEB/x/b.jsonl": "other"}
    assert domains(top, top / "web/Code/c.jsonl") == {"web/Code/c.jsonl": "code"}


def test_a_named_domain_wins_in_any_order_and_two_names_are_refused(tmp_path, monkeypatch):
    touch(tmp_path, "web/a.jsonl", "web/m/b.jsonl", "lang=en/c.jsonl")
    named = f"math={tmp_path}/web/m"
    expected = {"web/a.jsonl": "web", "web/m/b.jsonl": "math"}
    assert domains(tmp_path, tmp_path / "web", named) == domains(tmp_path, named, tmp_path / "web") == expected
    with pytest.raises(InputError, match="both"):
        discover([named, f"code={tmp_path}/web"])
    monkeypatch.chdir(tmp_path)
    assert domains(tmp_path, "lang=en") == domains(tmp_path, "lang=en/*.jsonl") == {"lang=en/c.jsonl": "other"}
    assert domains(tmp_path, "Code=*/a.jsonl") == {"web/a.jsonl": "code"}


@pytest.mark.parametrize("pattern", ["", "*", "**/*"])
def test_hidden_files_and_the_home_are_passed_over_and_unknown_types_are_named(tmp_path, pattern):
    touch(tmp_path, "a.jsonl", ".git/b.jsonl", "._a.jsonl", "home/x/c.json", "photo.png")
    os.mkfifo(tmp_path / "pipe.txt")
    listing = discover([str(tmp_path / pattern)], [tmp_path / "home"])
    assert [found.address for found in listing.files] == [f"{tmp_path}/a.jsonl"]
    assert listing.warnings == [f"Passed over 2 files of unknown type: {tmp_path}/photo.png, {tmp_path}/pipe.txt"]


def test_one_file_reached_twice_is_read_once_and_equal_files_are_both_read(tmp_path):
    for name in ("d/a.jsonl", "d/copy.jsonl"):
        write_jsonl(tmp_path / name, ["same"])
    (tmp_path / "d/link.jsonl").symlink_to("a.jsonl")
    (tmp_path / "d/loop").symlink_to(tmp_path)
    assert len(read_units(scan(tmp_path, tmp_path / "d", tmp_path / "d/a.jsonl").units)[0]) == 2


def test_arguments_that_give_nothing_are_refused(tmp_path):
    touch(tmp_path, "corpus/photo.png")
    (tmp_path / "empty").mkdir()
    (tmp_path / "links").mkdir()
    (tmp_path / "links/a.jsonl").symlink_to("gone")
    problems = {"corpsu": 'Did you mean "corpus"', "empty": "no files", "*.x": "no files", "corpus": "photo.png"}
    for name, message in (problems | {"links": "a.jsonl: cannot be read"}).items():
        with pytest.raises(InputError, match=message):
            discover([str(tmp_path / name)])


def test_a_file_name_that_is_not_utf8_is_read_and_can_be_shown(tmp_path):
    (tmp_path / os.fsdecode(b"caf\xe9.txt")).write_text("words")
    corpus = scan(tmp_path)
    assert [row["text"] for row in read_units(corpus.units)[0]] == ["words"]
    assert corpus.files[0].location.encode().endswith(rb"caf\xe9.txt")


@pytest.mark.parametrize("seed", range(20))
def test_ranges_share_out_every_line_once_with_its_true_number(tmp_path, tiny_ranges, seed):
    rng = random.Random(seed)
    texts = [rng.choice(["", "x" * 19, "x" * 51, "x" * 243, "x" * 900, "x" * rng.randrange(1, 99)]) for _ in range(60)]
    lines = [text and json.dumps({"text": text}) for text in texts]
    (tmp_path / "a.jsonl").write_text("\n".join(lines) + "\n" * (seed % 2))
    units = scan(tmp_path).units
    assert len(units) > 10
    assert sum(unit.size for unit in units) == (tmp_path / "a.jsonl").stat().st_size
    rows, _ = read_units(units)
    assert [(row["record"], row["text"]) for row in rows] == [(n, text) for n, text in enumerate(texts, 1) if text]


def test_parquet_is_shared_by_row_groups(tmp_path, tiny_ranges):
    texts = [random.Random(n).randbytes(40).hex() for n in range(30)]
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", row_group_size=4)
    parts = [read_units([unit])[0] for unit in scan(tmp_path).units]
    assert max(map(len, parts)) == 4
    assert [(row["record"], row["text"]) for part in parts for row in part] == list(enumerate(texts, 1))


def identities(folder):
    return [json.dumps(unit.identity()) for unit in scan(folder).units]


def test_units_ignore_names_and_a_new_file_disturbs_one_group(tmp_path, tiny_ranges):
    touch(tmp_path, *(f"{n}.jsonl" for n in range(200)))
    before = identities(tmp_path)
    assert 15 < len(before) < 60
    for n in range(200):
        (tmp_path / f"{n}.jsonl").rename(tmp_path / f"renamed-{n * 7 % 200}.JSONL")
    assert identities(tmp_path) == before
    touch(tmp_path, "new.jsonl")
    assert len(set(before) - set(identities(tmp_path))) <= 1


def test_many_copies_of_one_file_are_still_grouped(tmp_path, tiny_ranges):
    for n in range(40):
        write_jsonl(tmp_path / f"{n}.jsonl", ["same"])
    units = scan(tmp_path).units
    assert (sum(len(unit.files) for unit in units), max(unit.size for unit in units)) == (40, 255)


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.txt", "a.parquet"])
@pytest.mark.parametrize("small_blocks", [False, True])
def test_one_changed_letter_with_size_and_time_kept_is_noticed(tmp_path, request, name, small_blocks):
    if small_blocks:
        request.getfixturevalue("tiny_ranges")
    path, texts = tmp_path / name, [f"document {n}" for n in range(50)]
    if name == "a.parquet":
        pq.write_table(pa.table({"text": texts}), path, compression="none")
    elif name == "a.jsonl":
        write_jsonl(path, texts)
    else:
        path.write_text("\n".join(["text", *texts]))
    units, before, status = scan(path).units, identities(path), path.stat()
    path.write_bytes(path.read_bytes().replace(b"document 30", b"dokument 30"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(InputError, match=f"{name}: the file changed"):
        read_units(units, on_bad_record="skip")
    assert identities(path) != before


def test_a_file_that_grows_is_read_as_hashed_and_one_that_shrinks_or_goes_is_refused(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", ["a"])
    units = scan(path).units
    write_jsonl(path, ["a", "b"])
    assert [row["text"] for row in read_units(units)[0]] == ["a"]
    listed = discover([str(path)]).files
    path.write_text("")
    with pytest.raises(InputError, match="changed"):
        scan_files(listed, 1)
    path.unlink()
    with pytest.raises(InputError, match="gone"):
        read_units(units)
