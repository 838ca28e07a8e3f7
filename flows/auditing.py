"""The audit as a flow, so that it can be scheduled. The `audit` command does the same without Prefect."""

from tokenmill.flows.base import Result, recorded_flow
from tokenmill.flows.settings.auditing import AuditSettings
from tokenmill.storage.upkeep import audit as registry_audit
from tokenmill.tasks.run import Run


@recorded_flow("audit")
def audit(run: Run, settings: AuditSettings) -> Result:
    """Check every stored file against the registry, and the registry against its own history."""
    report = registry_audit.audit(run.registry, head=settings.head)
    result: Result = report.to_json()
    if report.problems:
        result["message"] = f"The audit found {len(report.problems):,} problems. The first: {report.problems[0]}"
    return result
