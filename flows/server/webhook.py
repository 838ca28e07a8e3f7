"""Calling a webhook when a served run fails or crashes.

It is one of Prefect's automations, so the server makes the call even if the run's process is dead. The URL may be a
secret: it goes only into a Webhook block, which the server stores encrypted.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit
from uuid import UUID

from tokenmill.errors import InputError

WEBHOOK_VARIABLE = "TOKENMILL_WEBHOOK"
WEBHOOK_NAME = "tokenmill-failures"

# Each value goes through `tojson`, since a message may quote a file's name. `text` is what chat services show.
_PAYLOAD = """\
{%- set run = flow.name ~ "/" ~ deployment.name %}{% set state = flow_run.state %}{% set url = UI ~ flow_run.id -%}
{{ {"text": run ~ ": " ~ state.name ~ ". " ~ state.message ~ " " ~ url, "flow": flow.name,
    "deployment": deployment.name, "state": state.name, "message": state.message, "url": url} | tojson }}"""


def check_webhook(url: str) -> None:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return
    raise InputError(f"The webhook is not an http:// or https:// URL. Correct --webhook or {WEBHOOK_VARIABLE}.")


async def set_webhook(name: str, url: str | None, deployments: Sequence[UUID], ui_url: str) -> None:
    """Call this after applying the deployments, which deletes the automation that the last of them owned."""
    from prefect import get_client
    from prefect.automations import AutomationCore, CallWebhook, EventTrigger
    from prefect.blocks.webhook import Webhook
    from prefect.exceptions import ObjectNotFound

    async with get_client() as client:
        if url is None:
            with suppress(ObjectNotFound):
                await client.delete_block_document((await client.read_block_document_by_name(name, "webhook")).id)
            return
        block = Webhook.model_validate({"url": url, "headers": {"Content-Type": "application/json"}})
        ids = [f"prefect.deployment.{each}" for each in deployments]
        trigger = {
            "expect": {"prefect.flow-run.Failed", "prefect.flow-run.Crashed"},
            "match": {"prefect.resource.id": "prefect.flow-run.*"},
            "match_related": {"prefect.resource.role": "deployment", "prefect.resource.id": ids},
            "for_each": {"prefect.resource.id"},
        }
        call = CallWebhook(
            block_document_id=await block.asave(name, overwrite=True, client=client),
            payload=_PAYLOAD.replace("UI", json.dumps(f"{ui_url}/runs/flow-run/")),
        )
        await client.create_automation(
            AutomationCore(
                name=name, trigger=EventTrigger.model_validate(trigger), actions=[call], owner_resource=ids[-1]
            )
        )
