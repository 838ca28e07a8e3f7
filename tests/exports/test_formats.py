"""Each format, read by its trainer's own code where that runs on a CPU, and otherwise by a reader written here."""

import gzip
import pickletools
import struct
import warnings
from itertools import accumulate, chain, pairwise

import numpy as np
import pytest

from tests.loader.made import EOS, make_dataset, numbered_shards, shard_paths
from tokenmill import CheckError, InputError
from tokenmill.dataset.manifest import Manifest
from tokenmill.exports import llmc, stream
from tokenmill.exports.export import export_dataset
from tokenmill.exports.options import DATASET_FORMATS, ExportOptions
from tokenmill.exports.target import Batch, Stream
from tokenmill.imports import load
from tokenmill.io.hashing import hash_folder
from tokenmill.tokenizer.formats.save import save_tokenizer
from tokenmill.tokenizer.layout import Extras, new_piece_model
from tokenmill.tokenizer.model import Normalization

BOS = 2
SHARDS = numbered_shards([9, 1, 14], longest=12)
DOCUMENTS = list(chain(*SHARDS))
VAL = [[[250, 251, EOS]]]


def real(module):
    """These are installed without their pinned dependencies, so a plain checkout may lack them."""
    with warnings.catch_warnings(action="ignore"):
        return pytest.importorskip(module)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(stream, "BATCH_TOKENS", 25)
    monkeypatch.setattr(llmc, "FILE_TOKENS", 50)


@pytest.fixture
def export(tmp_path):
    """Make a dataset, with a tokenizer where a format needs one, and return the folder of its export."""

    def run(format, shards=SHARDS, *, vocab_size=1000, options=None, **made):
        dataset, out = (tmp_path / f"{name}{len(list(tmp_path.iterdir()))}" for name in ("dataset", "out"))
        pieces = [chr(0x20000 + number) for number in range(vocab_size - 8 if format == "nanogpt" else 1)]
        layout = {"byte_fallback": False, "normalization": Normalization(), "extras": Extras()}
        save_tokenizer(new_piece_model("unigram", pieces, [-1] * len(pieces), **layout), dataset / "tokenizer")
        make_dataset(dataset, shards, **{"val": VAL, "vocab_size": vocab_size, **made})
        out.mkdir()
        run.details = export_dataset(dataset, out, ExportOptions(format=format, **(options or {})))
        return out

    return run


def flat(documents):
    return list(chain(*documents))


def read_megatron(out):
    dataset = real("megatron.core.datasets.indexed_dataset").IndexedDataset(str(out / "train_text_document"))
    assert dataset.document_indices.tolist() == list(range(len(dataset) + 1))
    return [dataset[number].tolist() for number in range(len(dataset))]


def read_llmc(out, split="train"):
    tokens = []
    for path in sorted(out.glob(f"*_{split}_*.bin")):
        data = path.read_bytes()
        magic, version, count, *rest = struct.unpack_from("<256i", data)
        assert not any(rest)
        tokens += struct.unpack(f"<{count}" + {(20240520, 1): "H", (20240801, 7): "I"}[magic, version], data[1024:])
    return tokens


def read_bare(path):
    return [token for (token,) in struct.iter_unpack("<H", path.read_bytes())]


def read_datatrove(out, length):
    from datatrove.utils.dataset import DatatroveFolderDataset

    [metadata] = (out / "train").glob("*.metadata")
    size = int(metadata.read_text().splitlines()[0].split("|")[1])
    return DatatroveFolderDataset(str(out / "train"), length - 1, "*.ds", token_size=size, return_positions=True)[0]


def read_olmo(out, length, vocab_size=1000):
    data = real("olmo_core.data")
    config = data.NumpyFSLDatasetConfig(  # it chooses the token type by itself
        paths=[str(path) for path in out.glob("train/token_ids_part_*.npy")],
        label_mask_paths=[str(path) for path in out.glob("train/labels_mask_*.npy")] or None,
        sequence_length=length,
        tokenizer=data.TokenizerConfig(vocab_size=vocab_size, eos_token_id=EOS, pad_token_id=0),
        work_dir=str(out.parent),
    )
    dataset = config.build()
    assert len(dataset) == 1
    return dataset[0]


def read_npy(out):
    tokens, offsets = np.load(out / "train.npy").tolist(), np.load(out / "train.offsets.npy")
    return [tokens[start:end] for start, end in pairwise(offsets)]


@pytest.mark.parametrize(("vocab_size", "dtype"), [(65_499, np.uint16), (65_500, np.int32)])
def test_megatron_has_the_bytes_of_its_own_builder(export, tmp_path, vocab_size, dtype):
    out = export("megatron", vocab_size=vocab_size)
    assert read_megatron(out) == DOCUMENTS
    builder = real("megatron.core.datasets.indexed_dataset").IndexedDatasetBuilder(str(tmp_path / "own.bin"), dtype)
    for document in DOCUMENTS:
        builder.add_document(document, [len(document)])
    builder.finalize(str(tmp_path / "own.idx"))
    for suffix in ("bin", "idx"):
        assert (out / f"train_text_document.{suffix}").read_bytes() == (tmp_path / f"own.{suffix}").read_bytes()


@pytest.mark.parametrize(("bos", "eos"), [(None, EOS), (None, None), (BOS, EOS), (BOS, None)])
def test_each_document_has_one_separator_where_the_target_wants_it(export, bos, eos):
    bodies = [document[:-1] for document in DOCUMENTS]
    shards = [[[token for token in (bos, *body, eos) if token] for body in bodies]]
    assert read_llmc(export("llmc", shards, bos=bos, eos=eos)) == flat([bos or EOS, *body] for body in bodies)
    ended = flat([token for token in (bos, *body, EOS) if token] for body in bodies)
    assert read_bare(export("nanogpt", shards, bos=bos, eos=eos) / "train.bin") == ended
    assert read_bare(export("olmo", shards, bos=bos, eos=eos) / "train/token_ids_part_0000.npy") == ended
    assert read_npy(export("npy", shards, bos=bos, eos=eos)) == shards[0]


def test_llmc_files_are_numbered_as_stock_and_none_is_short(export):
    out = export("llmc")
    sizes = {path.name: (path.stat().st_size - 1024) // 2 for path in sorted(out.glob("*.bin"))}
    assert sizes.pop("tokens_val_000000.bin") == 3
    assert list(sizes) == [f"tokens_train_00000{number}.bin" for number in (1, 2, 3, 4)]
    assert max(sizes.values()) - min(sizes.values()) <= 1
    assert read_llmc(out, "val") == [EOS, 250, 251]


def test_nanogpt_gets_its_vocabulary_size_as_plain_data(export):
    out = export("nanogpt")
    assert read_bare(out / "val.bin") == VAL[0][0]
    operations = [(code.name, value) for code, value, _ in pickletools.genops((out / "meta.pkl").read_bytes())]
    values = [value for name, value in operations if value is not None and name not in ("PROTO", "FRAME")]
    assert values[:3] == ["vocab_size", 1000, "itos"] and "stoi" in values
    assert not any("GLOBAL" in name or name == "REDUCE" for name, _ in operations)
    export("nanogpt", val=[])
    assert any("needs val.bin" in warning for warning in export.details.warnings)


def test_datatrove_reads_tokens_and_positions(export):
    tokens = flat(DOCUMENTS)
    out = export("datatrove", options={"tokenizer_name": "org/model"})
    item = read_datatrove(out, len(tokens))
    assert item["input_ids"].tolist() == tokens
    assert item["positions"].tolist() == flat(range(len(document)) for document in DOCUMENTS)
    assert (out / "train/train.ds.metadata").read_text() == f"org/model|2\n{len(tokens)}\n{len(tokens)} T"
    assert (export("datatrove") / "tokenizer" / "tokenizer.json").is_file()


@pytest.mark.parametrize(("vocab_size", "dtype"), [(256, np.uint8), (257, np.uint16)])
def test_olmo_reads_tokens_and_finds_the_same_documents_both_ways(export, vocab_size, dtype):
    out = export("olmo", vocab_size=vocab_size)
    assert read_olmo(out, len(flat(DOCUMENTS)), vocab_size)["input_ids"].tolist() == flat(DOCUMENTS)
    path, bounds = out / "train/token_ids_part_0000.npy", list(pairwise(accumulate(map(len, DOCUMENTS), initial=0)))
    for scan in (True, False):
        options = {"use_array_if_local": scan, "eos_token_id": EOS, "dtype": dtype}
        assert list(real("olmo_core.data.utils").iter_document_indices(path, **options)) == bounds


def test_a_loss_mask_follows_its_tokens_or_the_format_is_refused(export):
    shards = [[document[:-1] for document in shard] for shard in SHARDS]
    masks = [[[token % 2 for token in document] for document in shard] for shard in shards]
    chat = {"masks": masks, "val": [], "options": {"shuffle": True}}
    out = export("npy", shards, **chat)
    assert np.array_equal(np.load(out / "train.loss_mask.npy"), np.load(out / "train.npy") % 2)
    out = export("datatrove", shards, **chat)
    assert list((out / "train/train.ds.loss").read_bytes()) == [
        token % 2 for token in read_bare(out / "train/train.ds")
    ]
    assert any("do not read" in warning for warning in export.details.warnings)
    for format in ("megatron", "llmc", "nanogpt"):
        with pytest.raises(InputError, match="no place for a loss mask"):
            export(format, shards, **chat)
    item = read_olmo(export("olmo", shards, **chat), len(flat(DOCUMENTS)))
    assert sorted(item["input_ids"].tolist()) == sorted(flat(DOCUMENTS))
    assert item["label_mask"].tolist() == [token != EOS and token % 2 == 1 for token in item["input_ids"].tolist()]


@pytest.mark.parametrize("vocab_size", [65_536, 65_537])
def test_ids_around_65536_are_exact_or_refused(export, vocab_size):
    tokens = [65_535, vocab_size - 1, EOS]

    def out(format):
        return export(format, [[tokens]], vocab_size=vocab_size)

    assert read_npy(out("npy")) == [tokens]
    assert read_llmc(out("llmc")) == [EOS, *tokens[:-1]]
    assert read_datatrove(out("datatrove"), 3)["input_ids"].tolist() == tokens
    if vocab_size > 65_536:
        with pytest.raises(InputError, match="holds 65,536 ids at most"):
            out("nanogpt")
    else:
        assert read_bare(out("nanogpt") / "train.bin") == tokens
    assert read_megatron(out("megatron")) == [tokens]
    assert read_olmo(out("olmo"), 3, vocab_size)["input_ids"].tolist() == tokens


def test_offsets_past_2_to_the_32_are_exact_in_every_index(tmp_path):
    """The writers are given such offsets with only a few tokens, since the real thing takes 8 GB for each."""
    manifest = Manifest.read(make_dataset(tmp_path / "dataset", SHARDS))
    ends = [2**31 - 1, 2**32 - 2, 2**32 + 7]

    def write(format, offsets=(0, *ends)):
        target = load(DATASET_FORMATS[format])(tmp_path, manifest, tmp_path, ExportOptions(format=format))
        batch = Batch(np.ones(3, np.uint16), None, np.array(offsets))
        target.write(Stream(format, len(offsets) - 1, 3, iter([batch])))
        assert flat(target.read(format).ends) == ends

    for format in ("megatron", "datatrove", "olmo", "npy"):
        write(format)
    index = (tmp_path / "megatron_text_document.idx").read_bytes()
    assert struct.unpack_from("<3i3q", index, 34) == (2**31 - 1, 2**31 - 1, 9, 0, 2 * ends[0], 2 * ends[1])
    assert (tmp_path / "datatrove/datatrove.ds.index").read_bytes() == struct.pack("<3Q", *ends)
    assert gzip.decompress((tmp_path / "olmo/token_ids_part_0000.csv.gz").read_bytes()).endswith(b"94,4294967303\n")
    assert np.load(tmp_path / "npy.offsets.npy").tolist() == [0, *ends]
    with pytest.raises(InputError, match="cannot index a document"):
        write("megatron", (0, 2**31))


def test_a_shuffle_is_seeded_and_ignores_how_documents_lie_in_shards(export):
    first, again, other = (
        read_npy(export("npy", shards, options={"shuffle": True, "seed": seed}))
        for shards, seed in [(SHARDS, 1), ([DOCUMENTS], 1), (SHARDS, 2)]
    )
    assert sorted(first) == sorted(other) == DOCUMENTS
    assert DOCUMENTS != first == again != other


@pytest.mark.parametrize("format", DATASET_FORMATS)
def test_the_bytes_do_not_depend_on_the_batch_size(export, monkeypatch, format):
    first = hash_folder(export(format, options={"shuffle": True}))
    monkeypatch.setattr(stream, "BATCH_TOKENS", 1000)
    assert hash_folder(export(format, options={"shuffle": True})) == first


@pytest.mark.parametrize(
    ("format", "name"),
    [
        ("megatron", "train_text_document.bin"),
        ("megatron", "train_text_document.idx"),
        ("llmc", "tokens_train_000002.bin"),
        ("nanogpt", "train.bin"),
        ("datatrove", "train/train.ds.index"),
        ("datatrove", "train/train.ds.loss"),
        ("datatrove", "train/train.ds.metadata"),
        ("olmo", "train/labels_mask_part_0000.npy"),
        ("npy", "train.npy"),
        ("npy", "train.offsets.npy"),
    ],
)
def test_reading_back_notices_one_wrong_byte(export, monkeypatch, format, name):
    kind = load(DATASET_FORMATS[format])
    write = kind.write

    def faulty(target, split):
        write(target, split)
        data = (target.folder / name).read_bytes()
        (target.folder / name).write_bytes(data[:-1] + bytes([data[-1] ^ 1]))

    monkeypatch.setattr(kind, "write", faulty)
    masks = [[[1] * len(document) for document in shard] for shard in SHARDS] if kind.holds_mask else None
    with pytest.raises(CheckError, match="did not read back as written"):
        export(format, masks=masks, val=[])


def test_a_damaged_shard_is_not_exported(tmp_path):
    path = shard_paths(make_dataset(tmp_path / "dataset", SHARDS))[1]
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(CheckError, match="SHA-256"):
        export_dataset(tmp_path / "dataset", tmp_path, ExportOptions(format="npy"))
