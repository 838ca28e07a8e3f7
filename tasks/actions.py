"""Finding episode files, and training an action tokenizer on them."""

from collections.abc import Sequence
from dataclasses import replace

from tokenmill import progress
from tokenmill.actions.episodes import SUFFIXES, read_episodes
from tokenmill.actions.fitting import fit_tokenizer
from tokenmill.actions.options import ActionTrainOptions, EpisodeOptions
from tokenmill.corpus.inputs import Corpus, InputFile
from tokenmill.corpus.tally import Tally
from tokenmill.options import Options
from tokenmill.storage.records import StepRecord
from tokenmill.storage.store.base import Store
from tokenmill.tasks.reading import scan_corpus
from tokenmill.tasks.run import Run
from tokenmill.tasks.steps import Job, Output, artifact_of, run_job, step_task


def scan_episodes(run: Run, paths: Sequence[str]) -> Corpus:
    """A file is never shared among tasks, since an episode's rows may lie anywhere in it."""
    return Corpus.of(replace(file, ranges=()) for file in scan_corpus(run, paths, suffixes=SUFFIXES).files)


@step_task
def train_action_tokenizer(
    store: Store, files: Sequence[InputFile], reading: EpisodeOptions, options: ActionTrainOptions, threads: int
) -> Output:
    episodes, tally = [], Tally()
    with progress.stage("Reading episodes", sum(file.size for file in files)) as advance:
        for file in files:
            episodes += (found := list(read_episodes(file, reading)))
            tally.read(file.sha256, len(found))
            advance(file.size)
    with store.scratch() as folder:
        details = fit_tokenizer(folder, episodes, options, threads)
        return Output(store.put(folder), {**details, "inputs": tally.per_file})


def train_on_episodes(run: Run, corpus: Corpus, settings: Options) -> StepRecord:
    """Return the step of a tokenizer that has given back every episode's cells."""
    reading, options = EpisodeOptions.of(settings), ActionTrainOptions.of(settings)
    files = sorted(corpus.files, key=lambda file: (file.sha256, file.format))
    identity = [[(file.sha256, file.format) for file in files], reading.model_dump(), options.model_dump()]
    job = Job("train actions", identity, (files, reading, options, run.workers))
    step = run_job(run, train_action_tokenizer, job, kind="tokenizer", label="Training")
    details = dict(step.details)
    run.recorder.record_input_counts(details.pop("inputs"))
    run.recorder.record_check(artifact_of(step).digest, "round_trip", True, {"episodes": details["report"]["episodes"]})
    for warning in details.pop("warnings"):
        run.warn(warning)
    return replace(step, details=details)
