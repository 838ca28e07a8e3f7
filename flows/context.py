"""What the stages of one run share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from tokenmill.cleaning.funnel import Funnel
from tokenmill.cleaning.takedowns import Takedowns
from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.passed_over import Addresses
from tokenmill.corpus.tally import Tally
from tokenmill.errors import CheckError
from tokenmill.flows.results import AliasMove, Published, TokenizerResult, UnreadPart, VersionSummary
from tokenmill.io.downloads import Downloads
from tokenmill.io.hashing import sha256_file
from tokenmill.io.spread import Spread
from tokenmill.json_records import Details, to_json
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.records import Artifact, Input, Version
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.base import Store
from tokenmill.storage.upkeep.aliases import Move, move_aliases
from tokenmill.tasks.steps import Done, Output, Step
from tokenmill.tasks.takedowns import open_takedowns
from tokenmill.tokenizer.details import TokenizerDetails

if TYPE_CHECKING:  # a dry run imports no Prefect
    from tokenmill.flows.stages.reading import Scans
    from tokenmill.tasks.executor import Executor

D = TypeVar("D", bound=Details)


@dataclass(frozen=True)
class InPipeline:
    """What a pipeline tells the run of one of its steps."""

    run: "RunContext"  # the pipeline's own, whose registry, task runner, downloads and hashes its steps share
    key: str
    pins: Mapping[str, str]
    in_background: Callable[[Callable[[], None]], None]  # for its report, which the next step need not wait for
    select: Callable[[Sequence[InputFile]], list[InputFile]] = list
    locked: Mapping[str, str] | None = None  # "kind/name" -> the only digest that may be registered

    def join(self, run: "RunContext") -> "RunContext":
        """Link a step's run to the pipeline's, and return it with what the two share."""
        self.run.recorder.record_subflow(self.key, run.recorder.id)
        return replace(
            run, pins=self.pins, select=self.select, downloads=self.run.downloads, scans=self.run.scans, pipeline=self
        )


IN_PIPELINE: ContextVar[InPipeline | None] = ContextVar("in_pipeline", default=None)


@dataclass
class RunContext:
    """Lives in the flow's process. Steps get only the store, so they can run on a machine with no registry."""

    registry: Registry
    recorder: Recorder
    executor: "Executor"
    workers: int  # threads on this machine
    trust_etags: bool = True
    pins: Mapping[str, str] = field(default_factory=dict)  # what references mean in a repeated run or a pipeline
    select: Callable[[Sequence[InputFile]], list[InputFile]] = list  # the corpus files to read, likewise
    recorded_inputs: Sequence[Input] = ()  # what it read then
    warnings: list[str] = field(default_factory=list)
    unread: list[UnreadPart] = field(default_factory=list)
    moved: list[AliasMove] = field(default_factory=list)
    downloads: Downloads | None = None
    passed_over: dict[str, set[str]] | None = None  # addresses by reason, once a corpus has been listed
    funnel: dict[str, Funnel] | None = None  # of the last stage that read the corpus
    languages: dict[str, int] | None = None  # of the documents that it kept, with --language
    recorded_filter: str | None = None  # the source of a repeated run's Python filter
    scans: "Scans | None" = None  # kept only in a pipeline, whose steps may read the same files
    pipeline: InPipeline | None = None

    @property
    def store(self) -> Store:
        return self.registry.store

    @property
    def spread(self) -> Spread:
        """For reading many files outside a step. On Dask the workers do that too."""
        return self.recorder.spread

    @property
    def takedowns(self) -> Takedowns:
        """For what reads documents outside a step."""
        return open_takedowns(self.store, self.executor.standing.lists)

    def step(self, step: Step[Output]) -> Done[Output]:
        return self.executor.run([step])[0]

    def steps(self, steps: Iterable[Step[Output]]) -> list[Done[Output]]:
        """Run steps of one kind side by side, apart from those that can be reused."""
        return self.executor.run(list(steps))

    def warn(self, *texts: str) -> None:
        self.warnings[:] = dict.fromkeys([*self.warnings, *texts])

    def report_reading(self, tally: Tally, files: Sequence[InputFile]) -> None:
        """Pass on what a reading of these files left out. A run may read them twice, and says it once."""
        self.warn(*tally.warnings(files), *self.executor.standing.warnings(tally, files))
        self.executor.note_takedowns(tally.takedowns)
        places = {file.sha256: file.location for file in files} if tally.unread else {}
        parts = [UnreadPart(file=places[p.source], record=p.number, last=p.last, bytes=p.size) for p in tally.unread]
        self.unread[:] = dict.fromkeys([*self.unread, *parts])

    def pass_over(self, addresses: Addresses) -> None:
        self.passed_over = self.passed_over or {}
        for reason, each in addresses.items():
            self.passed_over.setdefault(reason, set()).update(each)

    def record_files(self, paths: Sequence[Path], *, domain: str) -> dict[Path, str]:
        """Record local files that are no corpus as inputs, and return their hashes."""
        with ThreadPoolExecutor(self.workers) as pool:
            hashes = dict(zip(paths, pool.map(sha256_file, paths), strict=True))
        files = (InputFile(str(path), "", domain, sha256, path.stat().st_size) for path, sha256 in hashes.items())
        self.recorder.record_inputs(files)
        return hashes

    def use(self, ref: str, kind: str | None = None, *, intact: bool = True) -> Version:
        """Resolve a reference, and record what it meant. A damaged version is refused unless `intact` is off."""
        return self.recorder.use(self.pins.get(ref, ref), kind, intact=intact, given=ref)

    def move_aliases(self, moves: Sequence[Move]) -> None:
        """Make all the moves or none, and note for the result those that changed something."""
        for move, previous in zip(moves, move_aliases(self.registry, moves), strict=True):
            if previous != move.ref:
                self.moved.append(AliasMove(alias=move.alias, ref=move.ref, previous=previous))

    def record_agreement(self, tokenizer: Artifact, details: TokenizerDetails) -> None:
        self.recorder.record_check(tokenizer.digest, "agreement", True, to_json(details.agreement))

    def publish(
        self, kind: str, name: str, artifact: Artifact, details: D, *, reused: bool, expect_latest: int | None = None
    ) -> Published[D]:
        """Give an artifact its version, and pass on its warnings."""
        locked = self.pipeline.locked if self.pipeline else None
        if locked is not None and (expected := locked.get(f"{kind}/{name}", "no such version")) != artifact.digest:
            raise CheckError(f"{kind}/{name} came out as {artifact.digest}, and the lock file has {expected}.")
        self.warn(*details.warnings or ())
        details = replace(details, warnings=None)
        version, created = self.recorder.publish(
            kind, name, artifact, details=to_json(details), expect_latest=expect_latest
        )
        return Published(**vars(VersionSummary.of(version)), details=details, reused=reused, new_version=created)


def used_tokenizer(version: Version) -> TokenizerResult:
    """Return a result's part for a tokenizer that the run did not make."""
    details = TokenizerDetails(vocab_size=version.details["vocab_size"])
    return TokenizerResult(tokenizer=Published(**vars(VersionSummary.of(version)), details=details, reused=True))
