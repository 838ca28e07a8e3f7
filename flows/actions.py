"""The flows for robot actions: `actions train` and `actions shard`."""

from tokenmill.errors import InputError
from tokenmill.flows.base import Result, recorded_flow
from tokenmill.flows.settings.actions import ActionShardSettings, ActionTrainSettings
from tokenmill.tasks.actions import scan_episodes, train_on_episodes
from tokenmill.tasks.run import Run, used_tokenizer
from tokenmill.tasks.sharding import shard_units
from tokenmill.tasks.steps import artifact_of


@recorded_flow("actions train")
def actions_train(run: Run, settings: ActionTrainSettings) -> Result:
    """Bin episodes of actions, and train a tokenizer on their cells."""
    step = train_on_episodes(run, scan_episodes(run, settings.episodes), settings)
    version = run.publish("tokenizer", settings.name, artifact_of(step), details=step.details, reused=step.reused)
    return {"tokenizer": version, "report": step.details["report"]}


@recorded_flow("actions shard")
def actions_shard(run: Run, settings: ActionShardSettings) -> Result:
    """Encode episodes into shards with an action tokenizer, and verify them."""
    tokenizer = run.use(settings.tokenizer, "tokenizer")
    if tokenizer.details.get("model_type") != "action-bpe":
        raise InputError(f"{tokenizer.ref} is a tokenizer for text. Make one with `tokenmill actions train`.")
    units = scan_episodes(run, settings.episodes).units
    result, _ = shard_units(
        run, units, tokenizer.artifact, settings, kind="actions", name=settings.name, dedup=settings.dedup
    )
    return used_tokenizer(tokenizer) | result
