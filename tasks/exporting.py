"""Exports as steps."""

from tokenmill.errors import InputError
from tokenmill.exports.export import export_dataset
from tokenmill.exports.options import DATASET_FORMATS, TOKENIZER_FORMATS, ExportOptions
from tokenmill.storage.records import Artifact, StepRecord, Version
from tokenmill.storage.refs import parse_ref
from tokenmill.storage.store.base import Store
from tokenmill.tasks.run import Run
from tokenmill.tasks.steps import Job, Output, run_job, step_task
from tokenmill.tasks.verifying import TOKENIZER_PACKAGES
from tokenmill.tokenizer.formats.export import export_tokenizer

_FORMATS = {"dataset": tuple(DATASET_FORMATS), "tokenizer": TOKENIZER_FORMATS}


@step_task
def write_export(store: Store, source: Artifact, options: ExportOptions) -> Output:
    origin = store.folder(source)
    with store.scratch() as folder:
        if options.format in DATASET_FORMATS:
            details = export_dataset(origin, folder, options)
        else:
            details = {**export_tokenizer(origin, options.format, folder), "format": options.format}
        return Output(store.put(folder), details)


def use_source(run: Run, ref: str, kind: str) -> Version:
    """Resolve what is to be exported. The format decides its kind."""
    named = parse_ref(ref).kind if "/" in ref else None
    if named in _FORMATS and named != kind:
        raise InputError(f"That format is for a {kind}. Export {ref} as one of: {', '.join(_FORMATS[named])}.")
    source = run.use(ref, kind)
    if source.details.get("kind") == "d2":
        raise InputError(f"{source.ref} is distillation data, which no format here can hold. Read it with D2Blocks.")
    return source


def export_version(run: Run, source: Version, options: ExportOptions) -> StepRecord:
    identity = [source.digest, options.model_dump(mode="json")]
    job = Job(f"export {source.ref}", identity, (source.artifact, options), parents=[source.digest])
    return run_job(run, write_export, job, kind="export", label="Exporting", packages=["humanize", *TOKENIZER_PACKAGES])
