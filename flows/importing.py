"""The `import` flow."""

from pathlib import Path

from tokenmill.distill.checks import is_d2
from tokenmill.flows.base import Result, recorded_flow
from tokenmill.flows.settings.importing import ImportSettings
from tokenmill.tasks.d2 import import_d2
from tokenmill.tasks.importing import import_files
from tokenmill.tasks.run import Run
from tokenmill.tasks.steps import artifact_of
from tokenmill.tokenizer.formats.hub import download
from tokenmill.tokenizer.options import ImportOptions


@recorded_flow("import")
def import_artifact(run: Run, settings: ImportSettings) -> Result:
    """Register an existing tokenizer, with the ids that its own library gives; or a D2 dataset."""
    hub = {"hub_id": settings.source, "revision": settings.revision} if settings.revision else {}
    path = download(settings.source, settings.revision) if hub else Path(settings.source)
    if is_d2(path):
        return import_d2(run, path, settings.name)
    step = import_files(run, path, ImportOptions.of(settings))
    details = {**step.details, **hub}
    for warning in details.pop("warnings"):
        run.warn(warning)
    return {
        "tokenizer": run.publish("tokenizer", settings.name, artifact_of(step), details=details, reused=step.reused)
    }
