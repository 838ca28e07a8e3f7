"""`find PATH`: the versions that hold a file or are a folder, and the models that used them."""

import re
from collections.abc import Sequence

from tokenmill.cli.bars import progress_bars
from tokenmill.cli.output import print_json, print_table, say, warn
from tokenmill.cli.registry.common import line
from tokenmill.cli.registry.requests import hash_of
from tokenmill.errors import InputError
from tokenmill.io.files import JsonObject, expand_home
from tokenmill.proof.checkpoint import hash_checkpoint, local_place
from tokenmill.storage.lookups import holders, models_of, versions_with
from tokenmill.storage.records import Artifact, Holder, StoredFile, Version
from tokenmill.storage.registry import Registry

_CARD_OR_SIGNATURE = re.compile(r"[^/]*\.(md|sig)|croissant\.json", re.IGNORECASE)


def find_path(registry: Registry, path: str, *, json: bool) -> None:
    if expand_home(path).is_dir():
        with progress_bars():
            folder = Artifact.of(StoredFile(*file) for file in hash_checkpoint(local_place(path)))
        versions = versions_with(registry, [folder.digest]) or _but_for_cards(registry, folder)
        if not versions:  # one may still have some of them
            raise InputError(f"No version has exactly the files of {path}. Give one file in it, such as manifest.json.")
        if added := sorted(file.name for file in {*folder.files} - {*versions[0].artifact.files}):
            warn(f"{path} also has {', '.join(map(repr, added))}, of which {versions[0].ref} has no record.")
        asked: JsonObject = {"digest": versions[0].digest, "added": added}
        found: Sequence[Holder] = [Holder(each.ref, each.digest, ".", each.state) for each in versions]
    else:
        asked = {"sha256": hash_of(path)}
        found = holders(registry, asked["sha256"])
    models = models_of(registry, {each.digest for each in found})
    if json:
        print_json({**asked, "versions": found, "models": [{"ref": ref, "digest": d} for ref, d in models.items()]})
    elif found:
        print_table(["Version", "File", "State"], [(each.ref, line(each.file), each.state) for each in found])
        if users := [ref for ref in models if all(ref != each.ref for each in found)]:
            say(f"Used by {', '.join(users)}.")
    else:
        say("No version holds this file. If it is an input, try --source.")


def _but_for_cards(registry: Registry, folder: Artifact) -> list[Version]:
    """Return the versions that this folder was, before cards or signatures were put at its top."""
    own = {file for file in folder.files if not _CARD_OR_SIGNATURE.fullmatch(file.name)}
    if not 0 < len(own) < len(folder.files):
        return []
    largest = max(own, key=lambda file: (file.size, file.name))
    candidates = versions_with(registry, {each.digest for each in holders(registry, largest.sha256)})
    fitting = [each for each in candidates if own <= {*each.artifact.files} <= {*folder.files}]
    nearest = max(fitting, key=lambda each: len(each.artifact.files), default=None)
    return [each for each in fitting if nearest and each.digest == nearest.digest]
