"""The steps for robot actions: training a tokenizer on episodes, and encoding them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tokenmill import progress
from tokenmill.actions.dataset import ActionEncoder, describe_episodes
from tokenmill.actions.episodes import Episode, read_episodes
from tokenmill.actions.fitting import ActionDetails, fit_tokenizer
from tokenmill.actions.options import ActionTrainOptions, EpisodeOptions
from tokenmill.cleaning.takedowns import Takedowns
from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.tally import Tally
from tokenmill.io.files import JsonObject
from tokenmill.storage.records import Artifact
from tokenmill.storage.store.base import Store
from tokenmill.tasks.encoding import EncodedRange, ShardSpec
from tokenmill.tasks.steps import Declaration, Step, UnitStep, Unkeyed
from tokenmill.tasks.takedowns import open_takedowns


class Fitted(ActionDetails):
    inputs: dict[str, JsonObject] | None = None  # each file's counts, which the run records and the version does not


def permitted_episodes(
    files: Sequence[InputFile], reading: EpisodeOptions, takedowns: Takedowns, tally: Tally
) -> Iterator[Episode]:
    with progress.stage("Reading episodes", sum(file.size for file in files)) as advance:
        for file in files:
            episodes = list(read_episodes(file, reading))
            tally.read(file.sha256, len(episodes))
            if episodes and takedowns:
                listed = describe_episodes(episodes).adding(row=np.arange(len(episodes)))
                episodes = [episodes[row] for kept in takedowns.sift([listed], tally) for row in kept.array("row")]
            yield from episodes
            advance(file.size)


class TrainActions(Step[Fitted]):
    """It leaves no hashes by which a purge could find it. So the takedowns that name an episode are in its key."""

    declaration = Declaration("train-actions", 1, "train actions", "Training", kind="tokenizer")
    files: Sequence[InputFile]
    reading: EpisodeOptions
    options: ActionTrainOptions
    threads: Unkeyed[int]
    takedowns: tuple[Artifact, ...] = ()

    def run(self, store: Store, folder: Path) -> Fitted:
        tally = Tally()
        episodes = list(permitted_episodes(self.files, self.reading, open_takedowns(store, self.takedowns), tally))
        return Fitted(**vars(fit_tokenizer(folder, episodes, self.options, self.threads)), inputs=tally.per_file)


class EncodeEpisodes(UnitStep[EncodedRange]):
    declaration = Declaration("encode-episodes", 1, "shard {unit.name}", "Encoding")
    reading: EpisodeOptions
    spec: ShardSpec

    def read(self, store: Store, folder: Path, tally: Tally) -> EncodedRange:
        encoder = ActionEncoder(store.folder(self.spec.tokenizer), self.reading)
        return self.spec.write(folder, self.permitted(store, encoder.encode(self.unit, tally), tally), tally)
