"""What a run does when its tokenizer's name is already taken: which one it keeps, and what it says."""

from collections.abc import Collection

from tokenmill.flows.context import RunContext
from tokenmill.io.files import JsonObject
from tokenmill.options import Options
from tokenmill.storage.lookups import last_check
from tokenmill.storage.records import Artifact, Version
from tokenmill.storage.registry import Registry
from tokenmill.storage.upkeep.aliases import GATE

_NEVER_ASKED = {"deterministic", "model_max_length"}  # one does nothing, and the other is filled in for every run


def was_refused(registry: Registry, version: Version) -> bool:
    """Tell whether the gate last found it to compress worse, and nobody has given it an alias in spite of that."""
    check = None if version.aliases else last_check(registry, version.digest, GATE)
    return check is not None and not all(verdict["passed"] for verdict in check.detail["domains"].values())


def kept_tokenizer(registry: Registry, name: str) -> Version | None:
    """Return the name's latest tokenizer that the gate has not refused."""
    versions = sorted(registry.versions(kind="tokenizer", name=name), key=lambda version: -version.number)
    return next((version for version in versions if not was_refused(registry, version)), None)


def use_kept(run: RunContext, name: str, options: Options, asked: Collection[str]) -> Version | None:
    """Take the tokenizer to keep, if there is one, and warn of the settings among those `asked` that it lacks."""
    given = f"tokenizer/{name}"
    if given in run.pins:
        return run.use(given, "tokenizer")
    if (kept := kept_tokenizer(run.registry, name)) is None:
        return None
    if (latest := run.registry.get(given)).ref != kept.ref:
        run.warn(f"The gate refused {latest.ref}, so {kept.ref} is kept. An alias on the newer one overrules that.")
    made_with, wanted = run.registry.run(kept.run).settings, options.model_dump(mode="json")
    ignored = [
        f"--{key.replace('_', '-')}"
        for key, value in wanted.items()
        if key in asked and key not in _NEVER_ASKED and not _has(kept, made_with, key, value)
    ]
    if ignored:
        run.warn(
            f"{kept.ref} is kept as it is, with {kept.details['vocab_size']:,} ids, so it does not follow "
            f"{', '.join(ignored)}. To apply that, use --on-rerun retrain, or another --name."
        )
    _warn_of_unedited_text(run, kept, made_with)
    return run.recorder.use(kept.ref, "tokenizer", given=given)


def _warn_of_unedited_text(run: RunContext, kept: Version, made_with: JsonObject) -> None:
    now = run.registry.run(run.recorder.id).settings
    lacking = [f"--mask {mask}" for mask in now.get("mask", ()) if mask not in made_with.get("mask", ())]
    lacking += ["--python-filter"] if now.get("python_filter") and not made_with.get("python_filter") else []
    if lacking:
        run.warn(
            f"{kept.ref} was made without {', '.join(lacking)}, so its tokens may spell out what is now removed, and "
            "each dataset carries its tokenizer. To leave that behind, use --on-rerun retrain, or another --name."
        )


def _has(version: Version, made_with: dict[str, object], key: str, value: object) -> bool:
    """An imported or grown tokenizer's run has no such settings, but its details may tell."""
    then = made_with.get(key, version.details.get(key))
    if key == "vocab_size" and isinstance(value, list):
        return value[0] in [version.details[key], *(then if isinstance(then, list) else ())]
    return value == then


def warn_of_moved_ids(run: RunContext, previous: Version, ref: str, trained: Artifact) -> None:
    from tokenmill.compare.vocabularies import compare_vocabularies  # here, since few runs replace a tokenizer

    if run.recorder.is_whole(previous.artifact):
        changes = compare_vocabularies(run.store.folder(previous.artifact), run.store.folder(trained))
        if moved := len(changes["moved"]) + len(changes["removed"]):
            run.warn(
                f"{ref} was trained afresh, and {moved:,} of the {moved + changes['kept']:,} ids of {previous.ref} "
                "now mean something else, so that one's shards and models do not fit it. To leave every id as it is, "
                "use --on-rerun keep."
            )
