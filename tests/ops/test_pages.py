"""The report of results other than a build's, which test_serve.py reads in a browser."""

from tokenmill.flows.report import pages

NO_LINEAGE = ({}, [])


def report(**result):
    return pages.report({"run": "1f", "warnings": [], **result}, NO_LINEAGE)


def test_a_gate_that_refuses_shows_its_reason_first_and_its_figures():
    web = {"current": 4.0, "candidate": 3.8, "change_percent": -5.0, "held_out": True, "passed": False}
    gate = {"alias": "prod", "promoted": False, "reason": "Worse on web", "domains": {"web": web}}
    made = report(gate=gate, passed=False, message="Worse on web. Raise --max-regression.")
    assert list(made) == ["failure", "summary"]
    assert "Raise --max-regression" in made["failure"]
    assert "### prod: not promoted" in made["summary"]
    assert "| web | 4 | 3.8 | &#45;5.00% | yes | no |" in made["summary"]


def test_keys_that_no_page_knows_are_shown_as_tables():
    summary = report(files=1200, shares={"a": {"asked": 0.5}, "b": {"asked": 0.25}}, deep={"names": ["<b>"]})["summary"]
    assert "| files | 1,200 |" in summary
    assert "| b | 0.25 |" in summary
    assert "### deep › names\n\n- &#60;b&#62;" in summary


def test_a_comparison_gets_a_table_and_a_chart():
    made = report(tokenizers=[{"ref": "tokenizer/a@1", "vocab_size": 32000, "bytes_per_token": 3.5}])
    assert "| tokenizer/a@1 | 32,000 | 3.5 |" in made["summary"]
    assert "data:image/svg+xml" in made["charts"]
