"""The sentence that says which tokenizer is better."""

from tests.compare.tables import engine, table
from tokenmill.compare.measure import measure
from tokenmill.compare.probe import Probe
from tokenmill.compare.ranking import doubts, rank

PLAIN, MERGED = engine("a", "b", "c", "cc", "cccc"), engine("a", "b", "c", "cc", "cccc", "ab")


def ranked(engines, **domains):
    probe = Probe.of(table(**domains))
    measured = {ref: measure(each, probe) for ref, each in engines.items()}
    [lead] = rank(engines, measured, probe)
    return lead, measured


def test_a_small_gain_on_every_document_is_sure_though_the_intervals_overlap():
    texts = ["ab" + "a" * (n % 2 * 90) + "c" * n for n in range(40, 100)]
    lead, measured = ranked({"old": PLAIN, "new": MERGED}, web=texts)
    assert measured["new"].interval[0] < measured["old"].interval[1]
    assert (lead.sure, lead.sentence.startswith("new is better than old"), doubts(measured)) == (True, True, [])
    assert lead.change_percent == 100 * len(texts) / measured["new"].tokens
    assert measured["new"].speed is None


def test_six_documents_are_too_few():
    lead, measured = ranked({"old": PLAIN, "new": MERGED}, web=["ab" * n for n in range(1, 7)])
    assert (lead.sure, "6 documents are too few" in lead.sentence, "here 6" in doubts(measured)[0]) == (
        False,
        True,
        True,
    )


def test_gains_and_losses_that_cancel_give_no_winner_and_name_the_domain():
    engines = {"one": engine("a", "b", "aa"), "two": engine("a", "b", "bb")}
    lead, _ = ranked(engines, left=["aa" * n for n in range(1, 42)], right=["bb" * n for n in range(1, 41)])
    assert (lead.sure, lead.sentence.startswith("Neither"), "one is worse on right" in lead.sentence) == (
        False,
        True,
        True,
    )


def test_a_tokenizer_that_loses_text_is_not_called_better():
    lead, measured = ranked(
        {"whole": PLAIN, "lossy": engine("a", byte_fallback=False)}, web=["λ" * n for n in range(1, 41)]
    )
    assert (lead.best, lead.sure, "lossy does not give back the text of 40" in lead.sentence) == ("lossy", False, True)
    assert len(doubts(measured)) == 1
