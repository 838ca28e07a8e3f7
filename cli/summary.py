"""A flow's result for people: what was made, what was reused, what was dropped, and what to run next."""

from collections.abc import Mapping
from typing import Any

from tokenmill.cli.output import say
from tokenmill.errors import list_counts
from tokenmill.imports import load

# The function in tokenmill.cli that prints the keys that only this flow's result has.
_DISPLAYS = {
    "build": "comparison:print_building",
    "train": "comparison:print_building",
    "compare": "comparison:print_comparison",
    "import": "codec:print_import",
    "grow": "growing:print_growth",
    "contribute": "growing:print_contribution",
    "actions train": "actions:print_report",
    "export": "exporting:print_files",
    "mix": "mixing:print_shares",
    "reproduce": "registry.reproduce:print_outcome",
}
_SIZES = {"vocab_size": "ids", "documents": "documents", "tokens": "tokens", "shards": "shards"}
_NEXT = {
    "dataset": "tokenmill peek {ref}",
    "tokenizer": "tokenmill shard CORPUS --tokenizer {ref} --name NAME",
    "actions": "tokenmill actions shard EPISODES --tokenizer {ref} --name NAME",
}
_FAILURES_SHOWN = 20


def print_summary(flow: str, result: Mapping[str, Any]) -> None:
    versions = [part for part in result.values() if isinstance(part, dict) and "ref" in part]
    for version in versions:
        _print_version(version)
    if ranges := result.get("ranges"):
        encoded = (
            f"Encoded {ranges['encoded']:,} of {ranges['total']:,}" if ranges["encoded"] else "Encoded none of the"
        )
        reused = ranges["total"] - ranges["encoded"]
        say(f"{encoded} input ranges" + (f"; {reused:,} unchanged and reused." if reused else "."))
    for key in ("dropped", "repaired"):
        if counts := result.get(key):
            say(f"{key.capitalize()}: " + list_counts(counts))
    _print_checks(result)
    if flow in _DISPLAYS:
        load(f"tokenmill.cli.{_DISPLAYS[flow]}")(result)
    if versions and result.get("passed") is not False:
        ref = versions[-1]["ref"]
        kind = "actions" if versions[-1].get("model_type") == "action-bpe" else ref.partition("/")[0]
        kind = "d2" if versions[-1].get("kind") == "d2" else kind  # there is nothing to peek at
        say("Next: " + _NEXT.get(kind, "tokenmill show {ref}").format(ref=ref), style="dim")


def _print_version(version: Mapping[str, Any]) -> None:
    state = "Made" if version.get("new_version") else "Unchanged" if "new_version" in version else "Using"
    if state == "Made" and version["reused"]:
        state = "Reused as"
    sizes = ", ".join(f"{version[key]:,} {unit}" for key, unit in _SIZES.items() if isinstance(version.get(key), int))
    say(f"{state} {version['ref']}" + (f": {sizes}" if sizes else ""), style="bold")
    say(f"  {version['path']}", style="dim")


def _print_checks(result: Mapping[str, Any]) -> None:
    failures = result.get("failures", [])
    for failure in failures[:_FAILURES_SHOWN]:
        say(f"FAILED {failure['message']}", style="red")
    if len(failures) > _FAILURES_SHOWN:
        say(f"... and {len(failures) - _FAILURES_SHOWN:,} more; --json lists them.", style="red")
    if result.get("checks") and not failures:
        say("Passed: " + ", ".join(check["name"] for check in result["checks"] if check["passed"]), style="green")
