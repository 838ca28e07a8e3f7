"""A run's report in the Prefect UI. The work is recorded in the registry, so a report that is lost fails nothing."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from uuid import UUID

import httpx
from prefect import get_client, get_run_logger
from prefect.client.schemas.actions import ArtifactCreate
from prefect.runtime import flow_run

from tokenmill.failures import BUG, Failure
from tokenmill.flows.report import markdown, pages
from tokenmill.flows.report.inventory import UNREACHABLE, Inventory, ui_path
from tokenmill.flows.report.naming import run_name
from tokenmill.flows.report.summary import headline, outcome_in_brief, versions_of
from tokenmill.flows.results import BuildResult, FlowResult
from tokenmill.flows.server.watch import SERVED_BY
from tokenmill.storage.lookups import nearest_ancestors
from tokenmill.storage.registry import Registry

_MAX_NODES = 12


def publish_report(registry: Registry, result: FlowResult) -> None:
    if flow_run.id is not None:
        made = pages.report(result, _lineage(registry, result), _current_page(registry))
        _publish(headline(result), made, failed=result.passed is False, name=run_name(outcome_in_brief(result)))


def _current_page(registry: Registry) -> str | None:
    """Bring the registry's page up to date, and return its address."""
    with suppress(*UNREACHABLE):
        inventory = Inventory(registry)
        page = inventory.locate() if flow_run.parent_flow_run_id else inventory.refresh()
        return ui_path(f"artifacts/artifact/{page}")
    return None


def _lineage(registry: Registry, result: FlowResult) -> pages.Lineage:
    refs = {version.digest: version.ref for version in versions_of(result)}
    nodes = nearest_ancestors(registry, refs, _MAX_NODES)
    labels = {digest: refs.get(digest) or node.ref or node.kind for digest, node in nodes.items()}
    edges = [(parent, digest) for digest, node in nodes.items() for parent in node.parents if parent in nodes]
    from_corpus = ("sample", "dataset") if isinstance(result, BuildResult) else ("sample",)
    read = [digest for digest, node in nodes.items() if node.kind in from_corpus]
    return labels | ({"corpus": "corpus"} if read else {}), edges + [("corpus", digest) for digest in read]


def publish_failure(registry: Registry, run_id: str, failure: Failure, warnings: Sequence[str]) -> None:
    cause = failure.message + (" The Logs tab has the traceback." if failure.status == BUG else "")
    if flow_run.id is not None:
        page = pages.failure(run_id, cause, warnings, _current_page(registry))
        _publish(f"Failed: {cause}", {"failure": page}, failed=True)


def _publish(outcome: str, named_pages: Mapping[str, str], *, failed: bool, name: str | None = None) -> None:
    logger = get_run_logger()
    (logger.error if failed else logger.info)("%s", markdown.plain(outcome))
    if SERVED_BY in os.environ:
        print(markdown.plain(f"{flow_run.flow_name}: {outcome}"), file=sys.stderr, flush=True)
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        for key, page in named_pages.items():
            description = markdown.text(pages.DESCRIPTIONS.get(key, outcome))
            client.create_artifact(
                ArtifactCreate(type="markdown", key=key, description=description, data=page, flow_run_id=flow_run.id)
            )
        if name and not failed:
            client.set_flow_run_name(UUID(flow_run.id), name)
