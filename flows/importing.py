"""The `import` flow."""

import os
from dataclasses import replace
from pathlib import Path

from tokenmill.distill.checks import inspect_d2
from tokenmill.distill.format import MANIFEST
from tokenmill.errors import InputError
from tokenmill.flows.base import recorded_flow
from tokenmill.flows.context import RunContext
from tokenmill.flows.results import DatasetResult, TokenizerResult
from tokenmill.flows.settings.base import cut
from tokenmill.flows.settings.importing import ImportSettings
from tokenmill.flows.stages.verifying import publish_dataset
from tokenmill.kinds import D2, kind_at
from tokenmill.storage.records import Artifact, StoredFile
from tokenmill.storage.upkeep.arrivals import screen_d2
from tokenmill.tasks.importing import CopyD2, ImportTokenizer
from tokenmill.tasks.steps import Done
from tokenmill.tokenizer.details import TokenizerDetails
from tokenmill.tokenizer.formats.hub import download
from tokenmill.tokenizer.formats.importing import as_it_runs
from tokenmill.tokenizer.formats.sources import source_files
from tokenmill.tokenizer.options import ImportOptions


@recorded_flow("import")
def import_artifact(run: RunContext, settings: ImportSettings) -> TokenizerResult | DatasetResult:
    """Register an existing tokenizer, with the ids that its own library gives; or a D2 dataset."""
    path = download(settings.source, settings.revision) if settings.revision else Path(settings.source)
    if kind_at(path) is D2:
        return _import_d2(run, path, settings.name)
    done = convert_tokenizer(run, path, cut(settings, ImportOptions))
    run.record_agreement(done.artifact, done.output)
    details = as_it_runs(done.output, run.store.folder(done.artifact)) if done.reused else done.output
    details = replace(details, hub_id=settings.source if settings.revision else None, revision=settings.revision)
    return TokenizerResult(
        tokenizer=run.publish("tokenizer", settings.name, done.artifact, details, reused=done.reused)
    )


def convert_tokenizer(run: RunContext, path: Path, options: ImportOptions) -> Done[TokenizerDetails]:
    hashes = run.record_files(source_files(path), domain="(tokenizer)")
    named = {"" if file == path else file.name: sha256 for file, sha256 in hashes.items()}
    return run.step(ImportTokenizer(path, named, options))


def _import_d2(run: RunContext, path: Path, name: str) -> DatasetResult:
    """Register the manifest and the files that it lists."""
    found = inspect_d2(path)
    found.raise_problems()
    paths = {os.path.normpath(name): found.manifest.parent / name for name in sorted(found.files)}
    if outside := [name for name in paths if name.startswith("../")]:  # out of the folder and back in by its name
        raise InputError(f"{found.manifest}: {outside[0]} would not be found in a copy. Write it without '..'.")
    paths[MANIFEST] = found.manifest
    hashes = run.record_files(list(paths.values()), domain=D2.name)
    files, places = {name: hashes[path] for name, path in paths.items()}, {sha: path for path, sha in hashes.items()}
    whole = Artifact.of(StoredFile(name, sha256, paths[name].stat().st_size) for name, sha256 in files.items())
    screen_d2(run.registry, whole, lambda sha256: places[sha256].open("rb"), str(found.manifest))
    return publish_dataset(run, name, run.step(CopyD2(paths, files)), D2)
