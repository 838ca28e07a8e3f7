"""Importing a tokenizer as a step."""

from pathlib import Path

from tokenmill.storage.records import StepRecord
from tokenmill.storage.store.base import Store
from tokenmill.tasks.run import Run
from tokenmill.tasks.steps import Job, Output, artifact_of, run_job, step_task
from tokenmill.tokenizer.engine import open_engine
from tokenmill.tokenizer.formats.importing import import_tokenizer
from tokenmill.tokenizer.formats.sources import source_files
from tokenmill.tokenizer.history import growth_details
from tokenmill.tokenizer.options import ImportOptions


@step_task
def convert_tokenizer(store: Store, path: Path, options: ImportOptions) -> Output:
    with store.scratch() as folder:
        details = import_tokenizer(path, folder, options)
        details |= growth_details(folder, open_engine(folder).model)
        return Output(store.put(folder), details)


def import_files(run: Run, path: Path, options: ImportOptions) -> StepRecord:
    hashes = run.record_files(source_files(path), domain="(tokenizer)")
    # In a folder, a file's name says what it is for.
    files = {"" if file == path else file.name: sha256 for file, sha256 in hashes.items()}
    job = Job("import the tokenizer", [files, options.model_dump(mode="json")], (path, options))
    packages = ("sentencepiece", "tokenizers", "transformers")
    step = run_job(run, convert_tokenizer, job, kind="tokenizer", label="Importing", packages=packages)
    run.recorder.record_check(artifact_of(step).digest, "agreement", True, step.details["agreement"])
    return step
