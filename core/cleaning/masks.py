"""Replacing e-mail addresses, public IP addresses and secrets by fixed stand-ins.

A regular expression decides each match. It is tried only where array operations have found the few bytes that every
match must have, so most of a text never meets it.
"""

import re
import socket
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from ipaddress import ip_network
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.ragged import Array, Ragged, offsets_of

_PLACES_AT_ONCE = 4 << 20

# In source code, JSON, URLs and coloured logs, a word may follow an escape with no space between.
_AFTER_ESCAPE = rb"(?<=\\[nrt])|(?<=\\u[0-9A-Fa-f]{4})|(?<=%[0-9A-F]{2})|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)"
_START = rb"(?:(?<![A-Za-z0-9])|%b)" % _AFTER_ESCAPE
_TOKEN_START = rb"(?:(?<!\w)(?<![\w-]-)|%b)" % _AFTER_ESCAPE

# Of alphabets, and not of Han: in UTF-8, or as JSON escapes them, which a tool call's arguments often do.
_LETTER = (
    rb"(?:[A-Za-z0-9]|[\xc3-\xdf][\x80-\xbf]|\xe1[\xb8-\xbb][\x80-\xbf]"
    rb"|\\u(?i:00[c-f]|0[1-7][0-9a-f]|1e[0-9a-f])[0-9A-Fa-f])"
)
_OUTSIDE_ESCAPE = rb"(?!(?<=\\)[nrt]|(?<=\\)u[0-9A-Fa-f]{4})" + b"".join(
    rb"(?!(?<=\\u[0-9A-Fa-f]{%d})[0-9A-Fa-f]{%d})" % (before, 4 - before) for before in range(4)
)
_APOSTROPHE = rb"(?<=[OoDd])(?:'|\xe2\x80\x99)(?=\w)"  # of O'Brien, and not of the string b'jo@host.org'
_MAILBOX_BYTES = 128
_MAILBOX = re.compile(rb"%b%b(?:%b|[._%%+-]|%b)*+\Z" % (_OUTSIDE_ESCAPE, _LETTER, _LETTER, _APOSTROPHE))
_HOST = re.compile(rb"(?:@|%%40)(?:%b(?:%b|-){0,62}+\.){1,10}(xn--[a-z0-9]+|(?:(?!\d)%b){2,24}+)" % ((_LETTER,) * 3))
_PICTURES = (b"png", b"jpg", b"jpeg", b"gif", b"svg", b"webp", b"avif")  # as in icon@2x.png

_IPV4 = re.compile(_START + rb"(?<!\d\.)(\d{1,3})\.(\d{1,3})\.(\d{1,3})\.(\d{1,3})(?![A-Za-z0-9]|\.\d)")
# Sections and versions are numbered alike. These tell the commonest of them.
_NUMBER_NAME = re.compile(rb"(?i:section|chapter|clause|version|\xc2\xa7)s?[\s:=\"'\xc2\xa0]{0,4}\Z")
_HEADING = re.compile(rb"(?m)^(?:[12]?\d\.){4}(?: |\xc2\xa0)")
# The second group must be there, or a slice such as a[2000::2] would be an address.
_IPV6 = re.compile(
    _START + rb"(?i:[23][0-9a-f]{3}(?!::)(?::[0-9a-f]{0,4}){1,7}:(?:[0-9a-f]{1,4}(?:\.\d{1,3}){0,3})?)(?!\w)"
)
# The later groups of a private or a documentation address may look like the start of a public one.
_EARLIER_GROUPS = re.compile(_START + rb"(?i:f[c-f][0-9a-f]{2}|2001:0?db8)(?::[0-9A-Fa-f]{0,4}){0,5}:\Z")
# IANA's special-purpose ranges. Python's own list changes between its releases, and the stored bytes must not.
_RESERVED = (
    "0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24",
    "192.0.2.0/24", "192.168.0.0/16", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/3",
    "2001:db8::/32", "3fff::/20",
)  # fmt: skip
_RESERVED_EDGES = [edge for net in map(ip_network, _RESERVED) for edge in (int(net[0]), int(net[-1]) + 1)]

_BASE64_LINE = rb"[A-Za-z0-9+/=\\]{40,}+"
_BETWEEN = rb"(?:(?!-----)[\x00-\xff])"
_KEY_START = rb"[A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----%b{0,400}?%b" % (_BETWEEN, _BASE64_LINE)
# All goes up to the closing line, however a page or a program has wrapped it. Without one, the lines of Base64 go.
_KEY_TO_END = rb"%b{0,30000}+-----END [A-Z0-9 ]{0,40}-----" % _BETWEEN
_KEY_CUT_SHORT = rb"(?:%b{0,80}?%b)*+(?:\s+[A-Za-z0-9+/=]+(?=\s|\Z))?" % (_BETWEEN, _BASE64_LINE)

# How each kind of secret starts, and what follows. Only a group, where there is one, is the secret.
_SECRETS = {
    b"-----BEGIN ": rb"%b(?:%b|%b)" % (_KEY_START, _KEY_TO_END, _KEY_CUT_SHORT),
    **dict.fromkeys((b"ghp_", b"gho_", b"ghu_", b"ghs_", b"ghr_", b"npm_"), rb"[A-Za-z0-9]{36,}"),
    b"github_pat_": rb"\w{22,}",
    **dict.fromkeys((b"glpat-", b"gldt-", b"glrt-"), rb"[\w-]{20,}"),
    b"hf_": rb"(?=[a-z]*[A-Z])[A-Za-z0-9]{34,}",
    b"pypi-AgE": rb"[\w-]{50,}",
    **dict.fromkeys((b"AKIA", b"ASIA"), rb"[A-Z0-9]{16}(?![A-Za-z0-9])"),
    **dict.fromkeys(
        (b"aws_secret_access_key", b"AWS_SECRET_ACCESS_KEY", b"SecretAccessKey", b"secretAccessKey"),
        rb"""[\s"'\\:=]{1,12}([A-Za-z0-9+/]{40})(?!\w)""",
    ),
    b"AIza": rb"[\w-]{35}",
    b"GOCSPX-": rb"[\w-]{28}",
    b"ya29.": rb"[\w.-]{40,2048}(?<!\.)",
    **dict.fromkeys((b"xapp-", b"xoxa-", b"xoxb-", b"xoxp-", b"xoxr-", b"xoxs-"), rb"\d[A-Za-z0-9-]{10,}"),
    b"hooks.slack.com/services/": rb"(T[A-Z0-9]+/B[A-Z0-9]+/[A-Za-z0-9]{20,})",
    **dict.fromkeys((b"sk_live_", b"sk_test_", b"rk_live_", b"rk_test_", b"whsec_"), rb"[A-Za-z0-9]{16,}"),
    b"sk-": rb"(?=[A-Za-z_-]*\d)(?=[\w-]*[A-Za-z0-9]{20})[\w-]{32,}",
    b"SG.": rb"[\w-]{22}\.[\w-]{43}",
    b"eyJ": rb"[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}",
}
_RARE_BYTES = b"JA-_.%"  # each start has one of these, and is sought by the first that it has

Span = tuple[int, int]


class Detector(NamedTuple):
    """`places` gives every position where a match may be anchored, and `confirm` the match there, if any."""

    mask: str
    stand_in: bytes
    places: Callable[["_Bytes"], Array]
    confirm: Callable[[memoryview, int], Span | None]


class _Bytes:
    """Part of a text, with room on both sides so that a neighbour can always be looked at."""

    def __init__(self, data: Array, start: int, stop: int) -> None:
        self._data = data
        self.of = cache(lambda byte: start + np.flatnonzero(data[start:stop] == byte))

    def at(self, places: Array) -> Array:
        return self._data.take(places, mode="clip")

    def is_digit(self, places: Array) -> Array:
        return np.asarray(self.at(places) - np.uint8(ord("0")) < 10)

    def starts_of(self, literal: bytes) -> Array:
        anchor = next(literal.index(byte) for byte in _RARE_BYTES if byte in literal)
        places = self.of(literal[anchor]) - anchor
        for offset, byte in enumerate(literal):
            places = places[self.at(places + offset) == byte]
        return places


def _email_places(data: _Bytes) -> Array:
    return np.concatenate([data.of(ord("@")), data.starts_of(b"%40")])


def _email(text: memoryview, at: int) -> Span | None:
    host = _HOST.match(text, at)
    if not host or host[1].lower() in _PICTURES:
        return None
    first = max(0, at - _MAILBOX_BYTES)
    mailbox = _MAILBOX.search(text, first + 1 + bytes(text[first:at]).rfind(b" "), at)
    return (mailbox.start(), host.end()) if mailbox and mailbox[0] != b"git" else None


def _ipv4_places(data: _Bytes) -> Array:
    """Return where the digits start before a dot that has digits on both sides, and another dot soon after."""
    dots = data.of(ord("."))
    dots = dots[data.is_digit(dots + 1)]
    dots = dots[data.is_digit(dots - 1)]
    dots = dots[np.any([data.at(dots + step) == ord(".") for step in (2, 3, 4)], axis=0)]
    return np.concatenate([dots[data.is_digit(dots - digits)] - digits for digits in (1, 2, 3)])


def _ipv6_places(data: _Bytes) -> Array:
    """Public addresses lie in 2000::/3, so their first group has four digits."""
    places = data.of(ord(":")) - 4
    return np.asarray(places[data.at(places) | 1 == ord("3")])


def _ipv4(text: memoryview, at: int) -> Span | None:
    if not (match := _IPV4.match(text, at)):
        return None
    parts = list(map(int, match.groups()))
    is_round = not any(parts[1:]) or match[4] == b"000"  # as in Chrome/120.0.0.0 and 1.200.000.000
    if max(parts) > 255 or is_round or _is_reserved(int.from_bytes(parts)):
        return None
    is_named = max(parts) < 100 and _NUMBER_NAME.search(text, max(0, at - 16), at)
    return None if is_named or _HEADING.match(text, at) else match.span()


def _ipv6(text: memoryview, at: int) -> Span | None:
    """The address may be followed by a colon or a port, which belong to the sentence."""
    if (match := _IPV6.match(text, at)) and not _EARLIER_GROUPS.search(text, max(0, at - 36), at):
        for address in (match[0], match[0].rpartition(b":")[0]):
            with suppress(OSError):  # not an address
                packed = socket.inet_pton(socket.AF_INET6, address.decode())
                return None if _is_reserved(int.from_bytes(packed)) else (at, at + len(address))
    return None


def _is_reserved(address: int) -> bool:
    return bisect_right(_RESERVED_EDGES, address) % 2 == 1


def _secret(start: bytes, rest: bytes) -> Detector:
    pattern = re.compile((b"" if start.startswith(b"-") else _TOKEN_START) + re.escape(start) + rest)

    def confirm(text: memoryview, at: int) -> Span | None:
        match = pattern.match(text, at)
        return match.span(pattern.groups) if match else None

    return Detector("secret", b"REDACTED_SECRET", lambda data: data.starts_of(start), confirm)


DETECTORS = (
    Detector("email", b"email@example.com", _email_places, _email),
    Detector("ip", b"192.0.2.1", _ipv4_places, _ipv4),
    Detector("ip", b"2001:db8::1", _ipv6_places, _ipv6),
    *(_secret(start, rest) for start, rest in _SECRETS.items()),
)


class Masked(NamedTuple):
    """`rows` has, for each mask, the texts that it altered."""

    texts: Ragged
    rows: dict[str, list[int]]


def mask_texts(texts: Ragged, masks: Sequence[str]) -> Masked:
    """Where matches overlap, all of them go, for the stand-in of the first."""
    view, offsets, lengths = np.ascontiguousarray(texts.data).data, texts.offsets, texts.lengths
    pieces: list[bytes | memoryview] = []
    altered: dict[str, list[int]] = {}
    done = 0
    for row, matches in groupby(sorted(_matches(texts, view, masks)), lambda match: match[0]):
        found = set()
        for _, start, stop, mask, stand_in in matches:
            if start >= done:
                pieces += view[done:start], stand_in
                lengths[row] += len(stand_in)
            lengths[row] -= max(0, stop - max(start, done))
            done = max(done, stop)
            found.add(mask)
        for mask in found:
            altered.setdefault(mask, []).append(row)
    if not altered:
        return Masked(texts, altered)
    data = np.frombuffer(bytearray().join([*pieces, view[done : offsets[-1]]]), np.uint8)
    return Masked(Ragged(data, offsets_of(lengths)), altered)


def mask_strings(strings: Sequence[str], masks: Sequence[str]) -> list[str]:
    return mask_texts(Ragged.of_strings(strings), masks).texts.strings()


def _matches(texts: Ragged, view: memoryview, masks: Sequence[str]) -> Iterator[tuple[int, int, int, str, bytes]]:
    """Yield (row, start, stop, mask, stand-in), with positions counted through all the texts."""
    for first in range(0, len(view), _PLACES_AT_ONCE):
        data = _Bytes(texts.data, first, first + _PLACES_AT_ONCE)
        for mask, stand_in, find, confirm in DETECTORS:
            if mask in masks and len(places := find(data)):
                places = places[places >= 0]
                rows = texts.offsets.searchsorted(places, "right") - 1
                bounds = (texts.offsets[rows].tolist(), texts.offsets[rows + 1].tolist())
                for place, row, start, stop in zip(places.tolist(), rows.tolist(), *bounds, strict=True):
                    text = view[start:stop]
                    if (span := confirm(text, place - start)) and text[span[0] : span[1]] != stand_in:
                        yield row, start + span[0], start + span[1], mask, stand_in
