"""`diff`."""

import json as jsonlib

from tokenmill.cli.output import Home, Json, print_json, say
from tokenmill.cli.registry.common import open_registry
from tokenmill.cli.registry.details import print_facts
from tokenmill.json_records import to_json
from tokenmill.storage.diff import Change, InputChange
from tokenmill.storage.diff import diff as compare


def diff(a: str, b: str, /, *, home: Home = None, json: Json = False) -> None:
    """Show what changed from one version to another: settings, inputs, packages, and tokens or documents.

    Args:
        a: The earlier version, such as tokenizer/web@1.
        b: The later version. It may leave out the kind.
    """
    with open_registry(home) as registry:
        first = registry.get(a, b.partition("/")[0] if "/" in b and "/" not in a else None, gone=True)
        changes = compare(registry, first, registry.get(b, None if "/" in b else first.kind, gone=True))
    if json:
        print_json(changes)
        return
    a, b = changes.a.ref, changes.b.ref
    say(f"a is {a}, b is {b}: {'the same content' if changes.equal else 'different content'}.", style="bold")
    values = {"settings": changes.settings, "packages": changes.packages, "details": changes.details}
    facts = {topic: {key: _spelled(change) for key, change in found.items()} for topic, found in values.items()}
    inputs = {f"inputs {change}": list(map(_location, files)) for change, files in changes.inputs.items()}
    print_facts({**facts, **inputs, "files": changes.files})
    if documents := changes.documents:
        say(f"Documents: {documents.added:,} added, {documents.removed:,} removed.")
        print_facts({"by domain and split": to_json(documents.groups)})
    if tokens := changes.tokens:
        for change in ("added", "removed", "moved"):
            shown = " ".join(jsonlib.dumps(each["token"], ensure_ascii=False) for each in tokens[change][:12])
            say(f"Tokens {change}: {len(tokens[change]):,}  {shown}{' ...' if tokens[change][12:] else ''}".rstrip())
        if tokens["b_reads_a"]:
            say(f"{b} can read the shards of {a}: every id keeps its meaning.", style="green")
        else:
            say(f"{b} cannot read the shards of {a}: some ids mean something else.", style="yellow")


def _spelled(change: Change) -> dict[str, object]:
    return {side: "(none)" if value in (None, []) else value for side, value in to_json(change).items()}


def _location(file: InputChange) -> dict[str, object]:
    return {"file": file.location} if file.location else {"a": file.a, "b": file.b}
