"""The takedowns that stand, as a run must honour them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from tokenmill import progress
from tokenmill.arrays.documents import as_keys, is_among
from tokenmill.arrays.hash_sets import NO_KEYS, hex_of, keys_of
from tokenmill.arrays.ragged import Array
from tokenmill.cleaning.takedowns import TAKEDOWN, read_list
from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.tally import Tally
from tokenmill.errors import CheckError, InputError
from tokenmill.storage.db.artifacts import end_artifacts, held_among, load_artifacts, with_state
from tokenmill.storage.db.database import Connection
from tokenmill.storage.db.takedowns import load_erasures
from tokenmill.storage.integrity import intact_objects
from tokenmill.storage.records import PART, Artifact, Takedown
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.base import object_key
from tokenmill.storage.store.tables import open_table, table_files
from tokenmill.storage.upkeep.removal import other_registries, sweep_loose_files


def lists_of(registry: Registry, takedowns: Sequence[Takedown]) -> list[Artifact]:
    """Return their lists of hashes. A damaged one stops the work, since it would let documents back in."""
    numbers = {takedown.digest: takedown.number for takedown in takedowns if takedown.digest}
    lists = list(registry.database.read(load_artifacts, numbers).values())
    intact = intact_objects(registry.database, registry.store, [f.sha256 for each in lists for f in each.files])
    for listing in lists:
        if not listing.files or listing.files[0].sha256 not in intact:
            number = numbers[listing.digest]
            raise CheckError(
                f"The list of takedown {number} is damaged, or missing from {registry.store.location('')}. Restore the "
                "file that `tokenmill audit` names, or purge the same documents again, which writes it anew."
            )
    return lists


def read_listing(registry: Registry, listing: Artifact) -> dict[str, Array]:
    return read_list(registry.store.file(listing.files[0]))


def listed_by(registry: Registry, takedown: Takedown) -> tuple[Array, Array]:
    """Return the keys of its documents, and those of its input files."""
    keys = read_listing(registry, lists_of(registry, [takedown])[0])
    return keys["documents"], keys["sources"]


def standing_takedowns(registry: Registry) -> list[Takedown]:
    """Oldest first, the unfinished ones too."""
    return [takedown for takedown in registry.takedowns()[::-1] if takedown.state != "lifted"]


def takedowns_naming(registry: Registry, hashes: Array, sources: Array) -> list[Takedown]:
    """Return the standing takedowns that have one of these documents or input files, which are sorted keys."""

    def names_one(takedown: Takedown) -> bool:
        try:
            pairs = zip(listed_by(registry, takedown), (hashes, sources), strict=True)
        except CheckError as error:
            progress.notice(str(error))
            return False
        return any(is_among(*sorted(pair, key=len)).any() for pair in pairs)

    return [takedown for takedown in standing_takedowns(registry) if takedown.digest and names_one(takedown)]


@dataclass
class Standing:
    """`numbers` has each list's takedown. Release 0.1.0 kept no document's hash, so its takedowns are `unlisted`.

    Those show only when a step makes one of their artifacts again, which `barred` has with the takedown's number.
    """

    registry: Registry
    lists: tuple[Artifact, ...]
    numbers: dict[str, int]
    unlisted: list[int]
    barred: dict[str, int]
    excluded: Array = field(default_factory=lambda: NO_KEYS)  # the run's own --exclude
    _remade: list[Artifact] = field(default_factory=list)

    @classmethod
    def of(cls, registry: Registry, also: Collection[str] = ()) -> Self:
        """`also` names lists that are to apply even if they have been lifted."""
        takedowns = [each for each in registry.takedowns()[::-1] if each.state != "lifted" or each.digest in also]
        unlisted = [takedown.number for takedown in takedowns if takedown.digest is None]
        erasures = registry.database.read(load_erasures, takedowns=unlisted)
        numbers = {takedown.digest: takedown.number for takedown in takedowns if takedown.digest}
        barred = {d: erasures[d].takedown or 0 for d in registry.database.read(with_state, erasures, "purged")}
        return cls(registry, tuple(lists_of(registry, takedowns)), numbers, unlisted, barred)

    def admit(self, artifact: Artifact, kind: str, *, derived: bool) -> None:
        """Refuse a barred artifact. Shards from which `--exclude` is about to take documents may stay until the end.

        Counts of words are barred along with their sample, and may come out equal without its purged document.
        """
        if artifact.digest not in self.barred or (derived and kind in (PART, "counts")):
            return
        self._remade.append(artifact)
        if not (kind == PART and self._has_excluded(artifact)):
            number = self.barred[artifact.digest]
            raise InputError(f"This run would store again what takedown {number} purged. {_remedy(number)}")

    def _has_excluded(self, artifact: Artifact) -> bool:
        for file in table_files(artifact):
            with open_table(self.registry.store, file) as table:
                if "tokens" in table.names and is_among(as_keys(table.tensor("content_hash")), self.excluded).any():
                    return True
        return False

    def warnings(self, tally: Tally, files: Sequence[InputFile]) -> Iterator[str]:
        """A file that held a takedown's documents, and now loses none, has been cut into others, with other hashes."""
        for number in self.unlisted:
            yield f"This run may have stored documents that takedown {number} purged. {_remedy(number)}"
        if not self.lists:
            return
        whole = {sha256 for sha256, counts in tally.per_file.items() if TAKEDOWN not in counts["dropped"]}
        places = {file.sha256: file.location for file in files if file.sha256 in whole}
        keys = keys_of(list(places))
        for listing in self.lists:
            origins = read_listing(self.registry, listing)["origins"]
            if names := [places[sha256] for sha256 in hex_of(keys[is_among(keys, origins)])]:
                more = f" and {len(names) - 1:,} more files" if names[1:] else ""
                yield (
                    f"Takedown {self.numbers[listing.digest]} names documents of {min(names)}{more}, and this run met "
                    "none of them there. Unless --where or a filter left them out, it has their text in other "
                    "documents, as with another --text-mode or --text-field. Check with `tokenmill find --contains`."
                )

    def clear_up(self) -> None:
        """Once the run has ended, delete the barred artifacts that it made, and what its steps left unrecorded."""

        def end(connection: Connection) -> set[str]:
            end_artifacts(connection, [artifact.digest for artifact in self._remade], "purged")
            files = {file.sha256 for artifact in self._remade for file in artifact.files}
            return files - held_among(connection, files)

        if self._remade:
            for sha256 in self.registry.database.write(end):
                self.registry.store.delete(object_key(sha256))
            if not other_registries(self.registry):
                sweep_loose_files(self.registry)


def _remedy(number: int) -> str:
    return (
        "Release 0.1.0 made it, and did not record its documents. Name them to `tokenmill purge` again, which now "
        f"keeps them out, and then run `tokenmill takedowns --lift {number}`."
    )
