"""What each flow returns. As JSON, these are what the public flows return and `--json` prints: no key may ever go."""

from __future__ import annotations

from dataclasses import field
from typing import TYPE_CHECKING, ClassVar, Generic, Literal, TypeVar

from tokenmill.json_records import Details, JsonRecord

if TYPE_CHECKING:
    from tokenmill.cleaning.funnel import Funnel
    from tokenmill.compare.gate import Verdict
    from tokenmill.compare.measure import Measurement
    from tokenmill.compare.options import Metric
    from tokenmill.compare.ranking import Lead
    from tokenmill.corpus.passed_over import PassedOver
    from tokenmill.dataset.checking import Failure
    from tokenmill.dataset.details import DatasetDetails
    from tokenmill.io.files import JsonObject
    from tokenmill.storage.records import Version
    from tokenmill.storage.upkeep.audit import Audit
    from tokenmill.tasks.sampling import DomainShare
    from tokenmill.tokenizer.details import Growth, TokenizerDetails

D = TypeVar("D", bound=Details, covariant=True)


class UnreadPart(JsonRecord):
    """What `--on-bad-record skip` passed over in one piece: from `record` to `last`, or else to the file's end."""

    file: str
    record: int
    last: int | None
    bytes: int | None


class AliasMove(JsonRecord):
    alias: str
    ref: str
    previous: str | None


class FlowResult(JsonRecord):
    """With `passed` false, a run is recorded and then raises a CheckError with `message`."""

    run: str = ""
    warnings: list[str] = field(default_factory=list)
    passed: bool | None = None
    message: str | None = None
    dropped: dict[str, int] | None = None
    repaired: dict[str, int] | None = None
    unread: list[UnreadPart] | None = None
    moved: list[AliasMove] | None = None
    passed_over: dict[str, PassedOver] | None = None
    funnel: dict[str, Funnel] | None = None
    languages: dict[str, int] | None = None


class VersionSummary(JsonRecord):
    ref: str
    digest: str
    path: str

    @staticmethod
    def of(version: Version) -> VersionSummary:
        return VersionSummary(ref=version.ref, digest=version.digest, path=version.path)


class Published(VersionSummary, Generic[D]):
    """`new_version` is None for a version that the run only used."""

    inline: ClassVar = ("details",)
    details: D
    reused: bool
    new_version: bool | None = None


class SampleSummary(JsonRecord):
    digest: str
    domains: dict[str, DomainShare]
    reused: bool


class Gate(JsonRecord):
    alias: str
    candidate: str
    current: str | None
    max_regression: float
    domains: dict[str, Verdict]
    metric: Metric = "bytes_per_token"
    promoted: bool = False
    reason: str = ""


class TokenizerResult(FlowResult):
    """Of `train`, `grow`, `import` and `actions train`. With several `sizes`, `tokenizer` is the last."""

    tokenizer: Published[TokenizerDetails]
    sample: SampleSummary | None = None
    sizes: list[Published[TokenizerDetails]] | None = None
    growth: Growth | None = None
    report: JsonObject | None = None
    gate: Gate | None = None


class CheckOutcome(JsonRecord):
    name: str
    passed: bool


class Verification(FlowResult):
    checks: list[CheckOutcome]
    failures: list[Failure]


class Ranges(JsonRecord):
    total: int
    encoded: int


class DatasetResult(Verification):
    """Of `mix`, and of importing D2. A dataset that fails verification gets no version."""

    dataset: Published[DatasetDetails] | None = None
    ranges: Ranges | None = None
    typed_control_tokens: dict[str, int] | None = None


class BuildResult(DatasetResult, TokenizerResult):
    """Of `build`, `shard` and `actions shard`."""

    @staticmethod
    def of(tokenizer: TokenizerResult, dataset: DatasetResult) -> BuildResult:
        return BuildResult(**vars(tokenizer) | vars(dataset))


class ShardReuse(JsonRecord):
    total: int
    reused: int


class DistillResult(DatasetResult):
    source: VersionSummary
    disk_bytes: int
    shards: ShardReuse
    truncated: int


class DatasetCopy(JsonRecord):
    path: str


class VerifyResult(Verification):
    dataset: VersionSummary | DatasetCopy
    kind: str | None = None


class Exported(Published[Details]):
    out: str | None
    files: dict[str, str]


class ExportResult(FlowResult):
    source: VersionSummary
    export: Exported


class Compared(VersionSummary):
    inline: ClassVar = ("figures",)
    figures: Measurement


class CompareResult(FlowResult):
    tokenizers: list[Compared]
    not_held_out: list[str]
    html: str | None
    verdicts: list[Lead] = field(default_factory=list)


class ContributionSummary(JsonRecord):
    path: str
    sha256: str
    parent: str
    source: str
    min_count: int
    words: int
    withheld_words: int
    withheld_share: float


class ContributeResult(FlowResult):
    contribution: ContributionSummary


class Difference(JsonRecord):
    recorded: str | None
    found: str | None


class InputDifference(Difference):
    location: str
    change: str


class Divergence(JsonRecord):
    step: str
    kind: str
    recorded: str | None
    reproduced: str


class ReproduceResult(FlowResult):
    """`corrections` says what has been put right, in the run's steps, since the release that made it.

    It also names the takedowns that stand in the way.
    """

    ref: str
    digest: str
    reproduced: str | None
    inputs: list[InputDifference]
    packages: dict[str, Difference]
    steps: int
    diverged: Divergence | None
    corrections: list[str]


class PipelineResult(FlowResult):
    """`folders` are those that were filled or replaced. After a step that has not passed, no other is run."""

    steps: dict[str, FlowResult]
    folders: list[str] = field(default_factory=list)
    lock: str | None = None


class Forecast(JsonRecord):
    flow: str
    action: Literal["run", "reuse"]
    reasons: list[str]


class ForecastResult(FlowResult):
    """Of `run --dry-run`."""

    steps: dict[str, Forecast]


class AuditResult(FlowResult):
    inline: ClassVar = ("audit",)
    audit: Audit
