"""The page that says what the registry holds now. It is one artifact, rewritten in place, so that links to it last."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from urllib.parse import urlsplit
from uuid import UUID

import httpx
import humanize
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.objects import Artifact
from prefect.client.schemas.sorting import ArtifactSort
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings

from tokenmill.errors import TokenmillError
from tokenmill.flows.report.markdown import Link, table, text
from tokenmill.flows.report.summary import SIZES
from tokenmill.storage.lookups import last_change, list_stored, registry_id
from tokenmill.storage.records import Listed
from tokenmill.storage.refs import format_ref
from tokenmill.storage.registry import Registry
from tokenmill.storage.upkeep.aliases import GATE, REPRODUCE

NEWEST, MAX_NAMES, MAX_SEARCHABLE = 5, 100, 5000

UNREACHABLE = (httpx.HTTPError, ObjectNotFound, OSError, TokenmillError)
"""What a refresh raises if the server or the registry is away. The next one makes up for it."""

_DESCRIPTION = "The versions and aliases that the registry holds now."
_COLUMNS = ("Version", "Aliases", "Tokenizer", "Size", "Checks", "Run")
_OUTCOMES = {
    "": ("FAILED", "passed"),
    GATE: ("gate refused", "gate passed"),
    REPRODUCE: ("NOT reproduced", "reproduced"),
}


class Inventory:
    """Keeps one registry's page. A server may show several registries, so the key holds the registry's id."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._key = registry, f"registry-{registry_id(registry)[:8]}"
        self._shown: tuple[int, int] | None = None
        self._id: UUID | None = None

    def refresh(self) -> UUID:
        """Return the page's id. Another process may write meanwhile, so go on until the registry stands still."""
        while (change := last_change(self._registry)) != self._shown or self._id is None:
            versions, everything = list_stored(self._registry, [GATE, REPRODUCE]), None
            with get_client(sync_client=True) as client:
                if sum(map(len, _shown(versions).values())) < len(versions) or _find(client, f"{self._key}-all"):
                    everything = _write(client, f"{self._key}-all", "table", searchable(versions))
                self._id = _write(client, self._key, "markdown", overview(versions, everything))
            self._shown = change
        return self._id

    def locate(self) -> UUID:
        """Return the page's id, for a run whose parent will refresh it."""
        with get_client(sync_client=True) as client:
            return next((page.id for page in _find(client, self._key)), None) or self.refresh()

    async def follow(self, seconds: float) -> None:
        """Show every change, whoever makes it, until cancelled."""
        while True:
            await asyncio.sleep(seconds)
            with suppress(*UNREACHABLE):
                await asyncio.to_thread(self.refresh)


def artifact_url(artifact: UUID) -> str:
    return f"{(get_current_settings().ui_url or '').rstrip('/')}/artifacts/artifact/{artifact}"


def ui_path(page: str) -> str:
    """Return an address with no host and port, which holds wherever the UI is served later."""
    return f"{urlsplit(get_current_settings().ui_url or '').path.rstrip('/')}/{page}"


def _find(client: SyncPrefectClient, key: str) -> list[Artifact]:
    wanted = filters.ArtifactFilter(key=filters.ArtifactFilterKey(any_=[key]))
    return client.read_artifacts(artifact_filter=wanted, sort=ArtifactSort.ID_DESC)


def _write(client: SyncPrefectClient, key: str, kind: str, data: object) -> UUID:
    """Two first runs at once may each have made the page, and linked to their own."""
    found = _find(client, key)
    for page in found:
        if page.data != data:
            client.update_artifact(page.id, ArtifactUpdate(data=data))
    new = ArtifactCreate(key=key, type=kind, data=data, description=_DESCRIPTION)
    return (found[0] if found else client.create_artifact(new)).id


def _shown(versions: Sequence[Listed]) -> dict[str, list[Listed]]:
    """Keep each name's newest versions and those with an alias. Names with an alias come first, then the recent."""
    names: dict[str, list[Listed]] = {}
    for version in versions:
        own = names.setdefault(f"{version.kind}/{version.name}", [])
        if version.aliases or len(own) < NEWEST:
            own.append(version)
    kept = sorted(names, key=lambda name: not any(version.aliases for version in names[name]))[:MAX_NAMES]
    return {name: names[name] for name in sorted(kept)}


def overview(versions: Sequence[Listed], everything: UUID | None) -> str:
    return "\n\n".join(_overview(versions, everything))


def _overview(versions: Sequence[Listed], everything: UUID | None) -> Iterator[str]:
    shown, names = _shown(versions), len({(version.kind, version.name) for version in versions})
    yield f"Versions stored now: {len(versions):,}. Names: {names:,}." if versions else "No version is stored."
    if everything:
        yield (
            f"Here are the {NEWEST} newest of each name and those with an alias, for up to {MAX_NAMES} names. "
            f"{text(Link('Search the versions', ui_path(f'artifacts/artifact/{everything}')))}, or use `tokenmill ls`."
        )
    for name, own in shown.items():
        rows = []
        for version in own:
            *cells, made = _cells(version)
            run = Link(made, ui_path(f"runs/flow-run/{version.prefect_run_id}")) if version.prefect_run_id else made
            rows.append([f"@{version.number}", *cells, run])
        yield from (f"#### {text(name)}", table(_COLUMNS, rows, most=len(rows)))


def searchable(versions: Sequence[Listed]) -> list[dict[str, str]]:
    """Return a table's rows, which the UI shows as plain text, in pages and with a search box."""
    kept = (version for place, version in enumerate(versions) if place < MAX_SEARCHABLE or version.aliases)
    rows = [dict(zip(_COLUMNS, [format_ref(v.kind, v.name, v.number), *_cells(v)], strict=True)) for v in kept]
    more = len(versions) - len(rows)
    return [*rows, {"Version": f"{more:,} older ones: tokenmill ls --limit 0"}] if more else rows


def _cells(version: Listed) -> list[str]:
    details, checks = version.details, version.checks
    sizes = [f"{details[key]:,} {SIZES[key]}" for key in ("vocab_size", "tokens") if isinstance(details.get(key), int)]
    return [
        ", ".join(version.aliases),
        ", ".join(version.tokenizers),
        ", ".join([*sizes, humanize.naturalsize(version.size)]),
        ", ".join(words[checks[name]] for name, words in _OUTCOMES.items() if name in checks) or "none",
        f"{version.run[:8]}, {version.created_at[:10]}",
    ]
