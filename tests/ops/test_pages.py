"""The report of results other than a build's, which test_serve.py reads in a browser."""

import pytest

from tests.compare.tables import engine, table
from tokenmill.cli.output import print_blocks
from tokenmill.compare.gate import Verdict
from tokenmill.compare.measure import measure
from tokenmill.compare.probe import Probe
from tokenmill.flows import results
from tokenmill.flows.report import markdown, pages
from tokenmill.flows.report.blocks import Line
from tokenmill.flows.report.summary import summarize
from tokenmill.storage.upkeep.audit import Audit
from tokenmill.tokenizer.details import TokenizerDetails

NO_LINEAGE = ({}, [])
VERSION = {"ref": "tokenizer/a@1", "digest": "sha256:ab", "path": "/store/ab"}


def refused():
    web = Verdict(documents=1, bytes=9, current=4.0, candidate=3.8, change_percent=-5.0, interval=None, passed=False)
    gate = results.Gate(
        alias="prod", candidate="a@2", current="a@1", max_regression=1, domains={"web": web}, reason="Not promoted."
    )
    tokenizer = results.Published(**VERSION, details=TokenizerDetails(vocab_size=300), reused=False, new_version=True)
    message = "Worse on web. Raise --max-regression."
    return results.TokenizerResult(tokenizer=tokenizer, gate=gate, passed=False, message=message)


def compared():
    figures = measure(engine("ab", "a"), Probe.of(table(web=["abab", "aba"])))
    return results.CompareResult(tokenizers=[results.Compared(**VERSION, figures=figures)], not_held_out=[], html=None)


def audited():
    report = Audit(problems=["<b> is gone"], head="1f", events=3, versions=2, files=1200, bytes=9, unreferenced=0)
    return results.AuditResult(audit=report, passed=False, message="One problem.")


def test_a_gate_that_refuses_shows_its_reason_first_and_its_figures():
    made = pages.report(refused(), NO_LINEAGE)
    assert list(made) == ["failure", "summary"]
    assert "Raise --max-regression" in made["failure"]
    assert "Not promoted." in made["summary"]
    assert "| web | 4 | 3.8 | &#45;5.00% | yes | FAILED |" in made["summary"]


def test_an_audit_shows_its_problems_as_text():
    summary = pages.report(audited(), NO_LINEAGE)["summary"]
    assert "1,200 files" in summary
    assert "&#60;b&#62; is gone" in summary


def test_a_comparison_gets_a_table_and_a_chart():
    made = pages.report(compared(), NO_LINEAGE)
    assert "| web | a@1 | 1.75 |" in made["summary"]
    assert "data:image/svg+xml" in made["charts"]


@pytest.mark.parametrize("make", [refused, compared, audited])
def test_the_terminal_and_the_ui_print_the_same_blocks(make, capsys):
    result = make()
    blocks = list(summarize(result))
    print_blocks(blocks)
    terminal, page = capsys.readouterr().out, pages.report(result, NO_LINEAGE)["summary"]
    texts = [text for block in blocks for text in ([block.text] if isinstance(block, Line) else block.headers)]
    assert len(texts) >= 3
    assert all(text in terminal and markdown.text(text) in page for text in texts)
