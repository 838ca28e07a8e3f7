"""Damaged JSON Lines. A line gives the text that Python's json gives, or is refused."""

import json
import re

from tests.fixtures.reading import read
from tests.fuzzing.damage import damage_bytes, damage_value
from tokenmill.corpus.extract import INTEGER, STRING, extract
from tokenmill.corpus.options import ReadOptions

_PARTS = ["a", "word " * 7, "b" * 31, *'"\\/\b\n\t\0\x7f\x80é߿ࠀ\ud7ff\ue000\uffff😀\U0010ffff']
_NAMES = ["text", "id"]
_SURROGATE = re.compile("[\ud800-\udfff]")


class JsonLines:
    def __init__(self, _):
        pass

    def run(self, rng, folder):
        sound = [_line(rng, damaged=False) for _ in range(rng.choice([1, 3, 30]))]
        lines = b"\n".join(_line(rng, damaged=True) if rng.random() < 0.3 else line for line in sound).split(b"\n")
        for some in (lines, *([line] for line in lines)):  # alone, a line ends where the kernel's data does
            assert _checked_by_kernel(some) >= {*some} & {*sound}
        path = folder / "corpus.jsonl"
        if rng.random() < 0.1:  # damage to its start may make it another kind of JSON, which has no lines to compare
            path.write_bytes(damage_bytes(rng, b"\n".join(lines)))
            read(path)
            return
        lines.insert(0, _line(rng, damaged=False))
        path.write_bytes(b"\n".join(lines) + rng.choice([b"", b"\n", b"\r\n"]))
        rows, tally = read(path, on_bad_record="skip")
        for row in rows:
            assert row["text"] in _texts_of(lines[row["record"] - 1])
        wanted = {line for line in {*lines} & {*sound} if _texts_of(line)[0].strip()}
        assert {lines[row["record"] - 1] for row in rows} >= wanted
        filled = [line for line in lines if line.removeprefix(b"\xef\xbb\xbf").strip()]
        assert len(rows) + sum(tally.dropped.values()) == len(filled)
        assert read(path)[0] == rows


def _line(rng, *, damaged):
    text = "".join(rng.choices(_PARTS, k=rng.choice([1, 3, 20])))
    meta = {"text": "inner", "score": -1.5e-7, "tags": ["a", [], {}, True, None]}
    fields = [("text", text), ("id", rng.choice([12, "x"])), ("meta", meta)]
    record = dict(rng.sample(fields, len(fields)))
    if damaged and rng.random() < 0.3:
        record, damaged = damage_value(rng, record), False
    style = {"ensure_ascii": rng.random() < 0.5, "separators": rng.choice([(",", ":"), (" ,\t", " : ")])}
    line = json.dumps(record, **style).encode(errors="surrogatepass")
    return damage_bytes(rng, line) if damaged else line


def _checked_by_kernel(lines):
    """Return the lines that the kernel takes, having compared their fields with Python's."""
    found = extract(b"\n".join(lines) + b"\n", len(lines), _NAMES)
    for row in found.vouched.nonzero()[0]:
        record = {key.encode().lower().decode(): value for key, value in json.loads(lines[row].decode()).items()}
        for name, kind, (start, end) in zip(_NAMES, found.kinds[row], found.spans[row], strict=True):
            assert bool(kind) == (name in record)
            assert (kind == STRING) == isinstance(record.get(name), str)
            if kind in (STRING, INTEGER):
                assert found.values[start:end].tobytes() == str(record[name]).encode()
    return {line for line, taken in zip(lines, found.vouched, strict=True) if taken}


def _texts_of(line):
    """Return what Python reads as a line's text, in which we replace each lone surrogate."""
    record = json.loads(line.decode("utf-8-sig"))
    names = ["text"] if "text" in record else [key for key in record if key.lower() in ReadOptions().text_fields]
    return [_SURROGATE.sub("\ufffd", record[name]) for name in names if isinstance(record[name], str)]
