"""The table of flows. Commands, recipes, deployments and `reproduce` all come from it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tokenmill.imports import load

if TYPE_CHECKING:
    from tokenmill.flows.base import RecordedFlow
    from tokenmill.flows.settings.base import FlowSettings


@dataclass(frozen=True)
class FlowEntry:
    """Names a flow and its settings without importing either."""

    module: str  # its name in both tokenmill.flows and tokenmill.flows.settings
    function: str
    settings: str
    summary: str

    def load_flow(self) -> "RecordedFlow":
        flow: RecordedFlow = load(f"tokenmill.flows.{self.module}:{self.function}")
        return flow

    def load_settings(self) -> "type[FlowSettings]":
        settings: type[FlowSettings] = load(f"tokenmill.flows.settings.{self.module}:{self.settings}")
        return settings


FLOWS = {
    "build": FlowEntry("building", "build", "BuildSettings", "Sample, train, shard and verify."),
    "train": FlowEntry("training", "train", "TrainSettings", "Sample a corpus and train a tokenizer."),
    "shard": FlowEntry("sharding", "shard", "ShardSettings", "Encode a corpus into verified shards."),
    "compare": FlowEntry("comparing", "compare", "CompareSettings", "Measure tokenizers on the same held-out text."),
    "grow": FlowEntry("growing", "grow", "GrowSettings", "Add tokens; every existing id stays."),
    "contribute": FlowEntry("contributing", "contribute", "ContributeSettings", "Write word counts for grow --from."),
    "verify": FlowEntry("verifying", "verify", "VerifySettings", "Check a dataset, registered or copied."),
    "import": FlowEntry(
        "importing", "import_artifact", "ImportSettings", "Register an existing tokenizer, or a dataset's folder."
    ),
    "actions train": FlowEntry(
        "actions",
        "actions_train",
        "ActionTrainSettings",
        "Train a tokenizer on episodes of robot actions.",
    ),
    "actions shard": FlowEntry(
        "actions", "actions_shard", "ActionShardSettings", "Encode episodes into verified shards."
    ),
    "export": FlowEntry("exporting", "export", "ExportSettings", "Write a dataset or tokenizer for another tool."),
    "distill": FlowEntry("distilling", "distill", "DistillSettings", "Store a teacher model's outputs as shards."),
    "reproduce": FlowEntry(
        "reproducing", "reproduce", "ReproduceSettings", "Make a version again, with no reuse, and compare digests."
    ),
    "audit": FlowEntry("auditing", "audit", "AuditSettings", "Check the store against the registry."),
    "mix": FlowEntry("mixing", "mix", "MixSettings", "Blend datasets, or one dataset's domains, by tokens."),
    "run": FlowEntry("running", "run_pipeline", "PipelineSettings", "Run a pipeline: several flows from one file."),
}
