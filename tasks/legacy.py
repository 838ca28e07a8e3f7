"""The keys under which release 0.1.0 recorded its steps, so that a home of that release loses none of its work.

Such a key hashed a function's name, the release and some libraries. It stands for version 1 of a step, with no later
setting in use. Nothing is recorded under these keys any more, and nothing is ever added here.
"""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tokenmill.corpus.tally import BAD_RECORD, Tally
from tokenmill.io.hashing import fingerprint
from tokenmill.storage.records import StepRecord
from tokenmill.tasks.keys import parse_key
from tokenmill.tasks.steps import Step

RELEASE = "0.1.0"

SKIPPED_CONVERSATIONS = (
    'Conversations with the role "model" or "ipython", and bare lists of turns, were skipped as bad records.'
)
_READ_SINCE = re.compile(r'unknown role " *(?:model|ipython) *"|^the record is a list', re.IGNORECASE)

_SHAPING = "model_type trainer character_coverage byte_fallback code_fidelity_mode split_by_whitespace split_digits \
    user_symbols special_tokens reserved_tokens"
_FIELDS = {
    "ActionTrainOptions": "bins binning vocab_size max_token_cells backend",
    "ChatOptions": "chat chat_template chat_template_text system_prompt train_on max_length on_overlong prompt_field \
        completion_field",
    "D2Config": "W K topk tap_layers hidden noise_token vocab_size",
    "EpisodeOptions": "action_column episode_column",
    "ExportOptions": "format shuffle seed tokenizer_name",
    "FramingOptions": "bos eos",
    "GrowthOptions": "add min_frequency max_vocab_size special_tokens join_marks weights",
    "ImportOptions": "bos_token eos_token pad_token split_pattern special_tokens",
    "Losses": "matches",
    "Manifest": "dropped",
    "ReadOptions": "text_field id_field domain_field group_field where on_bad_record",
    "Reading": "chat_fields",
    "SplitOptions": "splits",
    "TrainOptions": f"{_SHAPING} vocab_size model_max_length",
    "WordRules": "pattern split_digits normalized symbols",
}
_KNOWN = {f"{record}.{name}" for record, names in _FIELDS.items() for name in names.split()}


def legacy_keys(
    step: Step[Any], changed: set[str], recorded: Sequence[Mapping[str, str]], installed: Callable[[str], str | None]
) -> Iterator[str]:
    """`changed` names the step's fields that are not at their defaults. `recorded` has that release's packages."""
    if not recorded or step.declaration.version != 1 or step.reader_corrections() or not changed <= _KNOWN:
        return
    if step.declaration.name == "screen" and "ReadOptions.on_bad_record" in changed:
        return  # it kept no list of what it skipped, which may be read today
    for name, function, libraries, identify in _STEPS:
        if name == step.declaration.name:
            identity = identify(step)
            for packages in recorded:
                packages = {"humanize": installed("humanize") or "", **packages}  # in keys, but never recorded
                versions = {library: packages.get(library) for library in ("tokenmill", *libraries.split())}
                if all(versions[each] == installed(each) for each in step.libraries() if each in versions):
                    yield fingerprint([function, identity, versions])


def may_lack_conversations(record: StepRecord) -> bool:
    """Tell whether that release skipped a record that is read today, or more bad records than it listed.

    A correction in the key could not tell, and would encode again every range that has any bad record.
    """
    if parse_key(record.key) or "tally" not in record.details:
        return False
    tally = Tally.from_json(record.details["tally"])
    problems = [problem for *_, problem in tally.bad_records]
    return tally.dropped.get(BAD_RECORD, 0) > len(problems) or any(map(_READ_SINCE.search, problems))


def _dump(record: Any, names: str = "") -> dict[str, Any]:
    return {name: getattr(record, name) for name in (names or _FIELDS[type(record).__name__]).split()}


def _sha256(data: Any) -> str:
    return hashlib.sha256(bytes(data)).hexdigest()


def _hashes(files: Any) -> list[str]:
    return [file.sha256 for file in files]


def _reading(s: Any) -> list[Any]:
    return [_dump(s.reading.options), s.reading.chat_fields]


def _encoding(s: Any, settings: dict[str, Any]) -> Any:
    return [s.unit.identity(), [s.spec.encoding.model_dump(), settings, s.spec.splits.splits, s.spec.shard_tokens]]


def _index(s: Any) -> Any:
    rules = s.rules
    return [s.unit.identity(), [*_reading(s), rules.splits.splits, rules.domains, rules.passage_bytes, rules.seed]]


def _sample(s: Any) -> Any:
    left_out = np.sort(np.concatenate([s.exclusions.excluded, np.unique(s.exclusions.contaminated)]))
    return [s.index_keys, [s.positions_sha256, _sha256(left_out)], s.manifest]


def _count(s: Any) -> Any:
    shared = [[s.words.identity(), *_reading(s), s.splits.splits], _sha256(s.exclusions.excluded)]
    return [s.unit.identity(), shared, _sha256(s.exclusions.contaminated)]


def _benchmarks(s: Any) -> Any:
    matching = {f"decontaminate_{name}": value for name, value in _dump(s, "words min_words fields").items()}
    return [[unit.identity() for unit in s.units], matching, unicodedata.unidata_version]


def _train(s: Any) -> Any:
    return [[s.parents(), _dump(s.options, _SHAPING), s.options.model_max_length], *s.options.vocab_size]


def _train_actions(s: Any) -> Any:
    return [[[file.sha256, file.format] for file in s.files], _dump(s.reading), _dump(s.options)]


def _drop(s: Any) -> Any:
    return [s.shard.entry.sidecar_sha256, _sha256(s.losses.codes), sorted(s.losses.matches.items())]


def _draw(s: Any) -> Any:
    rows = [[pick.entry.sha256, _sha256(pick.rows)] for _, pick in s.picks]
    return [rows, s.split, s.encoding.model_dump(), s.shard_tokens]


def _manifest(s: Any) -> Any:
    return [s.manifest.model_dump(), sorted(file.name for file in s.files), sorted(s.sources)]


def _verify(s: Any) -> Any:
    return [s.entry.model_dump(), s.split, s.encoding.model_dump(), s.digests, s.deep]


def _grow(s: Any) -> Any:
    return [s.parent.digest, {name: counts.digest for name, counts in s.sources.items()}, _dump(s.options)]


def _distill(s: Any) -> Any:
    return [s.stem, [s.setup.teacher_digest, _dump(s.setup.config), *_dump(s.setup, _SETUP).values()]]


def _d2_manifest(s: Any) -> Any:
    splits = {split: [entry.model_dump() for entry in entries] for split, entries in s.splits.items()}
    return [splits, {"dataset": s.dataset, "teacher": s.teacher}]


_SETUP = "prompt_tokens max_length device_type"
_MODELS, _COUNTS = "sentencepiece tokenizers", "safetensors sentencepiece"
_ENCODERS = f"{_MODELS} tiktoken jinja2"

# Today's name of the step, then 0.1.0's: its function, the libraries in its key, and the rest of its key.
_STEPS: list[tuple[str, str, str, Callable[[Any], Any]]] = [
    ("index-benchmarks", "index_benchmarks", "", _benchmarks),
    ("screen", "screen_range", "", lambda s: [s.unit.identity(), [s.benchmark.sha256, *_reading(s)]]),
    ("list-matches", "list_matches", "", lambda s: _hashes(s.files)),
    ("index", "index_range", "safetensors", _index),
    ("fetch-passages", "fetch_passages", "safetensors", lambda s: [s.index_key, _sha256(s.marks)]),
    ("join-sample", "join_sample", "safetensors", _sample),
    ("count-words", "count_words", "safetensors", lambda s: [s.part.sha256, _dump(s.rules)]),
    ("count-words", "count_words", _COUNTS, lambda s: [s.part.sha256, _dump(s.rules)]),
    ("add-counts", "add_word_counts", "safetensors", lambda s: [s.sample, _hashes(s.tables)]),
    ("add-counts", "add_word_counts", _COUNTS, lambda s: [s.sample, _hashes(s.tables)]),
    ("train", "train_tokenizer", _MODELS, _train),
    ("train-actions", "train_action_tokenizer", "", _train_actions),
    ("import", "convert_tokenizer", f"{_MODELS} transformers", lambda s: [s.hashes, _dump(s.options)]),
    ("blank", "make_blank", _MODELS, lambda s: []),
    ("count-range", "count_range", "safetensors tokenizers", _count),
    ("join-counts", "join_counts", "safetensors tokenizers", lambda s: _hashes(s.files)),
    ("grow", "grow_tokenizer", _MODELS, _grow),
    ("encode-text", "encode_range", _ENCODERS, lambda s: _encoding(s, _dump(s.reading.options))),
    ("encode-chat", "encode_range", _ENCODERS, lambda s: _encoding(s, _dump(s.reading.options) | _dump(s.chat))),
    ("encode-episodes", "encode_range", _ENCODERS, lambda s: _encoding(s, _dump(s.reading))),
    ("drop-documents", "drop_documents", "", _drop),
    ("draw-documents", "copy_documents", "", _draw),
    ("write-manifest", "write_manifest", "", _manifest),
    ("verify-shard", "verify_shard", _ENCODERS, _verify),
    ("export-dataset", "write_export", f"humanize {_ENCODERS}", lambda s: [s.source.digest, _dump(s.options)]),
    ("export-tokenizer", "write_export", f"humanize {_ENCODERS}", lambda s: [s.source.digest, _dump(s.options)]),
    ("distill", "distill_shard", "torch transformers", _distill),
    ("write-d2-manifest", "write_d2_manifest", "", _d2_manifest),
    ("copy-d2", "copy_d2", "", lambda s: s.hashes["manifest.json"]),
]
