"""The audit as a flow, so that it can be scheduled. The `audit` command does the same without Prefect."""

from tokenmill.flows.base import recorded_flow
from tokenmill.flows.context import RunContext
from tokenmill.flows.results import AuditResult
from tokenmill.flows.settings.auditing import AuditSettings
from tokenmill.storage.upkeep import audit as registry_audit


@recorded_flow("audit")
def audit(run: RunContext, settings: AuditSettings) -> AuditResult:
    """Check every stored file against the registry, and the registry against its own history."""
    report = registry_audit.audit(run.registry, head=settings.head)
    problems = report.problems
    found = f"{len(problems):,} problems. The first" if len(problems) > 1 else "one problem"
    message = f"The audit found {found}: {problems[0]} {registry_audit.REMEDY}" if problems else None
    return AuditResult(audit=report, passed=not problems, message=message)
