"""The `export` flow."""

from pathlib import Path
from typing import Any

from tokenmill.errors import InputError
from tokenmill.exports.options import DATASET_FORMATS, TEXT_FORMATS, TOKENIZER_FORMATS, ExportOptions
from tokenmill.flows.base import recorded_flow
from tokenmill.flows.context import RunContext
from tokenmill.flows.results import Exported, ExportResult, VersionSummary
from tokenmill.flows.settings.base import cut
from tokenmill.flows.settings.exporting import ExportSettings
from tokenmill.flows.stages.heldout import held_out_files
from tokenmill.kinds import kind_of
from tokenmill.storage.refs import MAX_NAME_LENGTH, parse_ref
from tokenmill.storage.store.delivery import check_destination, deliver
from tokenmill.tasks.exporting import ExportDataset, ExportGguf, ExportText, ExportTokenizer
from tokenmill.tasks.steps import Step
from tokenmill.tokenizer.formats.export import replaced_pipeline

_FORMATS = {"dataset": (*DATASET_FORMATS, *TEXT_FORMATS), "tokenizer": TOKENIZER_FORMATS}


@recorded_flow("export")
def export(run: RunContext, settings: ExportSettings) -> ExportResult:
    """Write a dataset or a tokenizer in the format that another tool reads, and check it by reading it back."""
    options, kind = cut(settings, ExportOptions), "dataset" if settings.format in _FORMATS["dataset"] else "tokenizer"
    if settings.out:
        check_destination(Path(settings.out))
    named = parse_ref(settings.ref).kind if "/" in settings.ref else None
    if named in _FORMATS and named != kind:
        raise InputError(f"That format is for a {kind}. Export {settings.ref} as one of: {', '.join(_FORMATS[named])}.")
    source = run.use(settings.ref, kind)

    name_inputs = settings.format == "hf" and not settings.as_stored
    step: Step[Any] = ExportTokenizer(source.ref, source.artifact, options, name_inputs)
    if settings.format == "gguf":
        step = ExportGguf(source.ref, source.artifact, options, held_out_files(run, source))
    elif kind == "dataset":
        kind_of(source.details).require_documents(source.ref)
        step = (ExportText if settings.format in TEXT_FORMATS else ExportDataset)(source.ref, source.artifact, options)
    done = run.step(step)
    run.recorder.record_check(done.artifact.digest, "read back", True)
    if settings.out:
        if settings.holds_stored_config():
            run.warn(
                f"{settings.out} already has a tokenizer_config.json without model_input_names, so the export is as "
                "with --as-stored. To generate under transformers 4, remove that file and export again."
            )
        deliver(run.store, done.artifact, Path(settings.out))
        if settings.format == "hf":
            run.warn(*replaced_pipeline(Path(settings.out), run.store.folder(source.artifact)))

    suffix = f"-{settings.format}"
    name = source.name[: MAX_NAME_LENGTH - len(suffix)] + suffix
    version = run.publish("export", name, done.artifact, done.output, reused=done.reused)
    files = {file.name: file.sha256 for file in done.artifact.files}
    return ExportResult(
        source=VersionSummary.of(source), export=Exported(**vars(version), out=settings.out, files=files)
    )
