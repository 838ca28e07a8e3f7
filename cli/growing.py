"""What `grow` and `contribute` did, for people."""

from collections.abc import Mapping
from typing import Any

from tokenmill.cli.output import print_table, say

_TEXTS = {"new_text": "New", "old_text": "Old"}


def print_growth(result: Mapping[str, Any]) -> None:
    if not (growth := result.get("growth")):
        return
    tokenizer = result["tokenizer"]
    say(f"Grown from {growth['parent']}, with room for {tokenizer['room']:,} more ids. Digest: {tokenizer['digest']}")
    if growth["added"]:
        print_table(("Source", "Tokens added"), growth["added"].items())
    rows = [
        (label, text["documents"], text["before"], text["after"], f"{text['changed_share']:.1%}")
        for key, label in _TEXTS.items()
        if (text := growth[key])
    ]
    if rows:
        print_table(("Held-out text", "Documents", "Bytes/token before", "After", "Split differently"), rows)


def print_contribution(result: Mapping[str, Any]) -> None:
    written = result["contribution"]
    say(f'Wrote {written["path"]}: {written["words"]:,} words from "{written["source"]}"', style="bold")
    say(f"Withheld {written['withheld_words']:,} words, which are {written['withheld_share']:.1%} of all occurrences.")
    say(f"Next, at every site: tokenmill grow REF --from FILE..., where REF is {written['parent']}", style="dim")
