"""`find`, `purge` and `takedowns`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from tokenmill.cli.bars import progress_bars
from tokenmill.cli.output import Home, Json, Switch, print_json, print_table, say, warn
from tokenmill.cli.registry.common import Why, Yes, counted, line, open_registry, size, when
from tokenmill.cli.registry.holders import find_path
from tokenmill.cli.registry.requests import DOMAIN, make_request
from tokenmill.errors import InputError
from tokenmill.json_records import to_json
from tokenmill.storage.registry import Registry

if TYPE_CHECKING:
    from tokenmill.storage.upkeep.findings import Findings
    from tokenmill.storage.upkeep.takedown import Outcome

_Text = Annotated[
    str | None, Parameter(allow_leading_hyphen=True, help='One document\'s exact text, or "-" to read it from stdin.')
]
_Source = Annotated[
    str | None,
    Parameter(help="An input file or its SHA-256, a folder of inputs, or a domain (to be sure, domain:NAME)."),
]
_Contains = Annotated[
    list[str] | None,
    Parameter(
        allow_leading_hyphen=True,
        negative=(),
        json_list=False,
        help='Text anywhere in a document, such as a name. May be repeated; "-" reads one from each line of stdin.',
    ),
]
_Loose = Annotated[Switch, Parameter(help="Let --contains match in any case, and across any white space.")]
_NearCopies = Annotated[Switch, Parameter(help="Add the documents that --near-dedup once dropped for these.")]
_HASHES_HELP = "A file of document hashes, as --exclude takes."


def find(
    path: str | None = None,
    /,
    *,
    source: _Source = None,
    text: _Text = None,
    contains: _Contains = None,
    loose: _Loose = False,
    near_copies: _NearCopies = False,
    hashes: Annotated[str | None, Parameter(help=_HASHES_HELP)] = None,
    out: Path | None = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """Find the versions that hold a file, or the datasets, tokenizers and models that some documents have reached.

    Args:
        path: A shard, a tokenizer file or any other file of a version, under any name; its SHA-256; or a whole folder.
        out: Add the documents' hashes to this file, for purge and --exclude.
    """
    _require_one({"PATH": path, "--source": source, "--text": text, "--contains": contains, "--hashes": hashes})
    with open_registry(home) as registry:
        unfinished = _warn_of_unfinished(registry)
        if path is not None:
            find_path(registry, path, json=json)
            return
        found, how = _search(
            registry, source, text, hashes, contains or (), loose=loose, near=near_copies, everywhere=False
        )
    from tokenmill.cli.registry.findings import add_hashes, as_json, print_findings

    if out:
        add_hashes(out, found)
    printed = as_json(found, how)
    if json:
        print_json(printed | {"unfinished": unfinished})
        return
    if text is not None:
        say(f"The document's hash{'es' * (len(found.hashes) > 1)}: {', '.join(printed['hashes'])}")
    print_findings(found, how)
    if out and len(found.hashes):
        say(f"Next: run `tokenmill purge {out}`, and then build again.", style="dim")


def purge(
    hashes: Annotated[str | None, Parameter(name=["HASHES", "--hashes", "--exclude"], help=_HASHES_HELP)] = None,
    *,
    source: _Source = None,
    text: _Text = None,
    contains: _Contains = None,
    loose: _Loose = False,
    near_copies: _NearCopies = False,
    yes: Yes = False,
    why: Why = "",
    home: Home = None,
    json: Json = False,
) -> int:
    """Delete every stored file that holds these documents, and keep them out of every later run.

    The versions that had them become tombstones. With only --yes, it finishes a purge that was cut short.
    """
    from tokenmill.cli.registry.findings import as_json, print_findings
    from tokenmill.storage.upkeep import takedown

    choices = {"HASHES": hashes, "--source": source, "--text": text, "--contains": contains}
    if yes and all(value is None for value in choices.values()):
        with open_registry(home) as registry, progress_bars():
            return _report(takedown.purge(registry, None), {}, json=json)
    _require_one(choices)
    with open_registry(home) as registry:
        found, how = _search(
            registry, source, text, hashes, contains or (), loose=loose, near=near_copies, everywhere=True
        )
        aliases, unfinished = registry.aliases(), [] if yes else _warn_of_unfinished(registry)
        outcome = takedown.purge(registry, found, why=why) if yes else None
    refs, files = [ref for digest in found.hits for ref in found.stored[digest].refs], found.doomed()
    totals = {"dry_run": not yes, "versions": refs, "files": len(files), "bytes": sum(files.values())}
    printed = as_json(found, how) | totals | {"unfinished": unfinished}
    if not json:
        print_findings(found, how)
        amount = f"{counted(len(files), 'file')} ({size(sum(files.values()))})"
        fate = f"{amount}, and with them {', '.join(refs)}" if refs else amount
        kept_out = f"keep {counted(found.documents, 'document')} out of every later run"
        say(f"Deleted {fate}." if yes else f"Would delete {fate}, and {kept_out}. Add --yes to do it.")
        if refs:
            say("Copies outside the store stay as they are: folders of --out and of pipelines, and other registries.")
        for alias in (alias for alias in aliases if alias.ref in refs):
            say(f"The alias {alias.alias} of {alias.ref} {'went' if yes else 'would go'} too.")
    if outcome:
        return _report(outcome, printed, json=json) or int(bool(found.unreadable))
    if json:
        print_json(printed)
    return 1 if found.unreadable else 0


def takedowns(*, lift: int | None = None, why: Why = "", home: Home = None, json: Json = False) -> None:
    """List what the registry keeps out of every run.

    Args:
        lift: End the takedown with this number. Its documents return with the next run that reads them.
    """
    with open_registry(home) as registry:
        if lift is not None:
            from tokenmill.storage.upkeep import takedown

            takedown.lift(registry, lift, why=why)
        _warn_of_unfinished(registry)
        every = registry.takedowns()
    standing = [each for each in every if each.state != "lifted"]
    if json:
        print_json(to_json(standing if lift is None else next(each for each in every if each.number == lift)))
    elif lift is not None:
        say(f"Takedown {lift} is lifted. What it purged stays purged until it is built or pulled again.")
    elif not standing:
        say("No takedown stands.")
    else:
        rows = [(each.number, each.state, each.documents, when(each.at), each.who, line(each.why)) for each in standing]
        print_table(["Takedown", "State", "Documents", "When", "Who", "Why"], rows)
        if any(each.digest is None for each in standing):
            say("One with no count is from release 0.1.0, which did not record its documents. Purge them again.")


def _require_one(choices: Mapping[str, object]) -> None:
    if sum(value is not None for value in choices.values()) != 1:
        raise InputError(f"Give exactly one of {', '.join(choices)}.")


def _warn_of_unfinished(registry: Registry) -> list[int]:
    numbers = sorted(each.number for each in registry.takedowns() if each.state == "unfinished")
    for number in numbers:
        warn(f"Takedown {number} is unfinished: files with its documents may remain. Run `tokenmill purge --yes`.")
    return numbers


def _report(outcome: "Outcome", printed: dict[str, object], *, json: bool) -> int:
    if outcome.shared:
        warn(f"Files that no artifact names were not searched, and had to stay: {outcome.shared}.")
    for number, reason in outcome.unfinished.items():
        warn(f"Takedown {number} is unfinished: {reason}. Then run `tokenmill purge --yes`.")
    if json:
        states = {"takedown": outcome.takedown, "finished": outcome.finished, "unfinished": list(outcome.unfinished)}
        print_json(printed | states)
    for number in () if json else outcome.finished:
        say(f"Takedown {number} is done. It keeps its documents out of every run, until it is lifted.")
    if not (json or outcome.finished or outcome.unfinished):
        say("No document was found, so no takedown was entered." if printed else "No purge was unfinished.")
    return 1 if outcome.unfinished else 0


def _search(
    registry: Registry,
    source: str | None,
    text: str | None,
    listing: str | None,
    contains: Sequence[str],
    *,
    loose: bool,
    near: bool,
    everywhere: bool,
) -> "tuple[Findings, str]":
    from tokenmill.storage.upkeep.search import search

    with progress_bars():
        request, how = make_request(registry, source, text, listing, contains, loose)
        found = search(registry, request, everywhere=everywhere)
        if near and len(found.near_copies):
            found = search(registry, request.adding(found.near_copies), everywhere=everywhere)
            how += ", and their near copies"
    if request.domain and source and not (source.startswith(DOMAIN) or len(found.hashes) or len(found.sources)):
        raise InputError(f"{source}: no such file or folder, and no document has this domain. Check the name.")
    for name in dict.fromkeys(found.unreadable):
        warn(f"{name} is damaged, and could not be searched. Run `tokenmill audit`; rebuild or remove what it names.")
    if found.nameless:
        warn(
            f"The text is in {counted(len(found.nameless), 'sample')} of which nothing stored says from which "
            "documents. A purge deletes those, and cannot keep the documents out: shard their corpus first."
        )
    if len(found.near_copies):
        warn(
            f"--near-dedup dropped {counted(len(found.near_copies), 'other document')} for being nearly the same. "
            "Once these are purged, a run keeps such a copy in their place. Add --near-copies to take them too."
        )
    for ref in found.unsearched():
        warn(f"A model was recorded with {ref}, which `gc` has deleted. The documents may have reached it that way.")
    if contains and (refs := found.made_from_purged()):
        warn(
            f"The text may also have reached {', '.join(refs)}, by way of what has been purged. Of that only hashes "
            "are left, so search with --hashes and the list that was purged, or with --text or --source."
        )
    if contains and (refs := found.grown()):
        warn(
            f"Of what {', '.join(refs)} grew from, only single words are stored, so a longer text is not found there. "
            "Shard that corpus and search again, or name the document with --text or --source."
        )
    if contains and (refs := [ref for each in found.stored.values() if each.has_sidecars for ref in each.refs]):
        warn(f"Distillation data is found only by way of the dataset that it was made from: {', '.join(refs)}.")
    return found, how
