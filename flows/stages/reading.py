"""Finding and hashing a run's input files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tokenmill.corpus.discover import discover
from tokenmill.corpus.found import Found
from tokenmill.corpus.inputs import BLOCK_BYTES, READER_VERSION, Corpus, InputFile
from tokenmill.corpus.options import SourceOptions
from tokenmill.corpus.scan import scan_files
from tokenmill.corpus.text_forms import splitting_warnings
from tokenmill.flows.context import RunContext
from tokenmill.flows.stages.remote import make_room
from tokenmill.io.hashing import fingerprint
from tokenmill.io.locations import is_url, redact
from tokenmill.storage.records import PART


def scan_corpus(
    run: RunContext,
    corpus: Sequence[str],
    sources: SourceOptions | None = None,
    *,
    domain: str | None = None,
    suffixes: Mapping[str, str] | None = None,
) -> Corpus:
    """Find and hash the files, and record them as the run's inputs. `domain` replaces every file's own."""
    store = run.store.location("")
    listing = discover(corpus, [run.registry.home, *([] if is_url(store) else [Path(store)])], suffixes, sources)
    run.warn(*listing.warnings)
    make_room(run, listing.files)
    known = _recall(run, listing.files) if run.trust_etags else {}
    unknown = [found for found in listing.files if found.address not in known]
    scanned = scan_files(unknown, run.workers)
    if versions := {found.address: found.version for found in unknown if found.version}:
        _remember(run, [(file, versions[file.address]) for file in scanned if file.address in versions])
    hashed = known | {file.address: file for file in scanned}
    files = [hashed[found.address] for found in listing.files]
    arrange = Corpus.in_order if sources and sources.expect_appends else Corpus.of
    result = arrange([replace(file, domain=domain) for file in files] if domain else run.select(files))
    run.recorder.record_inputs(result.files)
    if sources:
        run.warn(*splitting_warnings(result.files, sources, known))
    return result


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
    for file, _ in tagged:
        if file.size > BLOCK_BYTES:
            layout = {"checksums": file.checksums.hex(), "ranges": file.ranges}
            run.recorder.record_step(_layout_name(file), _layout_key(file), PART, None, details=layout)
    run.recorder.remember_hashes({_known_as(file): (f"{tag}/{file.size}", file.sha256) for file, tag in tagged})


def _known_as(file: Found | InputFile) -> str:
    """A hash from the hub holds under any name and at any commit, but an ETag only at its own URL."""
    return f"hf://{file.origin.claim}" if file.origin and file.origin.claim else redact(file.address)


def _layout_key(file: InputFile) -> str:
    return fingerprint(["layout", READER_VERSION, file.sha256, file.read_as])


def _layout_name(file: InputFile) -> str:
    return f"hash {file.location.rpartition('/')[2]}"
