"""The first cases of each fuzzer. `python -m benchmarks.fuzzing` goes on from there."""

from collections import Counter

import pytest

from tests.fuzzing.cases import open_fuzzer, run_case

CASES = {"json-lines": 150, "safetensors": 100, "bundles": 20, "tokenizers": 100}


@pytest.mark.parametrize("name", CASES)
def test_a_damaged_file_gives_a_result_or_a_refusal_that_names_it(name, tmp_path):
    fuzzer = open_fuzzer(name, tmp_path)
    ends = Counter(run_case(fuzzer, number, tmp_path) for number in range(CASES[name]))
    assert min(ends["accepted"], ends["refused"]) >= CASES[name] // 20


def test_the_late_cases_that_showed_a_fault_on_import_are_refused(tmp_path):
    fuzzer = open_fuzzer("tokenizers", tmp_path)
    assert [run_case(fuzzer, number, tmp_path) for number in (9598, 9969)] == ["refused"] * 2
