"""What the masks take and leave, and that their quick search misses no match."""

import random

import pytest

from tokenmill.arrays.ragged import Ragged
from tokenmill.cleaning import masks
from tokenmill.cleaning.masks import DETECTORS, mask_strings, mask_texts
from tokenmill.cleaning.options import MASKS

EMAIL, IPV4, IPV6, SECRET = "email@example.com", "192.0.2.1", "2001:db8::1", "REDACTED_SECRET"

# Made up, and put together here so that no scanner takes this file for a leak.
NOISE = "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL" * 4
BEGIN, END = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))
BODY = f"{NOISE[:64]}\n{NOISE[1:65]}\nAb3="
TOKENS = [
    *(start + NOISE[:40] for start in ("ghp_", "github_pat_", "glpat-", "hf_", "npm_", "sk-", "sk-ant-api03-")),
    *(start + NOISE[:40] for start in ("glrt-", "xapp-1-", "whsec_", "ya29.")),
    "GOCSPX-" + NOISE[:28],
    *(start + NOISE[:35] for start in ("AIza", "xoxb-12-", "sk_live_")),
    "AKIA" + NOISE[:16].upper(),
    "pypi-AgE" + NOISE[:60],
    f"SG.{NOISE[:22]}.{NOISE[:43]}",
    f"eyJ{NOISE[:20]}.eyJ{NOISE[:30]}.{NOISE[:43]}",
]
KEYS = [
    f"{BEGIN}\n{BODY}\n{END}",
    f"{BEGIN}\n{BODY}\n{END}".replace("\n", "\r\n    "),
    f"{BEGIN}\n{BODY}\n{END}".replace("\n", "\\n"),
    f"{BEGIN}\n{BODY}\n{END}".replace("\n", '\\n" +\n  "'),
    f"{BEGIN}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,{'0A' * 16}\n\n{BODY}\n{END}",
    f"{BEGIN}\n{BODY}\n{END}".replace("\n", '\\n" +\n' + " " * 120 + '"'),
    f"{BEGIN}\n{BODY}\n{END}".replace("\n", "\xa0"),
    f"{BEGIN}\nComment: Jörg\n\n{BODY}\n{END}",
    f"{BEGIN}\n{BODY}\n…\n{'&#43;'.join([NOISE[:30]] * 40)}\n{END}",
    f"{BEGIN}\n{BODY}",
]
TAKEN = {
    **dict.fromkeys(("jo@b.co", "Jo.Q+tag_1@mail.some-firm.example", "josé@bücher.de", "иван@почта.рф"), EMAIL),
    **dict.fromkeys(("sean.o'neil@b.co", "D’Arcy@b.co", "jo%40b.co", "jos\\u00e9@b\\u00fccher.de"), EMAIL),
    **dict.fromkeys(("8.8.8.8", "172.32.0.1", "223.255.255.255", "008.008.008.008"), IPV4),
    **dict.fromkeys(("2606:4700::1111", "2A00:1450:4001:81b:0:0:0:200e", "2001:4860:4860::", "2a00:1::1.2.3.4"), IPV6),
    **dict.fromkeys([*TOKENS, *KEYS[:-1]], SECRET),
}
LEFT = [
    "@decorator.name", "+@pytest.mark.slow", "\\n@app.route", "icon@2x.png", "react@18.2.0", "git@host.org:a/b", "a@b",
    "10.1.2.3", "127.0.0.1", "192.168.0.1", "172.31.0.1", "169.254.1.1", "224.0.0.1", "255.255.255.0", "0.0.0.0",
    "256.1.1.1", "1.2.3", "1.3.6.1.4.1", "v1.2.3.4", "fe80::1", "::1", "2001:db8::7", "2024:12:25", "a[2000::2]",
    "fd12:3456:789a::1", "2001:db8:2345:1::1", "Chrome/120.0.0.0", "1.200.000.000 €", "%40scope.js", "%40s.",
    "task-" + NOISE, "sk-learn-is-a-library-with-a-name-that-is-very-long", "hf_hub_download", "ASIAN",
    "see Section 4.4.2.2.", '"version": "1.9.4.2"', "\n12.1.2.1. A heading",
    f'start = "{BEGIN}"\nend = "{END}"', f"-----BEGIN PUBLIC KEY-----\n{BODY}\n", EMAIL, IPV4,
]  # fmt: skip


AROUND = [
    "{}", "Write to {}.", "<{}>, ({})", '"a\\n{}"', "请联系{}谢谢", "x='{}'", "b'{}'", "[{}]:80", "${KEY:-{}}",
    "\\u003c{}\\u003e", "\\u7cfb{}\\u8c22",
]  # fmt: skip


@pytest.mark.parametrize("around", AROUND)
def test_each_kind_is_replaced_whole_wherever_it_stands(around):
    texts = [around.replace("{}", text) for text in TAKEN]
    assert mask_strings(texts, MASKS) == [around.replace("{}", stand_in) for stand_in in TAKEN.values()]


def test_what_only_looks_alike_is_left():
    assert mask_strings(LEFT, MASKS) == LEFT


def test_a_key_with_no_end_and_a_secret_known_by_its_name():
    texts = [KEYS[-1], f'aws_secret_access_key = "{NOISE[:40]}"', f"https://hooks.slack.com/services/T1/B2/{NOISE}"]
    wanted = [SECRET, f'aws_secret_access_key = "{SECRET}"', f"https://hooks.slack.com/services/{SECRET}"]
    assert mask_strings(texts, MASKS) == wanted


@pytest.mark.parametrize("escape", ["?next=key%3D", "\x1b[1m", "\x1b[0;32m"])
def test_a_token_or_an_ip_address_may_follow_an_escape_of_a_url_or_a_terminal(escape):
    taken = {text: stand_in for text, stand_in in TAKEN.items() if stand_in != EMAIL}
    assert mask_strings([escape + text for text in taken], MASKS) == [escape + each for each in taken.values()]


def test_only_the_masks_that_are_named_apply_and_none_reaches_into_another_text():
    masked = mask_texts(Ragged.of_strings(["jo@b.co at 8.8.8.8", "jo", "@b.co", "", "1.", "9.9.9.9", "9"]), ["ip"])
    assert masked.texts.strings() == [f"jo@b.co at {IPV4}", "jo", "@b.co", "", "1.", IPV4, "9"]
    assert masked.rows == {"ip": [0, 5]}


def reference(text):
    """Try every detector at every byte."""
    data = text.encode()
    spans = sorted(
        (*span, detector.stand_in)
        for detector in DETECTORS
        for at in range(len(data))
        if (span := detector.confirm(memoryview(data), at)) and data[span[0] : span[1]] != detector.stand_in
    )
    result, done = b"", 0
    for start, stop, stand_in in spans:
        if start >= done:
            result += data[done:start] + stand_in
        done = max(done, stop)
    return (result + data[done:]).decode()


def test_the_search_agrees_with_trying_every_byte(monkeypatch):
    monkeypatch.setattr(masks, "_PLACES_AT_ONCE", 997)
    rng, pieces = random.Random(1), [*TAKEN, *LEFT, *" .:@-_1\n" * 12, "é", "語"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(7))) for _ in range(250)]
    masked = mask_strings(texts, MASKS)
    assert masked == list(map(reference, texts))
    assert sum(map(str.__ne__, texts, masked)) > 50
