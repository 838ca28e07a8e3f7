import json

import pytest

from tokenmill.corpus.readers.json_records import parse_line


@pytest.mark.parametrize("number", [2**64 + 1, -(2**63) - 1, 10**40 + 1])
@pytest.mark.parametrize("place", [lambda n: n, lambda n: {"site": n}, lambda n: [{"arguments": [n]}]])
def test_an_integer_past_64_bits_is_exact_at_any_depth(number, place):
    record = {"text": "a", "meta": place(number)}
    assert parse_line(1, json.dumps(record).encode()).fields == record
