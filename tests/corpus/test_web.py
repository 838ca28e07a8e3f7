"""Corpora at http:// URLs, against a server on loopback."""

import base64
import copy
import gzip
import hashlib
import io
import json
import logging
import sys
import threading
import time
import zlib
from email.utils import formatdate

import pyarrow
import pyarrow.parquet
import pytest
import zstandard

from tests.fixtures.reading import inline_run, read_units, scan, texts_of
from tests.fixtures.web import Site, serving
from tokenmill.corpus.discover import discover
from tokenmill.corpus.options import SourceOptions
from tokenmill.errors import InputError
from tokenmill.flows.settings.sharding import ShardSettings
from tokenmill.flows.stages.reading import scan_corpus
from tokenmill.flows.stages.remote import warn_of_changed_downloads
from tokenmill.io import downloads, web
from tokenmill.io.locations import redact

pytestmark = pytest.mark.usefixtures("tiny_ranges")

TEXTS = [f"document {n}" for n in range(24)]
LINES = "".join(json.dumps({"text": text}) + "\n" for text in TEXTS).encode()
EDITED = LINES.replace(b"document", b"DOCUMENT")

SERVERS = {
    "ordinary": {},
    "no ranges": {"ranges": False},
    "no HEAD": {"head": False},
    "no length": {"length": False},
    "short ranges": {"most": 40},
    "nothing": {"ranges": False, "head": False, "length": False, "etag": False},
    "gzip in two members": {"encoding": ("gzip", lambda data: gzip.compress(data[:99]) + gzip.compress(data[99:]))},
    "deflate": {"encoding": ("deflate", zlib.compress), "ranges": False},
    "zstd": {"encoding": ("zstd", zstandard.compress), "head": False},
}


@pytest.fixture
def url(site):
    site.files["/web/a.jsonl"] = LINES
    return f"{site.url}/web/a.jsonl"


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(web.progress, "sleep", (slept := []).append)
    return slept


def texts_in(corpus, **options):
    return [row["text"] for row in read_units(corpus.units, **options)[0]]


def parquet():
    pyarrow.parquet.write_table(pyarrow.table({"text": TEXTS}), sink := io.BytesIO(), row_group_size=12)
    return sink.getvalue()


@pytest.mark.parametrize("server", SERVERS)
def test_any_server_gives_what_a_disk_gives_and_no_download_for_each_block(site, tmp_path, server):
    vars(site).update(SERVERS[server])
    (tmp_path / "web").mkdir()
    for name, data in {"a.jsonl": LINES, "b c.parquet": parquet(), "empty.jsonl": b""}.items():
        site.files[f"/web/{name}"] = data
        (tmp_path / "web" / name).write_bytes(data)
    remote, local = scan(*(site.url + path.replace(" ", "%20") for path in site.files)), scan(tmp_path / "web")
    assert [unit.identity() for unit in remote.units] == [unit.identity() for unit in local.units]
    assert read_units(remote.units)[0] == read_units(local.units)[0] != []
    assert site.served["/web/a.jsonl"] < 3 * len(LINES)  # of ten blocks


@pytest.mark.parametrize("server", ["ordinary", "no ranges", "nothing", "zstd"])
def test_a_run_downloads_a_file_once_and_leaves_no_copy(site, url, tmp_path, server):
    vars(site).update(SERVERS[server])
    with inline_run(tmp_path / "home") as run:
        corpus = scan_corpus(run, [url])
        assert texts_in(corpus) == texts_in(copy.deepcopy(corpus)) == TEXTS  # the second as a worker gets it
    assert site.served.total() <= len(LINES) * (2 if server == "nothing" else 1) + 1  # asking for a byte brings all
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"document 7" in path.read_bytes()]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_worker_that_cannot_see_the_copy_asks_the_server(site, url, tmp_path, ranges):
    site.ranges = ranges
    with inline_run(tmp_path / "home") as run:
        corpus = copy.deepcopy(scan_corpus(run, [url]))
    assert texts_in(corpus) == TEXTS
    assert len(LINES) < site.served.total() < 4 * len(LINES)


def test_copies_stay_within_their_room(site, url, tmp_path, monkeypatch):
    site.files["/b.jsonl"] = EDITED
    monkeypatch.setattr(downloads, "room_in", lambda folder: len(LINES) + 9)
    with inline_run(tmp_path / "home") as run:
        assert len(texts_in(scan_corpus(run, [url, f"{site.url}/b.jsonl"]))) == 2 * len(TEXTS)
        assert sum(path.stat().st_size for path in tmp_path.glob("home/**/tmp/*/*")) == len(LINES)
    site.ranges, site.files["/b.jsonl"] = False, LINES * 2
    with pytest.raises(InputError, match=r"only whole.*TMPDIR"):
        scan(f"{site.url}/b.jsonl")


@pytest.mark.parametrize("server", ["ordinary", "no ranges", "no HEAD", "gzip in two members"])
@pytest.mark.parametrize("fault", [502, "drop", "cut"])
def test_a_passing_fault_is_retried(site, url, server, fault):
    vars(site).update(SERVERS[server], faults=[fault] * 3)
    assert texts_of(url) == TEXTS
    assert not site.faults


def test_a_silent_server_is_tried_again(site, url, monkeypatch):
    monkeypatch.setattr(web, "SILENCE_SECONDS", 0.3)
    retried = threading.Event()
    site.faults = [lambda: retried.wait(20), retried.set]
    started = time.monotonic()
    assert texts_of(url) == TEXTS
    assert time.monotonic() - started < 20


def test_a_download_goes_on_from_where_it_was_cut_as_long_as_it_advances(site, url, tmp_path):
    site.faults = ["cut"] * 6
    with inline_run(tmp_path / "home") as run:
        assert texts_in(scan_corpus(run, [url])) == TEXTS
    assert (site.faults, site.served.total()) == ([], len(LINES))


def test_an_encoded_body_that_is_cut_short_with_no_length_is_noticed(site, url):
    vars(site).update(SERVERS["nothing"], encoding=("gzip", gzip.compress), faults=[None, "cut"])
    assert texts_of(url) == TEXTS


@pytest.mark.parametrize("header", ["seconds", "date", "hub"])
def test_a_server_is_given_the_wait_that_it_asks_for(site, url, pauses, header):
    headers = {
        "seconds": {"Retry-After": "90"},
        "date": {"Retry-After": formatdate(time.time() + 90, usegmt=True)},
        "hub": {"RateLimit": '"resolvers";r=0;t=90'},
    }
    site.faults = [(429, headers[header])]
    assert texts_of(url) == TEXTS
    assert pauses == [pytest.approx(90, abs=20)]


@pytest.mark.parametrize(
    ("fault", "message", "tries"),
    [
        (503, r"a\.jsonl: gave up at try 4 .*503 Service Unavailable", 4),
        ("drop", "gave up at try 4 .*disconnected", 4),
        ((429, {"Retry-After": "3600"}), "wait of 3,600 s", 1),
        (401, "401 Unauthorized.*netrc", 1),
        (403, "403 Forbidden.*expired", 1),
        (404, "404 Not Found. Check the URL", 1),
    ],
)
@pytest.mark.parametrize("when", ["listing", "reading"])
def test_a_lasting_fault_gives_its_cause_and_is_no_bad_record(site, url, pauses, fault, message, tries, when):
    site.head = False
    corpus = scan(url)
    site.faults = [fault] * 9
    with pytest.raises(InputError, match=message):
        scan(url) if when == "listing" else texts_in(corpus, on_bad_record="skip")
    assert 9 - len(site.faults) == tries


def test_a_refusal_inside_the_parquet_reader_is_no_bad_record(site):
    site.files["/a.parquet"] = parquet()
    corpus = scan(f"{site.url}/a.parquet")
    site.faults = [None, 403]
    with pytest.raises(InputError, match="403 Forbidden"):
        texts_in(corpus, on_bad_record="skip")


@pytest.mark.parametrize("query", ["?download=true", "?a=[1]&b=*", "?path=x/y.txt", "?v=1.c", "#part", "?"])
def test_a_query_hides_no_type_and_is_no_pattern(site, url, query):
    [found] = discover([f"math={url}{query}"]).files
    assert (found.format, found.domain, discover([url + query]).files[0].domain) == ("jsonl", "math", "web")
    assert texts_of(url + query) == TEXTS


def test_a_query_may_give_the_type(site):
    site.files["/get.php"] = LINES
    assert texts_of(f"{site.url}/get.php?file=a.jsonl") == TEXTS


@pytest.mark.parametrize("name", ["a.txt?download=true", "a.txt?v=1.c", "a%2Etxt#part", "get?file=a.txt"])
def test_plain_text_is_split_whatever_the_query(site, name):
    site.files |= dict.fromkeys(["/a.txt", "/get"], b"one\ntwo\n")
    [found] = discover([f"{site.url}/{name}"], sources=SourceOptions(text_mode="line")).files
    assert found.form.mode == "line"


def test_only_a_pattern_needs_aiohttp(site, url, monkeypatch):
    site.files["/web/"] = b'<a href="a.jsonl">a</a> <a href="b.csv">b</a>'
    assert texts_of(f"{site.url}/web/*.jsonl") == TEXTS
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    assert texts_of(url) == TEXTS
    with pytest.raises(InputError, match="extra"):
        scan(f"{site.url}/web/*.jsonl")


@pytest.mark.parametrize("etag", [True, False])
def test_a_file_that_changes_between_two_reads_stops_the_run(site, url, etag):
    site.etag = etag
    corpus = scan(url)
    site.files["/web/a.jsonl"] = EDITED
    with pytest.raises(InputError, match="changed during the run"):
        texts_in(corpus, on_bad_record="skip")


@pytest.mark.parametrize("etag", [True, False])
def test_two_versions_are_never_joined(site, url, tmp_path, etag):
    site.etag, site.faults = etag, ["cut", lambda: site.files.update({"/web/a.jsonl": EDITED})]
    with inline_run(tmp_path / "home") as run:
        if etag:
            with pytest.raises(InputError, match="changed during the run"):
                scan_corpus(run, [url])
        else:
            assert scan_corpus(run, [url]).files[0].sha256 == hashlib.sha256(EDITED).hexdigest()


def test_a_change_after_the_download_is_reported_and_read_by_the_next_run(site, url, tmp_path):
    for data, served in ((LINES, 1), (EDITED, 2), (EDITED, 2)):
        with inline_run(tmp_path / "home") as run:
            corpus = scan_corpus(run, [url])
            site.files["/web/a.jsonl"] = EDITED
            warn_of_changed_downloads(run)
        assert (corpus.files[0].sha256, site.served.total()) == (hashlib.sha256(data).hexdigest(), served * len(data))
        assert any("changed during the run" in warning for warning in run.warnings) == (data == LINES)


def test_a_login_goes_to_its_own_origin_only_and_no_secret_is_shown(site, url, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password netrc-secret\n")
    with serving(Site()) as front:
        front.redirects = {"/a.jsonl": "/b", "/b": f"{url}?X-Amz-Credential=id-secret&X-Amz-Signature=signed-secret"}
        corpus = scan(f"{front.url}/a.jsonl")
        assert texts_in(corpus) == TEXTS
        site.faults = [403]
        with pytest.raises(InputError) as refused:
            texts_in(corpus)
    assert {login for *_, login in front.requests} == {f"Basic {base64.b64encode(b'me:netrc-secret').decode()}"}
    assert {login for *_, login in site.requests} == {None}
    assert "X-Amz-Signature=***" in caplog.text
    assert "-secret" not in caplog.text + str(refused.value) + repr(corpus)


@pytest.mark.parametrize("secret", ["me:{}@h/a", "{}@h/a", "h/a?sig={}", "h/a?a=1&auth={}", "h/a?X-Goog-Credential={}"])
def test_a_secret_in_a_url_is_hidden(secret):
    assert redact("https://" + secret.format("abc")) == "https://" + secret.format("***")


@pytest.mark.parametrize("url", ["https://me:abc123@h/a.jsonl", "math=https://h/a.jsonl?X-Amz-Signature=abc123"])
def test_a_url_with_a_secret_is_refused_before_it_is_recorded(url):
    with pytest.raises(ValueError, match=r"netrc.*download the file") as refused:
        ShardSettings(corpus=[url], name="a", tokenizer="a")
    assert "abc123" not in str(refused.value)


def test_a_loop_of_redirects_is_named(site):
    site.redirects = {"/a.jsonl": "/a.jsonl"}
    with pytest.raises(InputError, match="redirects"):
        scan(f"{site.url}/a.jsonl")
