"""The `verify` flow."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenmill.dataset.checking import Failure
from tokenmill.dataset.manifest import MANIFEST_FILE
from tokenmill.errors import InputError
from tokenmill.flows.base import recorded_flow
from tokenmill.flows.context import RunContext
from tokenmill.flows.results import DatasetCopy, VerifyResult, VersionSummary
from tokenmill.flows.settings.verifying import VerifySettings
from tokenmill.flows.stages.verifying import check_dataset, record_checks
from tokenmill.io.filesystems import download_folder
from tokenmill.io.hashing import sha256_file
from tokenmill.io.locations import is_url
from tokenmill.kinds import kind_at, kind_of
from tokenmill.storage.records import Version
from tokenmill.tasks.verifying import Checked


@recorded_flow("verify")
def verify(run: RunContext, settings: VerifySettings) -> VerifyResult:
    """Check every file and every document of a dataset, registered or copied."""
    is_place = is_url(settings.dataset) or settings.dataset.startswith(("/", "./", "../"))
    version = None if is_place else run.use(settings.dataset, "dataset", intact=False)
    location = run.store.address(version.digest) if version else _given(settings.dataset)
    with _local_manifest(run, location) as manifest:
        kind = kind_of(version.details) if version else kind_at(manifest)
        if version and not _is_registered(manifest, version):
            failure = Failure.at("hashes", MANIFEST_FILE, None, f"it is not the file registered as {version.ref}")
            checked = [Checked(checks=[], failures=[failure])]
        else:
            place = manifest.parent if manifest.name == MANIFEST_FILE else manifest
            checked = check_dataset(run, place, kind, deep=settings.deep)
    verification = vars(record_checks(run, checked, version.digest if version else None))
    if version:
        return VerifyResult(**verification, dataset=VersionSummary.of(version), kind=kind.name)
    return VerifyResult(**verification, dataset=DatasetCopy(path=settings.dataset))


def _is_registered(manifest: Path, version: Version) -> bool:
    """The manifest's hashes cover the other files, so it alone ties the folder to the registry."""
    recorded = [file.sha256 for file in version.artifact.files if file.name == MANIFEST_FILE]
    return manifest.is_file() and recorded == [sha256_file(manifest)]


def _given(location: str) -> str:
    """Refuse a path that is no dataset. A registered folder that is gone is a failed check instead."""
    if not is_url(location):
        path = Path(location)
        if not path.exists():
            raise InputError(f"{path}: no such folder. Give a dataset's folder, or a reference from `tokenmill ls`.")
        if path.is_file() and path.name != MANIFEST_FILE and kind_at(path).has_documents:
            raise InputError(f"{path}: not a dataset. Give the folder that holds {MANIFEST_FILE}.")
    return location


@contextmanager
def _local_manifest(run: RunContext, location: str) -> Iterator[Path]:
    if is_url(location):
        with run.store.scratch() as scratch:
            download_folder(location.removesuffix(MANIFEST_FILE), scratch)
            yield scratch / MANIFEST_FILE
        return
    path = Path(location)
    yield path if path.is_file() else path / MANIFEST_FILE
