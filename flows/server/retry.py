"""Repeating a request that lost SQLite's write lock. Prefect answers it with 503, and the UI's forms then give up."""

import asyncio
from collections import deque
from http import HTTPStatus
from typing import Any

ATTEMPTS = 20


def with_retries(app: Any) -> Any:
    """Wrap an ASGI app. Its transaction was rolled back, so a refused request is safe to repeat."""

    async def retrying(scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        received: list[Any] = []
        for attempts_left in reversed(range(ATTEMPTS)):
            if await _attempt(app, dict(scope), _replaying(received, receive), send, is_last=not attempts_left):
                break
            await asyncio.sleep(0.05)

    return retrying


def _replaying(received: list[Any], receive: Any) -> Any:
    """Return an ASGI `receive` that first gives the messages which earlier attempts took."""
    again = deque(received)

    async def replaying() -> Any:
        if not again:
            received.append(await receive())
            return received[-1]
        return again.popleft()

    return replaying


async def _attempt(app: Any, scope: dict[str, Any], receive: Any, send: Any, *, is_last: bool) -> bool:
    """Return whether an answer was sent."""
    withheld = False

    async def sending(message: dict[str, Any]) -> None:
        nonlocal withheld
        withheld |= message.get("status") == HTTPStatus.SERVICE_UNAVAILABLE and not is_last
        if not withheld:
            await send(message)

    try:
        await app(scope, receive, sending)
    except Exception:
        if not withheld:
            raise
    return not withheld
