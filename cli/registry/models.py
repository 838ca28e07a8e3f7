"""`record-model`."""

from typing import Annotated

from cyclopts import Parameter

from tokenmill.cli.bars import progress_bars
from tokenmill.cli.output import Home, Json, print_json, say, warn
from tokenmill.cli.registry.common import counted, open_registry, short, size, version_json
from tokenmill.commas import split_all
from tokenmill.storage import models
from tokenmill.storage.lookups import used_versions


def record_model(
    path: str,
    /,
    *,
    name: str,
    dataset: Annotated[list[str], Parameter(consume_multiple=True, negative=(), json_list=False)],
    tokenizer: str | None = None,
    base: str | None = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """Register a trained model as model/NAME: the hashes of its files, and what it was trained on.

    Args:
        path: The checkpoint's folder, or its one file. It is not copied.
        name: The name to register it under.
        dataset: Each dataset or export that it was trained on. Their tokenizers are linked too.
        tokenizer: A further tokenizer that it uses, or a tokenizer's export.
        base: The recorded model that its training started from.
    """
    with open_registry(home) as registry, progress_bars():
        version, created = models.record_model(registry, path, name, split_all(dataset), tokenizer, base)
        used = {link.ref: registry.get(link.ref, gone=True) for link in used_versions(registry, version.run)}
        others = set(registry.lineage(version.ref).node.parents) - {each.digest for each in used.values()}
    warnings = [f"{each.ref} has been {each.state}." for each in used.values() if each.state != "stored"]
    if others:
        listed = ", ".join(map(short, sorted(others)))
        warnings.append(f"The same files were recorded before as made from {listed}, which stays in their lineage.")
    for warning in warnings:
        warn(warning)
    if json:
        model = version_json(version) | {"new_version": created}
        print_json({"model": model, "used": list(used), "warnings": warnings})
        return
    files = f"{counted(len(version.artifact.files), 'file')} ({size(version.artifact.size)})"
    say(f"{'Recorded' if created else 'Already recorded:'} {version.ref} {short(version.digest)}, with {files}.")
    say(f"Made from {', '.join(used)}.")
