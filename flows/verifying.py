"""The `verify` flow."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenmill.dataset.manifest import MANIFEST_FILE
from tokenmill.dataset.verify import Failure
from tokenmill.distill.checks import is_d2
from tokenmill.errors import InputError
from tokenmill.flows.base import Result, recorded_flow
from tokenmill.flows.settings.verifying import VerifySettings
from tokenmill.io.hashing import sha256_file
from tokenmill.io.locations import download_folder, is_url
from tokenmill.storage.records import Version
from tokenmill.tasks.d2 import verify_d2
from tokenmill.tasks.run import Run, summarize
from tokenmill.tasks.verifying import Verification, verify_dataset


@recorded_flow("verify")
def verify(run: Run, settings: VerifySettings) -> Result:
    """Check every file and every document of a dataset, registered or copied."""
    is_place = is_url(settings.dataset) or settings.dataset.startswith(("/", "./", "../"))
    version = None if is_place else run.use(settings.dataset, "dataset", intact=False)
    location = run.store.address(version.digest) if version else _given(settings.dataset)
    with _local_manifest(run, location) as manifest:
        if version and not _is_registered(manifest, version):
            failure = Failure("hashes", MANIFEST_FILE, None, f"it is not the file registered as {version.ref}")
            verification = Verification([], [failure.to_json()])
        elif is_d2(manifest):
            verification = verify_d2(manifest)
        else:
            verification = verify_dataset(run, manifest.parent, deep=settings.deep)
    outcome = verification.record(run, version.digest if version else None)
    return {"dataset": summarize(version) if version else {"path": settings.dataset}, **outcome}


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
        if path.is_file() and path.name != MANIFEST_FILE and not is_d2(path):
            raise InputError(f"{path}: not a dataset. Give the folder that holds {MANIFEST_FILE}.")
    return location


@contextmanager
def _local_manifest(run: Run, location: str) -> Iterator[Path]:
    if is_url(location):
        with run.store.scratch() as scratch:
            download_folder(location.removesuffix(MANIFEST_FILE), scratch)
            yield scratch / MANIFEST_FILE
        return
    path = Path(location)
    yield path if path.is_file() else path / MANIFEST_FILE
