"""The two flows of `actions`, for robot actions."""

from collections.abc import Sequence
from dataclasses import replace

from tokenmill.actions.dataset import ActionEncoder
from tokenmill.actions.episodes import SUFFIXES
from tokenmill.actions.options import MODEL_TYPE, ActionTrainOptions, EpisodeOptions
from tokenmill.corpus.inputs import Corpus, InputFile
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError, list_counts
from tokenmill.flows.base import recorded_flow
from tokenmill.flows.context import RunContext, used_tokenizer
from tokenmill.flows.results import BuildResult, TokenizerResult
from tokenmill.flows.settings.actions import ActionShardSettings, ActionTrainSettings
from tokenmill.flows.settings.base import cut
from tokenmill.flows.settings.corpus import DatasetPlan
from tokenmill.flows.stages.datasets import make_dataset, shard_spec
from tokenmill.flows.stages.reading import scan_corpus
from tokenmill.flows.stages.reruns import kept_tokenizer, use_kept, warn_of_moved_ids
from tokenmill.splits import SplitOptions
from tokenmill.storage.records import Artifact
from tokenmill.tasks.actions import EncodeEpisodes, TrainActions, permitted_episodes


@recorded_flow("actions train")
def actions_train(run: RunContext, settings: ActionTrainSettings) -> TokenizerResult:
    """Bin episodes of actions, and train a tokenizer on their cells."""
    reading, options = cut(settings, EpisodeOptions), cut(settings, ActionTrainOptions)
    if settings.on_rerun == "keep" and (kept := use_kept(run, settings.name, options, settings.model_fields_set)):
        return used_tokenizer(kept)
    files = sorted(_scan_episodes(run, settings.episodes).files, key=lambda file: (file.sha256, file.format))
    trained = run.step(TrainActions(files, reading, options, run.workers, _takedowns_met(run, files, reading)))
    details = replace(trained.output, inputs=None)
    run.recorder.record_input_counts(trained.output.inputs or {})
    run.recorder.record_check(trained.artifact.digest, "round_trip", True, {"episodes": details.report["episodes"]})
    previous = kept_tokenizer(run.registry, settings.name)
    version = run.publish("tokenizer", settings.name, trained.artifact, details, reused=trained.reused)
    if previous and version.new_version:
        warn_of_moved_ids(run, previous, version.ref, trained.artifact)
    return TokenizerResult(tokenizer=version, report=details.report)


@recorded_flow("actions shard")
def actions_shard(run: RunContext, settings: ActionShardSettings) -> BuildResult:
    """Encode episodes into shards with an action tokenizer, and verify them."""
    reading = cut(settings, EpisodeOptions)
    plan = DatasetPlan(settings.name, cut(settings, SplitOptions), settings.shard_tokens, settings.dedup)
    tokenizer = run.use(settings.tokenizer, "tokenizer")
    if tokenizer.details.get("model_type") != MODEL_TYPE:
        raise InputError(f"{tokenizer.ref} is a tokenizer for text. Make one with `tokenmill actions train`.")
    corpus = _scan_episodes(run, settings.episodes)
    spec = shard_spec("actions", ActionEncoder(run.store.folder(tokenizer.artifact), reading), tokenizer.artifact, plan)
    parts = run.steps(EncodeEpisodes(unit, reading, spec) for unit in corpus.units)
    return BuildResult.of(used_tokenizer(tokenizer), make_dataset(run, corpus, parts, spec, plan))


def _takedowns_met(run: RunContext, files: Sequence[InputFile], reading: EpisodeOptions) -> tuple[Artifact, ...]:
    tally = Tally()
    if run.takedowns and not sum(1 for _ in permitted_episodes(files, reading, run.takedowns, tally)):
        raise InputError(f"No episode is left to learn from ({list_counts(tally.dropped)}). Check the inputs.")
    run.executor.note_takedowns(tally.takedowns)
    return tuple(listing for listing in run.executor.standing.lists if listing.digest in tally.takedowns)


def _scan_episodes(run: RunContext, paths: Sequence[str]) -> Corpus:
    """A file is never shared among tasks, since an episode's rows may lie anywhere in it."""
    return Corpus.of(replace(file, ranges=()) for file in scan_corpus(run, paths, suffixes=SUFFIXES).files)
