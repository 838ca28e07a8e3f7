"""The steps for robot actions: training a tokenizer on episodes, and encoding them."""

from collections.abc import Sequence
from pathlib import Path

from tokenmill import progress
from tokenmill.actions.dataset import ActionEncoder
from tokenmill.actions.episodes import read_episodes
from tokenmill.actions.fitting import ActionDetails, fit_tokenizer
from tokenmill.actions.options import ActionTrainOptions, EpisodeOptions
from tokenmill.corpus.inputs import InputFile, Unit
from tokenmill.corpus.tally import Tally
from tokenmill.io.files import JsonObject
from tokenmill.storage.store.base import Store
from tokenmill.tasks.encoding import EncodedRange, ShardSpec
from tokenmill.tasks.steps import Declaration, Step, Unkeyed


class Fitted(ActionDetails):
    inputs: dict[str, JsonObject] | None = None  # each file's counts, which the run records and the version does not


class TrainActions(Step[Fitted]):
    declaration = Declaration("train-actions", 1, "train actions", "Training", kind="tokenizer")
    files: Sequence[InputFile]
    reading: EpisodeOptions
    options: ActionTrainOptions
    threads: Unkeyed[int]

    def run(self, store: Store, folder: Path) -> Fitted:
        episodes, tally = [], Tally()
        with progress.stage("Reading episodes", sum(file.size for file in self.files)) as advance:
            for file in self.files:
                episodes += (found := list(read_episodes(file, self.reading)))
                tally.read(file.sha256, len(found))
                advance(file.size)
        return Fitted(**vars(fit_tokenizer(folder, episodes, self.options, self.threads)), inputs=tally.per_file)


class EncodeEpisodes(Step[EncodedRange]):
    declaration = Declaration("encode-episodes", 1, "shard {unit.name}", "Encoding")
    unit: Unit
    reading: EpisodeOptions
    spec: ShardSpec

    def run(self, store: Store, folder: Path) -> EncodedRange:
        encoder, tally = ActionEncoder(store.folder(self.spec.tokenizer), self.reading), Tally()
        return self.spec.write(folder, encoder.encode(self.unit, tally), tally)

    def size(self) -> int:
        return self.unit.size
