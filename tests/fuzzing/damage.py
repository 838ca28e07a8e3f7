"""Seeded damage: to bytes, as a disk or a transfer does it, and to JSON, as a person or another program does."""

import copy
import json

_INSERTS = [
    *(bytes([byte]) for byte in b'{}[]",:\\u0-.eE 9=\r\n\t\x00\x7f\x80\xbf\xc0\xe0\xed\xf0\xf4\xff'),
    *(b"\xef\xbb\xbf", b"\\ud83d", b"\\udc00", b"\\u0000", b"null", b"NaN", b"1e999", b"9" * 30, b"[" * 2000),
]
_NUMBERS = [0, 1, -1, 255, 256, 65_536, 2**21, 2**31, 2**32 - 1, 2**32, 2**63 - 1, 2**63, 2**64, -(2**63), 10**30]
_STRINGS = ["", " ", "a", "é", "▁", "\0", "\n", "\ud800", "(", "a*", "..", "/", "<0x41>", "<s>", "x" * 3000]
_OTHERS = [None, True, False, 0.5, 1e300, float("nan"), float("inf"), [], {}, [[]], [None], [0, 0], {"a": {}}]
_DEEP = json.loads("[" * 300 + "]" * 300)


def damage_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at, size = rng.randrange(len(data) + 1), rng.choice([1, 1, 2, 8, 100, 600])
        span = slice(at, at + size)
        match rng.randrange(10):
            case 0:
                del data[at:]
            case 1:
                del data[span]
            case 2:
                data[at:at] = data[span]
            case 3:
                data[span] = bytes([rng.choice([0, 255])]) * len(data[span])
            case 4:
                data[span] = rng.randbytes(len(data[span]))
            case 5 | 6:
                data[at : at + 1] = bytes(byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1])
            case _:
                data[at : at + rng.randrange(2)] = rng.choice(_INSERTS)
    return bytes(data)


def damage_value(rng, value):
    """Return a copy with a part or two changed. Each level is chosen in turn, so a long list hides no short setting."""
    holder = [json.loads(json.dumps(value))]
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        parent, key = _place(rng, holder)
        other, other_key = _place(rng, holder)
        own, moved = parent[key], json.loads(json.dumps(other[other_key]))
        match rng.randrange(10):
            case 0 | 1 if parent is not holder:
                del parent[key]
            case 2 if isinstance(parent, dict):
                parent[rng.choice([_near(rng, key), str(other_key)])] = parent.pop(key)
            case 2 if parent is not holder:
                parent.insert(key, copy.copy(own))
            case 3:
                parent[key] = moved
            case 4 | 5:
                parent[key] = json.loads(json.dumps(rng.choice([*_NUMBERS, *_STRINGS, *_OTHERS * 2, _DEEP])))
            case 6:
                parent[key] = json.loads(json.dumps(parent[rng.choice(_keys(parent))]))
            case _:
                parent[key] = _near(rng, own)
    return holder[0]


def damage_json(rng, data):
    """Mostly keep it JSON, so that the damage gets past the parser."""
    if rng.random() < 0.15:
        return damage_bytes(rng, data)
    return json.dumps(damage_value(rng, json.loads(data))).encode()


def _keys(container):
    return list(container) if isinstance(container, dict) else range(len(container))


def _place(rng, holder):
    parent, key = holder, 0
    while isinstance(parent[key], dict | list) and parent[key] and rng.random() < (0.98 if parent is holder else 0.88):
        parent = parent[key]
        keys = _keys(parent)
        weights = [3 if isinstance(parent[each], dict | list) else 1 for each in keys]
        [key] = rng.choices(keys, weights)
    return parent, key


def _near(rng, value):
    """Return another value of the same type."""
    match value:
        case bool():
            return not value
        case int() | float():
            return rng.choice([value + 1, value - 1, -value, 2 * value, rng.choice(_NUMBERS)])
        case str() if value.startswith(("{", "[")) and rng.random() < 0.8 and _is_json(value):
            return json.dumps(damage_value(rng, json.loads(value)))
        case str():
            at = rng.randrange(len(value) + 1)
            return rng.choice([value[:at], value[:at] + rng.choice(_STRINGS) + value[at + 1 :], rng.choice(_STRINGS)])
        case list():
            return rng.choice([value[::-1], value[: len(value) // 2], []])
    return {}


def _is_json(text):
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
