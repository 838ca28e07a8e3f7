"""Settings of the `audit` flow."""

from tokenmill.flows.settings.base import FlowSettings


class AuditSettings(FlowSettings):
    head: str | None = None
    """The hash of an event, noted earlier, that the history must still contain."""
