"""Finding and hashing a run's input files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from tokenmill import progress
from tokenmill.corpus.discover import Listing, discover
from tokenmill.corpus.domains import OTHER
from tokenmill.corpus.found import Found
from tokenmill.corpus.inputs import BLOCK_BYTES, READER_VERSION, Corpus, InputFile, shown
from tokenmill.corpus.options import SourceOptions
from tokenmill.corpus.passed_over import name_some
from tokenmill.corpus.scan import scan_file, scan_files
from tokenmill.corpus.text_forms import splitting_warnings
from tokenmill.flows.context import RunContext
from tokenmill.flows.stages.remote import make_room
from tokenmill.io.hashing import fingerprint
from tokenmill.io.locations import is_url, redact
from tokenmill.storage.recorder import FinishedStep
from tokenmill.storage.records import PART, Input, is_corpus


class Scan(NamedTuple):
    listing: Listing
    files: list[InputFile]
    recalled: dict[str, InputFile]  # by address, the remote ones that were not downloaded


@dataclass
class Scans:
    """Lets a pipeline's steps list a corpus once, and hash a file once, so that they all see the same."""

    corpora: dict[object, Scan] = field(default_factory=dict)
    files: dict[str, InputFile] = field(default_factory=dict)  # by address

    def find(self, found: Found) -> InputFile | None:
        file = self.files.get(found.address)
        is_same = file and (file.size, file.format, file.form) == (found.size, found.format, found.form)
        return replace(file, domain=found.domain) if file and is_same else None


def scan_corpus(
    run: RunContext,
    corpus: Sequence[str],
    sources: SourceOptions | None = None,
    *,
    domain: str | None = None,
    suffixes: Mapping[str, str] | None = None,
    suggest_domains: bool = False,
) -> Corpus:
    """Find and hash the files, and record them as the run's inputs. `domain` replaces every file's own."""
    listing, files, recalled = hash_corpus(run, corpus, sources, suffixes, _was_read(run.recorded_inputs, domain))
    run.warn(*listing.warnings)
    run.pass_over(listing.passed_over)
    if suggest_domains and listing.folders_in_other:
        run.warn(
            f'The folders {name_some(listing.folders_in_other)} all fall into the domain "{OTHER}". '
            "To make a domain of each, add --domains-from-folders."
        )
    arrange = Corpus.in_order if sources and sources.expect_appends else Corpus.of
    result = arrange([replace(file, domain=domain) for file in files] if domain else run.select(files))
    run.recorder.record_inputs(result.files)
    if sources:
        run.warn(*splitting_warnings(result.files, sources, recalled, run.spread))
    return result


def hash_corpus(
    run: RunContext,
    corpus: Sequence[str],
    sources: SourceOptions | None = None,
    suffixes: Mapping[str, str] | None = None,
    was_read: Callable[[Found], bool] = lambda companion: False,
) -> Scan:
    scans, key = run.scans or Scans(), (tuple(corpus), sources and sources.model_dump_json(), tuple(suffixes or ()))
    if key not in scans.corpora:
        store = run.store.location("")
        own_folders = [run.registry.home, *([] if is_url(store) else [Path(store)])]
        listing = discover(corpus, own_folders, suffixes, sources, was_read)
        seen = {file.address: file for file in map(scans.find, listing.files) if file} if scans.files else {}
        new = [found for found in listing.files if found.address not in seen]
        make_room(run, new)
        recalled = _recall(run, new) if run.trust_etags else {}
        unknown = [found for found in new if found.address not in recalled]
        scanned = _scan(run, unknown) if unknown or not seen else []
        if versions := {found.address: found.version for found in unknown if found.version}:
            _remember(run, [(file, versions[file.address]) for file in scanned if file.address in versions])
        scans.files |= seen | recalled | {file.address: file for file in scanned}
        scans.corpora[key] = Scan(listing, [scans.files[found.address] for found in listing.files], recalled)
    return scans.corpora[key]


def _scan(run: RunContext, listed: Sequence[Found]) -> list[InputFile]:
    """Return the files in any order. A cluster starts with the largest, since one file is hashed by one core."""
    if not run.spread.is_remote:
        return scan_files(listed, run.workers)
    origins, size = {found.address: found.origin for found in listed if found.origin}, attrgetter("size")
    scanned = []
    with progress.stage("Hashing", sum(map(size, listed))) as advance:
        for file in run.spread.over(partial(scan_files, workers=1), sorted(listed, key=size, reverse=True), size):
            scanned.append(replace(file, origin=origins[file.address]) if file.origin else file)  # not a worker's copy
            advance(file.size)
    return scanned


def _was_read(recorded: Sequence[Input], role: str | None) -> Callable[[Found], bool]:
    """A repeated run reads the companions that are on its record, as a README is on those of release 0.1.0."""
    inputs = [file for file in recorded if (file.domain == role if role else is_corpus(file))]
    locations, contents = {file.location for file in inputs}, {(file.size, file.sha256) for file in inputs}
    sizes = {size for size, _ in contents}
    return lambda found: (
        shown(found.address) in locations or (found.size in sizes and (found.size, scan_file(found).sha256) in contents)
    )


def _recall(run: RunContext, listed: Sequence[Found]) -> dict[str, InputFile]:
    """Return, by address, the remote objects that need no download, since their ETag is the one seen last time."""
    tagged = [(_known_as(found), found) for found in listed if found.version]
    hashes = run.recorder.known_hashes({place: f"{found.version}/{found.size}" for place, found in tagged})
    files = [found.hashed(hashes[place]) for place, found in tagged if place in hashes]
    steps = run.recorder.reuse({_layout_key(file): _layout_name(file) for file in files if file.size > BLOCK_BYTES})
    known = {}
    for file in files:
        if file.size <= BLOCK_BYTES:
            known[file.address] = file
        elif step := steps.get(_layout_key(file)):
            checksums, ranges = bytes.fromhex(step.details["checksums"]), tuple(step.details["ranges"])
            known[file.address] = replace(file, checksums=checksums, ranges=ranges)
    return known


def _remember(run: RunContext, tagged: Sequence[tuple[InputFile, str]]) -> None:
    """A large object's blocks and ranges are learnt while hashing too, so they are kept as a step."""
    large = [file for file, _ in tagged if file.size > BLOCK_BYTES]
    layouts = ((file, {"checksums": file.checksums.hex(), "ranges": file.ranges}) for file in large)
    run.recorder.record_steps(
        [FinishedStep(_layout_name(file), _layout_key(file), PART, None, (), layout, {}) for file, layout in layouts]
    )
    run.recorder.remember_hashes({_known_as(file): (f"{tag}/{file.size}", file.sha256) for file, tag in tagged})


def _known_as(file: Found | InputFile) -> str:
    """A hash from the hub holds under any name and at any commit, but an ETag only at its own URL."""
    return f"hf://{file.origin.claim}" if file.origin and file.origin.claim else redact(file.address)


def _layout_key(file: InputFile) -> str:
    return fingerprint(["layout", READER_VERSION, file.sha256, file.read_as])


def _layout_name(file: InputFile) -> str:
    return f"hash {file.location.rpartition('/')[2]}"
