"""Several homes on one server. Prefect knows a deployment by its name, and gives its runs to whoever serves that name.

So only one home gets the plain names. Its claim is a Prefect variable, which only one client can create.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from tokenmill import progress
from tokenmill.io.hashing import fingerprint
from tokenmill.storage.lookups import registry_id
from tokenmill.storage.registry import Registry

CLAIM = "tokenmill-first-home"

_TAG = "tokenmill-home-"


@dataclass(frozen=True)
class Names:
    """What one home's deployments and webhook are called. `mark` is empty for the first home."""

    mark: str = ""

    def of(self, plain: str) -> str:
        return f"{plain}-{self.mark}" if self.mark else plain

    @property
    def tags(self) -> list[str]:
        """For each deployment, whose runs inherit them."""
        return [_TAG + self.mark] if self.mark else []

    def owns(self, tags: Iterable[str]) -> bool:
        return [tag for tag in tags if tag.startswith(_TAG)] == self.tags


async def claim_names(registry: Registry, *, is_own_server: bool) -> Names:
    """A home's own server moves with it, so there its path must not count. Elsewhere that tells it from a copy."""
    from prefect import get_client
    from prefect.client.schemas.actions import VariableCreate
    from prefect.exceptions import ObjectAlreadyExists

    mark = "own" if is_own_server else fingerprint([registry_id(registry), str(registry.home)])[:8]
    async with get_client() as client:
        with suppress(ObjectAlreadyExists):
            await client.create_variable(VariableCreate(name=CLAIM, value=mark))
        first = await client.read_variable_by_name(CLAIM)
    if first and first.value == mark:
        return Names()
    progress.notice(f"Another home has the plain names on this server, so this one's deployments end in -{mark}.")
    return Names(mark)
