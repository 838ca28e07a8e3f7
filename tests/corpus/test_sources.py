"""Folders as teams keep them: domains, --ignore, --input-format, companions, and all that is passed over."""

import errno
import glob
import os
import re
import shutil
import subprocess
from typing import get_args

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

from tests.fixtures.corpora import write_jsonl
from tests.fixtures.reading import read, read_units
from tokenmill.corpus.discover import discover
from tokenmill.corpus.inputs import Corpus
from tokenmill.corpus.options import InputFormat, SourceOptions
from tokenmill.corpus.passed_over import count_passed_over
from tokenmill.corpus.readers import FORMATS
from tokenmill.corpus.scan import scan_files
from tokenmill.errors import InputError, RemoteError


class Folder:
    """Files of these names, listed from the disk or through fsspec. Results are paths below the folder."""

    def __init__(self, path, remote=False):
        self.path, self.remote = path, remote
        self.top = f"memory://{path}" if remote else str(path)

    def add(self, names):
        for name in names.split() if isinstance(names, str) else names:
            data = write_jsonl(self.path / name, ["words"]).read_bytes()
            if self.remote:
                fsspec.filesystem("memory").pipe_file(f"{self.path}/{name}", data)

    def list(self, *arguments, **options):
        arguments = [each.replace("@", self.top) for each in arguments or ["@"]]
        return discover(arguments, sources=SourceOptions(**options))

    def below(self, address):
        return address.partition(f"{self.path}/")[2]

    def domains(self, *arguments, **options):
        return {self.below(found.address): found.domain for found in self.list(*arguments, **options).files}

    def read(self, *arguments, **options):
        return set(self.domains(*arguments, **options))

    def passed(self, *arguments, **options):
        passed = self.list(*arguments, **options).passed_over
        return {reason: " ".join(map(self.below, addresses)) for reason, addresses in passed.items()}


@pytest.fixture(params=[False, True], ids=["local", "remote"])
def raw(request, tmp_path):
    return Folder(tmp_path / "raw", request.param)


@pytest.fixture
def local(tmp_path):
    return Folder(tmp_path / "raw")


def test_each_folder_directly_under_the_corpus_is_a_domain(raw):
    expected = {"books/a.txt": "books", "fineweb/code/b.jsonl": "fineweb", "WEB/c.jsonl": "web", "d.jsonl": "other"}
    raw.add(expected)
    for arguments in (["@"], ["@/"], ["@/*"], ["@/**/*.*"], ["@/books", "@", "@/books/a.txt"]):
        assert raw.domains(*arguments, domains_from_folders=True) == expected
    assert raw.domains("@", "novels=@/books", domains_from_folders=True) == expected | {"books/a.txt": "novels"}
    (warning,) = raw.list(domains_from_folders=True).warnings
    assert "1 file in no folder" in warning and "d.jsonl" in warning


def test_several_corpora_share_their_domains(raw):
    raw.add("2024/books/a.txt 2025/books/b.txt 2025/wiki/c.txt")
    assert sorted(raw.domains("@/2024", "@/2025", domains_from_folders=True).values()) == ["books", "books", "wiki"]


def test_odd_folder_names_give_domains_that_can_be_recorded(local):
    names = {"c++": "c++", "lang=en": "lang=en", "(old)": "[old]", "cafe\u0301 ": "caf\xe9", " ": "other"}
    names[os.fsdecode(b"caf\xe9")] = r"caf\xe9"
    local.add([f"{name}/a.txt" for name in names])
    assert local.domains(domains_from_folders=True) == {f"{name}/a.txt": domain for name, domain in names.items()}


def test_brackets_in_the_corpuss_own_name_do_not_move_its_top(tmp_path):
    folder = Folder(tmp_path / "corpus [2024]" / "raw")
    folder.add("books/a.txt wiki/b.txt")
    pattern = f"{glob.escape(folder.top)}/*/*.txt"
    assert folder.domains(pattern, domains_from_folders=True, ignore="/wiki") == {"books/a.txt": "books"}


def test_several_folders_that_fall_into_other_are_noticed(raw):
    raw.add("web/a.txt books/b.txt pictures/c.png d.txt")
    assert raw.list().folders_in_other == []
    raw.add("wiki/e.txt")
    assert raw.list().folders_in_other == ["books", "wiki"]
    assert raw.list("@", "wiki=@/wiki").folders_in_other == raw.list(domains_from_folders=True).folders_in_other == []


TREE = "a.txt a.log b/a.txt b/a.log b/c/a.txt b/c/keep.log b/b/x.py c/a.txt c/d/e/x.py d.txt/x.py z.md"


@pytest.mark.skipif(not shutil.which("git"), reason="git is the reference")
@pytest.mark.parametrize(
    "patterns",
    [
        *("*.log", "/a.txt", "c", "c/", "/c", "b/c", "b/*.txt", "**/c/*.txt", "c/**/x.py", "*.txt/", "[ab].l?g"),
        *("*.log !keep.log", "b/ !keep.log", "* !*/ !*.py", "b/* !b/c", "c/**", "/* !/b", "b/** !b/a.txt"),
    ],
)
def test_ignore_matches_as_git_does(raw, patterns):
    raw.add(TREE)
    subprocess.run(["git", "init", "-q", raw.path.parent / "repository"], check=True)
    git = ["git", f"--git-dir={raw.path.parent}/repository/.git", "--work-tree=.", "ls-files", "--others"]
    kept = subprocess.check_output([*git, *(f"--exclude={each}" for each in patterns.split())], cwd=raw.path, text=True)
    assert raw.read(ignore=patterns.split()) == raw.read("@/**/*", ignore=patterns.split()) == set(kept.split())
    assert raw.list(ignore=patterns.split()).passed_over.keys() == {"ignored"}


def test_a_pattern_that_matches_nothing_is_named(raw):
    raw.add(TREE)
    (warning,) = raw.list(ignore=["*.log", "a.*", "raw/b"]).warnings
    assert warning.startswith('--ignore "raw/b" matches nothing')
    assert raw.read("@/a.log", ignore="*.log") == {"a.log"}
    with pytest.raises(InputError, match=r"No file is left to read\. --ignore leaves out"):
        raw.list(ignore="*")
    with pytest.raises(InputError, match="Write it like"):
        raw.list(ignore="**.log")


@pytest.mark.parametrize(
    "pattern",
    ["*", "**", "*/*.txt", "**/*.py", "**/c/**", "*/c/a.txt", "?/**/**/a.*", "*/.h/*", "**/.*", "*/../z*"],
)
def test_a_pattern_finds_what_pythons_glob_finds(local, pattern):
    local.add(f"{TREE} b/.h/a.txt .a.txt")
    matches = [os.path.normpath(each) for each in glob.glob(f"{local.top}/{pattern}", recursive=True)]  # noqa: PTH207
    assert local.read(f"@/{pattern}") == local.read(*matches) != set()


@pytest.mark.parametrize("pattern", ["", "*", "**", "*/*.txt", "**/*.txt", "*/a.txt", "*/*/a.txt", "b/*.txt", "b/c/*"])
def test_a_folder_that_cannot_be_read_is_refused_unless_it_is_ignored(local, monkeypatch, pattern):
    local.add("a/a.txt a/c/a.txt b/a.txt b/c/a.txt")

    def lock(name, locked):
        def call(path, *arguments, original=getattr(os, name), **keywords):  # noqa: B008
            if f"{path}{locked}".startswith(f"{local.top}/b/"):
                raise PermissionError(errno.EACCES, "Permission denied", str(path))
            return original(path, *arguments, **keywords)

        monkeypatch.setattr(os, name, call)

    lock("scandir", "/")
    lock("stat", "")
    with pytest.raises(InputError, match=r"raw/b.*: cannot be read \(Permission denied\).*--ignore"):
        local.list(f"@/{pattern}")
    if not pattern.startswith("b"):
        assert local.passed(f"@/{pattern}", ignore="b") == {"ignored": "b/"}


@pytest.mark.parametrize("pattern", ["", "*", "**/*"])
def test_all_that_is_not_read_has_its_reason(local, pattern):
    local.add("a.txt .env .git/b.txt .git/c.txt d/.e.txt d/photo.png f.log dump.tar.gz home/g.txt")
    os.mkfifo(local.path / "pipe.txt")
    (local.path / "mount").symlink_to("gone")
    (local.path / "d/loop").symlink_to(".")
    listing = discover([f"{local.top}/{pattern}"], [local.path / "home"], sources=SourceOptions(ignore="*.log"))
    assert {reason: " ".join(map(local.below, each)) for reason, each in listing.passed_over.items()} == {
        "hidden": ".env .git/ d/.e.txt",
        "unknown_type": "d/photo.png",
        "ignored": "f.log",
        "archive": "dump.tar.gz",
        "home": "home/",
        "not_a_file": "pipe.txt",
        "broken_link": "mount",
    }
    assert (len(listing.files), len(listing.warnings)) == (1, 3)
    assert local.passed(f"@/{pattern}", "@/.git")["hidden"] == ".env d/.e.txt"


def test_hidden_objects_are_counted_too(tmp_path):
    bucket = Folder(tmp_path, remote=True)
    bucket.add("a.txt .cache/b.txt .c.txt")
    assert (bucket.passed(), bucket.read("@/.c.txt")) == ({"hidden": ".c.txt .cache/b.txt"}, {".c.txt"})


def test_only_the_first_names_go_into_a_result():
    (counted,) = count_passed_over({"hidden": {f"s3://me:abc@b/{n:04}" for n in range(5000)}}).values()
    assert (counted.count, len(counted.names), counted.names[0]) == (5000, 100, "s3://me:***@b/0000")


def test_input_format_offers_every_format():
    assert set(get_args(InputFormat)) == FORMATS.keys()


def test_input_format_is_for_names_with_no_known_suffix(raw):
    raw.add("part-000 part-001.dat README SHA256SUMS")
    with pytest.raises(InputError, match=r"part-000.*--input-format"):
        raw.list()
    raw.add("a.txt b.zip")
    listing = raw.list(input_format="jsonl")
    formats = {raw.below(found.address): found.format for found in listing.files}
    assert formats == {"part-000": "jsonl", "part-001.dat": "jsonl", "a.txt": "text"}
    assert [row["text"] for row in read_units(Corpus.of(scan_files(listing.files, 1)).units)[0]].count("words") == 2
    assert "--input-format changes nothing" in raw.list("@/a.txt", input_format="jsonl").warnings[0]


@pytest.mark.parametrize("name", ["a.zip", "a.ZIP", "a.tar", "a.tar.gz", "a.jsonl.tar.zst", "a.tgz", "a.7z", "a.rar"])
def test_an_archive_is_to_be_unpacked(raw, name):
    raw.add([name, "README.md"])
    for argument in ("@", f"@/{name}"):
        with pytest.raises(InputError, match=f"{name}. Unpack it"):
            raw.list(argument, input_format="jsonl")
    raw.add("b.jsonl")
    assert "Unpack" in raw.list().warnings[0]


@pytest.mark.parametrize(
    "documents, companions",
    [
        ("data/train.parquet", "README.md"),
        ("a.jsonl.gz", "CITATION.cff LICENSE LICENSE-MIT README_zh.md SHA256SUMS _SUCCESS checksums.txt readme.txt"),
        ("loader.py data/a.csv", "README.md dataset_infos.json"),
        (
            "train/a.jsonl",
            "dataset_dict.json train/cache-0123456789abcdef.arrow train/dataset_info.json train/state.json",
        ),
        ("state.json county.json license.jsonl readme.csv notice_of_sale.txt", ""),
        ("a.jsonl citation_data.jsonl license_mit.csv license-apache-2.0.parquet licenses_cc_by.jsonl.gz", ""),
        ("a.jsonl b.jsonl notice.data.json readme_dataset.txt", "LICENSE-APACHE-2.0 LICENSE-CC-BY-4.0.txt"),
        ("README.md LICENSE guide.md", ""),
        ("README.md LICENSE", ""),
        ("README.md requirements.txt src/README.md src/a.py", ""),
        ("README.md a.py b.py tests/a.jsonl", "tests/README.md"),
        ("emma.txt more/ulysses.txt", "LICENSE.txt README.md"),
        (
            "fetch.sh fineweb/data/a.parquet books/a.txt starcoder/README.md starcoder/x/LICENSE starcoder/x/a.py",
            "README.md fineweb/README.md",
        ),
    ],
)
def test_companions_of_data_are_passed_over_and_those_of_source_are_documents(raw, documents, companions):
    raw.add(f"{documents} {companions}")
    assert raw.read() == raw.read("@/**/*") == set(documents.split())
    assert raw.passed() == ({"companion": companions} if companions else {})


def test_a_companion_that_is_named_outright_is_read(raw):
    raw.add("README.md a.jsonl")
    assert raw.read("@", "@/README.md") == raw.read("@/README.md", "@") == {"README.md", "a.jsonl"}
    assert raw.read("@/*.md") == {"README.md"}


@pytest.mark.parametrize("name, text", [("package.json", '{\n"name": "a"\n}'), ("table.csv", "a,b\n1,2\n")])
def test_a_file_of_settings_among_source_is_refused_with_the_flag_that_leaves_it_out(local, name, text):
    local.add("code/a.py")
    (local.path / "code" / name).write_text(text)
    pattern = f"/**/*.{name.partition('.')[2]}"
    with pytest.raises(InputError, match=re.escape(f"--ignore 'FOLDER{pattern}'")):
        read(local.path)
    assert local.read(ignore=f"code{pattern}") == {"code/a.py"}


@pytest.mark.parametrize("pattern", ["", "/**", "/*", "/deep/locked"])
def test_a_remote_folder_that_cannot_be_listed_is_refused(tmp_path, monkeypatch, pattern):
    for name in ("a.txt", "deep/b.txt", "deep/locked/c.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    ls = LocalFileSystem.ls

    def guarded(self, path, *given, **named):
        if path.endswith("/locked"):
            raise PermissionError(f"no entry to {path}")
        return ls(self, path, *given, **named)

    assert discover([f"local://{tmp_path}{pattern}"]).files
    monkeypatch.setattr(LocalFileSystem, "ls", guarded)
    with pytest.raises(RemoteError, match=r"access was refused \(no entry to .*/locked"):
        discover([f"local://{tmp_path}{pattern}"])
