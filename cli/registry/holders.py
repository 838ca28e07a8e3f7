"""`find PATH`: the versions that hold a file or are a folder, and the models that used them."""

from collections.abc import Sequence

from tokenmill.cli.bars import progress_bars
from tokenmill.cli.output import print_json, print_table, say
from tokenmill.cli.registry.common import line
from tokenmill.cli.registry.requests import hash_of
from tokenmill.errors import InputError
from tokenmill.io.files import expand_home
from tokenmill.proof.checkpoint import hash_checkpoint, local_place
from tokenmill.storage.lookups import holders, models_of, versions_with
from tokenmill.storage.records import Artifact, Holder, StoredFile
from tokenmill.storage.registry import Registry


def find_path(registry: Registry, path: str, *, json: bool) -> None:
    if expand_home(path).is_dir():
        with progress_bars():
            digest = Artifact.of(StoredFile(*file) for file in hash_checkpoint(local_place(path))).digest
        asked = {"digest": digest}
        found: Sequence[Holder] = [Holder(v.ref, digest, ".", v.state) for v in versions_with(registry, [digest])]
        if not found:  # one may still have some of them
            raise InputError(f"No version has exactly the files of {path}. Give one file in it, such as manifest.json.")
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
