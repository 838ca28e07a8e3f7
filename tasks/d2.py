"""Verifying and registering D2 datasets, whoever wrote them."""

import os
import shutil
from pathlib import Path
from typing import Any

from tokenmill.distill.checks import Inspection, inspect_d2
from tokenmill.distill.format import MANIFEST
from tokenmill.errors import InputError
from tokenmill.storage.records import StepRecord
from tokenmill.storage.store.base import Store
from tokenmill.tasks.run import Run
from tokenmill.tasks.steps import Job, Output, artifact_of, run_job, step_task
from tokenmill.tasks.verifying import Verification

CHECK = "d2"


def verify_d2(manifest: Path) -> Verification:
    """List every violation, in the form that `verify` reports for any dataset."""
    problems = inspect_d2(manifest).problems
    return Verification([CHECK], [{"check": CHECK, "file": None, "document": None, "message": p} for p in problems])


def publish_d2(run: Run, step: StepRecord, name: str, *, reused: bool, **details: Any) -> dict[str, Any]:
    """Check the stored copy, and only then give it a version."""
    artifact = artifact_of(step)
    found = inspect_d2(run.store.folder(artifact))
    run.recorder.record_check(artifact.digest, CHECK, not found.problems, found.problems[:1])
    found.raise_problems()
    return run.publish("dataset", name, artifact, details={**found.details(), **details}, reused=reused)


@step_task
def copy_d2(store: Store, files: dict[str, Path]) -> Output:
    with store.scratch() as folder:
        for name, path in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name)
        return Output(store.put(folder))


def import_d2(run: Run, path: Path, name: str) -> dict[str, Any]:
    """Register the manifest and the files that it lists, byte for byte, so that its fingerprints stay."""
    found = inspect_d2(path)
    found.raise_problems()
    files = _files_to_copy(found)
    run.record_files(list(files.values()), domain="d2")
    job = Job("copy the D2 dataset", found.manifest_sha256, (files,))
    step = run_job(run, copy_d2, job, kind="dataset", label="Copying")
    return {"dataset": publish_d2(run, step, name, reused=step.reused)}


def _files_to_copy(found: Inspection) -> dict[str, Path]:
    folder = found.manifest.parent
    listed = {os.path.normpath(name): folder / name for name in sorted(found.files)}
    if outside := [name for name in listed if name.startswith("../")]:  # out of the folder and back in by its name
        raise InputError(f"{found.manifest}: {outside[0]} would not be found in a copy. Write it without '..'.")
    return {**listed, MANIFEST: found.manifest}
