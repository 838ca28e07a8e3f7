"""The `export` flow."""

from pathlib import Path

from tokenmill.exports.options import DATASET_FORMATS, ExportOptions
from tokenmill.flows.base import Result, recorded_flow
from tokenmill.flows.settings.exporting import ExportSettings
from tokenmill.storage.refs import MAX_NAME_LENGTH
from tokenmill.tasks.delivering import check_destination, deliver
from tokenmill.tasks.exporting import export_version, use_source
from tokenmill.tasks.run import Run, summarize
from tokenmill.tasks.steps import artifact_of


@recorded_flow("export")
def export(run: Run, settings: ExportSettings) -> Result:
    """Write a dataset or a tokenizer in the format that another tool reads, and check it by reading it back."""
    if settings.out:
        check_destination(Path(settings.out))
    source = use_source(run, settings.ref, "dataset" if settings.format in DATASET_FORMATS else "tokenizer")
    step = export_version(run, source, ExportOptions.of(settings))
    artifact, details = artifact_of(step), dict(step.details)
    for warning in details.pop("warnings", []):
        run.warn(warning)
    run.recorder.record_check(artifact.digest, "read back", True)
    if settings.out:
        deliver(run.store, artifact, Path(settings.out))
    suffix = f"-{settings.format}"
    name = source.name[: MAX_NAME_LENGTH - len(suffix)] + suffix
    made = run.publish("export", name, artifact, details=details, reused=step.reused)
    files = {file.name: file.sha256 for file in artifact.files}
    return {"source": summarize(source), "export": {**made, "out": settings.out, "files": files}}
