"""Datasets on the Hugging Face hub: hf://datasets/OWNER/NAME[@REVISION][/PATH or glob]."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any, TypeVar
from urllib.parse import unquote

from tokenmill.corpus.found import MAGIC, fixed_part
from tokenmill.errors import InputError
from tokenmill.imports import require
from tokenmill.io import web
from tokenmill.io.downloads import WebFile
from tokenmill.io.locations import HUB_DATASETS, redact

T = TypeVar("T")

_PARTS = re.compile(r"([\w.-]+/[\w.-]+)(?:@(refs/(?:convert/[\w.-]+|pr/\d+)|[^/]+))?(?:/(.*))?", re.DOTALL)
_COMMIT = re.compile(r"[0-9a-f]{40}")


@dataclass(frozen=True)
class HubPath:
    repository: str
    revision: str | None
    path: str

    @classmethod
    def parse(cls, url: str) -> "HubPath":
        if not (parts := _PARTS.fullmatch(url.removeprefix(HUB_DATASETS))):
            raise InputError(f"{redact(url)}: write a dataset as {HUB_DATASETS}OWNER/NAME[@REVISION][/PATH].")
        return cls(parts[1], parts[2], (parts[3] or "").strip("/"))

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return f"{HUB_DATASETS}{self.repository}{revision}/{self.path}".rstrip("/")

    def pinned(self) -> "HubPath":
        """Replace a branch or a tag by the commit that it is at now."""
        if _COMMIT.fullmatch(self.revision or ""):
            return self
        options = {"revision": self.revision and unquote(self.revision), "timeout": web.SILENCE_SECONDS}
        info = self._ask(lambda hub: hub.HfApi().dataset_info(self.repository, expand=["sha"], **options))
        return replace(self, revision=info.sha)

    def files(self) -> tuple[str, dict[str, WebFile]]:
        """Return the folder from which domains count, and the files at the commit, by their paths in the dataset."""
        with suppress(web.MissingError):  # a file, or nothing
            if not MAGIC.search(self.path):
                return self.path, self._list(self.path, recursive=True)
        is_pattern = bool(MAGIC.search(self.path))
        top = fixed_part(self.path).rstrip("/") if is_pattern else self.path.rpartition("/")[0]
        try:
            files = self._list(top, recursive=is_pattern)
        except web.MissingError:
            return top, {}
        if self.path in files:
            return self.path.rpartition("/")[0], {self.path: files[self.path]}
        if inside := {name: file for name, file in files.items() if name.startswith(f"{self.path}/")}:
            return self.path, inside  # a folder such as "corpus [2024]"
        return top, {name: files[name] for name in _matching(files, self.path)}

    def _list(self, folder: str, *, recursive: bool) -> dict[str, WebFile]:
        def listing(hub: Any) -> dict[str, WebFile]:
            at = {"repo_type": "dataset", "revision": self.revision}
            return {
                entry.path: WebFile(
                    str(replace(self, path=entry.path)),
                    hub.hf_hub_url(self.repository, entry.path, **at),
                    entry.size,
                    f"sha256:{entry.lfs.sha256}" if entry.lfs else f"git:{entry.blob_id}",
                )
                for entry in hub.HfApi().list_repo_tree(self.repository, folder, recursive=recursive, **at)
                if isinstance(entry, hub.hf_api.RepoFile)
            }

        return self._ask(listing)

    def _ask(self, question: Callable[[Any], T]) -> T:
        hub, errors = require("huggingface_hub", extra="hf"), require("huggingface_hub.errors", extra="hf")
        try:
            return web.persist(str(self), lambda: question(hub))
        except errors.OfflineModeIsEnabled:
            raise InputError(f"{self}: HF_HUB_OFFLINE forbids asking the hub. Unset it.") from None
        except errors.HFValidationError as error:
            raise InputError(f"{self}: not a dataset's name. {error}") from None


def _matching(names: Iterable[str], pattern: str) -> list[str]:
    """As on a disk, a folder that matches brings its files, unless the pattern descends by itself."""
    from fsspec.utils import glob_translate

    matches = re.compile(glob_translate(pattern)).match
    if "**" in pattern:
        return list(filter(matches, names))
    return [name for name in names if any(matches(str(path)) for path in (name, *PurePosixPath(name).parents[:-1]))]
