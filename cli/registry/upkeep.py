"""`audit`, `alias`, `rm` and `gc`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tokenmill.cli.bars import progress_bars
from tokenmill.cli.output import Home, Json, Switch, print_json, print_table, say, warn
from tokenmill.cli.registry.common import Why, Yes, counted, line, open_registry, size, when
from tokenmill.errors import InputError
from tokenmill.json_records import to_json
from tokenmill.storage.refs import format_ref, parse_ref
from tokenmill.storage.registry import Registry
from tokenmill.storage.upkeep import audit as auditing
from tokenmill.storage.upkeep.aliases import delete_alias, move_alias
from tokenmill.storage.upkeep.removal import collect_garbage, remove_old_versions, remove_versions

_PROBLEMS_SHOWN = 100


def audit(
    *,
    head: str | None = None,
    key: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    out: Path | None = None,
    signature: Path | None = None,
    public_key: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    home: Home = None,
    json: Json = False,
) -> int:
    """Hash every stored file again, and check the registry against the store and its own history.

    Args:
        head: A head that an earlier audit printed. The history up to it must be unchanged.
        key: If the audit passes, sign its head with this private key, as `sign` does.
        out: The file for that signature.
        signature: A head that was signed so. It is checked, and then taken as --head.
        public_key: The PEM file of the signer's public key.
    """
    if (key is None) != (out is None):
        raise InputError("--key and --out go together. Give both.")
    if signature or public_key is not None:
        from tokenmill.cli.signing import read_signed_head  # here, or every look-up would load the cryptography

        if head is not None:
            raise InputError("--signature holds a head. Leave out --head.")
        head = read_signed_head(signature, public_key)
    with open_registry(home) as registry:
        with progress_bars():
            report = auditing.audit(registry, head)
        signer = None
        if key is not None and out and not report.problems:
            from tokenmill.cli.signing import sign_head

            signer = sign_head(registry, report.head, key, out)
    if out and not signer:
        warn("The audit failed, so its head was not signed.")
    if json:
        print_json(to_json(report) | ({"out": out, "key_id": signer} if signer else {}))
        return 1 if report.problems else 0
    for problem in report.problems[:_PROBLEMS_SHOWN]:
        say(f"FAILED {line(problem)}", style="red")
    say(
        f"Checked {counted(report.versions, 'version')}, {counted(report.files, 'file')} ({size(report.bytes)}) and "
        f"{counted(report.events, 'event')}: {counted(len(report.problems), 'problem')}."
    )
    if report.unreferenced:
        say(f"Nothing refers to {counted(report.unreferenced, 'stored file')}; `tokenmill gc` clears those.")
    say(f"Head: {report.head}", style="bold")
    if report.problems:
        say(auditing.REMEDY)
        return 1
    if signer:
        say(f"Signed in {out}. Keep that file elsewhere, and pass it to a later audit as --signature.")
        return 0
    say("Someone who can write to the database can rewrite its whole history. To catch that, keep this", style="dim")
    say("head elsewhere, and pass it to a later audit as --head.", style="dim")
    return 0


def alias(
    ref: str | None = None,
    name: str | None = None,
    /,
    *,
    delete: Switch = False,
    why: Why = "",
    home: Home = None,
    json: Json = False,
) -> None:
    """Point an alias at a version. With only REF, show that name's aliases and their history; with neither, list all.

    Args:
        ref: A verified version, such as tokenizer/web@3.
        name: The alias, such as prod. From then on, tokenizer/web@prod means that version.
        delete: Remove the alias instead.
    """
    if delete and name is None:
        raise InputError("--delete needs a reference and the alias: tokenmill alias tokenizer/web prod --delete")
    with open_registry(home) as registry:
        if ref is None or name is None:
            _list_aliases(registry, ref, json=json)
            return
        version = registry.get(ref, gone=delete)
        change = delete_alias if delete else move_alias
        previous = change(registry, version.ref, name, why=why)
    full = format_ref(version.kind, version.name, name)
    if json:
        now = {"ref": None, "digest": None} if delete else {"ref": version.ref, "digest": version.digest}
        print_json({"alias": name, **now, "previous": previous})
    elif delete:
        say(f"Removed {full}, which meant {previous}.")
    elif previous == version.ref:
        say(f"{full} already means {version.ref}.")
    else:
        say(f"{full} now means {version.ref}" + (f"; before, {previous}." if previous else "."))


def _list_aliases(registry: Registry, ref: str | None, *, json: bool) -> None:
    aliases, events = registry.aliases(), []
    if ref is not None:
        version = registry.get(ref, gone=True)
        aliases = [each for each in aliases if (each.kind, each.name) == (version.kind, version.name)]
        only = None if ":" in ref else parse_ref(ref).alias
        events = [e for e in registry.events(kind=version.kind, name=version.name) if "alias" in e.detail]
        events = [event for event in events if only in (None, event.detail["alias"])]
    if json:
        print_json(aliases if ref is None else {"aliases": aliases, "history": events})
        return
    if aliases:
        print_table(["Alias", "Means"], [(format_ref(a.kind, a.name, a.alias), a.ref) for a in aliases])
    else:
        say("No aliases. `tokenmill alias REF prod` sets one.")
    if events:
        say()
        print_table(
            ["When", "Who", "Alias", "Became", "Why"],
            [(when(e.at), e.who, e.detail["alias"], e.ref if e.action == "alias" else "", line(e.why)) for e in events],
        )


def rm(
    *refs: str, keep: int | None = None, yes: Yes = False, why: Why = "", home: Home = None, json: Json = False
) -> None:
    """Remove versions. One that has an alias, is in a remaining version's lineage, or is in use is refused.

    Args:
        refs: References such as dataset/web@2, or with --keep names such as dataset/web.
        keep: Remove all but this many of each name's newest versions. Those that must stay are named, and the rest go.
    """
    if not refs:
        raise InputError("Name a version to remove: tokenmill rm dataset/web@2")
    if keep is not None and keep < 0:
        raise InputError("--keep is the number of versions that stay. Give 0 or more.")
    needed: dict[str, str] = {}
    with open_registry(home) as registry:
        if keep is None:
            removed = remove_versions(registry, refs, why=why, apply=yes)
        else:
            removed, needed = remove_old_versions(registry, refs, keep, why=why, apply=yes)
    if json:
        print_json({"dry_run": not yes, "versions": removed} | ({} if keep is None else {"needed": needed}))
        return
    for ref, reason in needed.items():
        say(f"{ref} stays: {reason}.")
    if not removed:
        say("There is nothing to remove.")
    elif yes:
        say(f"Removed {', '.join(removed)}. `tokenmill gc` frees the files that nothing else needs.")
    else:
        say(f"Would remove {', '.join(removed)}. Add --yes to do it.")


def gc(*, yes: Yes = False, home: Home = None, json: Json = False) -> None:
    """Delete the stored files that no version, lineage or live run needs."""
    with open_registry(home) as registry:
        found = collect_garbage(registry, apply=yes)
    amount = f"{counted(found.files, 'file')} ({size(found.bytes)})"
    if json:
        print_json({"dry_run": not yes, **to_json(found)})
    elif not found.files:
        say("No file is garbage.")
    elif found.waiting:
        say(f"{amount} may be garbage, but must stay for now: {found.waiting}.")
    else:
        say(f"Deleted {amount}." if yes else f"Would delete {amount}. Add --yes to do it.")
