"""Tables and charts of compression: `compare`, several sizes from `train`, and the gate."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

from tokenmill.cli.growing import print_growth
from tokenmill.cli.output import print_table, say

Result = Mapping[str, Any]

_COLUMNS = ("bytes/token", "95% interval", "fallback", "unknown", "round-trip fails", "vocab used")
_BAR_CELLS = 32


def print_comparison(result: Result) -> None:
    tokenizers = result["tokenizers"]
    for key in ("domain", "script"):
        rows = [
            [name, each["ref"].removeprefix("tokenizer/"), *_cells(each[f"{key}s"][name])]
            for name in tokenizers[0][f"{key}s"]
            for each in tokenizers
        ]
        _table([key, "tokenizer", *_COLUMNS], rows)
    say(f"\nOn all {tokenizers[0]['documents']:,} documents ({tokenizers[0]['bytes']:,} bytes):", style="bold")
    names = [each["ref"].removeprefix("tokenizer/") for each in tokenizers]
    print_table(["tokenizer", *_COLUMNS], [[name, *_cells(each)] for name, each in zip(names, tokenizers, strict=True)])
    rows = [
        [name, each["seldom_seen"]["count"], each["never_seen"]["count"], _gap(each), f"{each['mb_per_second']:5.1f}"]
        for name, each in zip(names, tokenizers, strict=True)
    ]
    _table(["tokenizer", "seldom seen", "never seen", "script gap", "MB/s"], rows)
    if result["html"]:
        say(f"\nWrote {result['html']}")


def print_building(result: Result) -> None:
    print_growth(result)
    if "sizes" in result:
        _print_sizes(result["sizes"])
    if gate := result.get("gate"):
        rows = [
            [name, d["current"], d["candidate"], f"{d['change_percent']:+.2f}%", "passed" if d["passed"] else "FAILED"]
            for name, d in gate["domains"].items()
        ]
        if rows:
            _table(["bytes/token", gate["current"], gate["candidate"], "change", ""], rows)
        if gate["promoted"]:
            say(gate["reason"], style="green")


def _print_sizes(sizes: Sequence[Result]) -> None:
    """Draw a bar for each size, with what it gains over the one before."""
    sizes = sorted((size for size in sizes if size["bytes_per_token"]), key=lambda size: size["vocab_size"])
    if not sizes:
        say("No text was held out, so the sizes cannot be compared. Use `tokenmill compare` on other text.")
        return
    means = [fmean(size["bytes_per_token"].values()) for size in sizes]
    gains = ["", *(f"{after / before - 1:+.1%}" for before, after in pairwise(means))]
    rows = [
        [size["vocab_size"], size["ref"], mean, gain, _bar(mean / max(means))]
        for size, mean, gain in zip(sizes, means, gains, strict=True)
    ]
    _table(["size", "version", "bytes/token", "gain", "mean of the domains, on held-out text"], rows)


def _bar(share: float) -> str:
    whole, eighths = divmod(round(share * _BAR_CELLS * 8), 8)
    return "█" * whole + " ▏▎▍▌▋▊▉"[eighths]


def _table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    say()
    print_table(headers, rows)


def _cells(figures: Result) -> list[object]:
    return [
        figures["bytes_per_token"],
        "–".join(f"{edge:.3f}" for edge in figures["interval"] or ()),
        f"{figures['byte_fallback_share']:8.2%}",
        f"{figures['unknown_share']:7.2%}",
        figures["round_trip_failures"],
        f"{figures['vocab_used_share']:10.1%}",
    ]


def _gap(figures: Result) -> str:
    gap = figures["script_gap"]
    return f"{gap['ratio']:.2f}x ({gap['best']} / {gap['worst']})" if gap else ""
