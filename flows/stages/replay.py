"""Holding a repeated run's inputs against those of the recorded one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, TypeVar

from tokenmill import progress
from tokenmill.corpus.inputs import InputFile
from tokenmill.errors import InputError
from tokenmill.flows.results import InputDifference
from tokenmill.pairing import pair_off
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.records import Artifact, Input, ReadFile, StepRecord, Version, is_corpus

F = TypeVar("F", bound=ReadFile)

_NOTICES = 100

_EXPLANATIONS = {
    "changed": "has changed",
    "missing": "is missing",
    "added": "is new",
    "left_out": "is new, and is left out",
}

# From the surest sign that two files are the same input to the weakest.
_LIKENESSES = (
    lambda file: (file.sha256, file.domain),
    lambda file: file.sha256,
    lambda file: file.location,
    lambda file: PurePosixPath(file.location).parts[-2:],
    lambda file: PurePosixPath(file.location).name,
)


class RemadeError(Exception):
    """Ends a repeated flow once it has made the version in question: a tokenizer's proof needs no shards."""


class ReplayRecorder(Recorder):
    """Announces each input that differs as soon as it is hashed, which is before the first step runs."""

    def expect(self, version: Version, recorded: Sequence[Input]) -> None:
        self._version = version
        self.differences: list[InputDifference] = []
        self._expected = list(recorded)
        self._settled = self._has_read = False

    def select(self, files: Sequence[InputFile]) -> list[InputFile]:
        """Keep the corpus files that the record has, in its order and domains: a corpus may have grown or moved."""
        corpus = [file for file in self._expected if is_corpus(file)]
        pairs, _, new = _match(corpus, files)
        if not pairs:
            raise InputError("None of the recorded input files is there.")
        others = {file.sha256 for file in self._expected}
        for file in new:
            if file.sha256 not in others:
                self._note("left_out", None, file)
        found = {id(recorded): replace(file, domain=recorded.domain) for recorded, file in pairs}
        return [found[id(recorded)] for recorded in corpus if id(recorded) in found]

    def record_inputs(self, files: Iterable[ReadFile]) -> None:
        listed = list(files)
        self._has_read |= bool(listed)
        pairs, self._expected, new = _match(self._expected, listed)
        for recorded, file in pairs:
            if recorded.sha256 != file.sha256:
                self._note("changed", recorded, file)
        for file in new:
            self._note("added", None, file)
        super().record_inputs(listed)

    def reuse(self, names: Mapping[str, str], accept: Callable[[StepRecord], bool] = bool) -> dict[str, StepRecord]:
        """Called before any step runs. Only the blank tokenizer's comes before the inputs."""
        if self._has_read:
            self.settle()
        return super().reuse(names, accept)

    def publish(self, kind: str, name: str, artifact: Artifact, **options: Any) -> tuple[Version, bool]:
        published = super().publish(kind, name, artifact, **options)
        if (kind, name) == (self._version.kind, self._version.name):
            raise RemadeError
        return published

    def settle(self) -> None:
        """Name the recorded inputs that have not turned up."""
        if not self._settled:
            self._settled = True
            for file in self._expected:
                self._note("missing", file, None)

    def _note(self, change: str, recorded: Input | None, found: ReadFile | None) -> None:
        file = found or recorded
        assert file is not None
        then, now = (each.sha256 if each else None for each in (recorded, found))
        self.differences.append(InputDifference(location=file.location, change=change, recorded=then, found=now))
        if len(self.differences) <= _NOTICES:
            progress.notice(f"The input {file.location} {_EXPLANATIONS[change]}.")
        elif len(self.differences) == _NOTICES + 1:
            progress.notice("More inputs differ; --json lists them all.")


def _match(recorded: Sequence[Input], found: Sequence[F]) -> tuple[list[tuple[Input, F]], list[Input], list[F]]:
    pairs, missing, new = [], list(recorded), list(found)
    for likeness in _LIKENESSES:
        if missing and new:
            more, missing, new = pair_off(missing, new, likeness)
            pairs += more
    return pairs, missing, new
