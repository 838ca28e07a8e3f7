"""Episode files, and the bins of float actions."""

import io
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tokenmill import InputError
from tokenmill.actions import ActionTokenizer
from tokenmill.actions.binning import Binning
from tokenmill.actions.episodes import SUFFIXES, read_episodes
from tokenmill.actions.fitting import fit_tokenizer
from tokenmill.actions.options import ActionTrainOptions, EpisodeOptions
from tokenmill.corpus.discover import discover
from tokenmill.corpus.scan import scan_files
from tokenmill.io.hashing import hash_folder

EPISODES = np.arange(24.0).reshape(2, 4, 3)
ROWS, INDEXES = EPISODES.reshape(8, 3), [5] * 4 + [7] * 4
MIXED = [0, 4, 5, 1, 2, 6, 3, 7]


def read(path, **options):
    files = scan_files(discover([str(path)], suffixes=SUFFIXES).files, 1)
    return [episode for file in files for episode in read_episodes(file, EpisodeOptions(**options))]


def parquet(**columns):
    return lambda file: pq.write_table(pa.table(columns), file, row_group_size=3)


def npy(array):
    return lambda file: np.save(file, array)


def write(folder, name, writer):
    with (folder / name).open("wb") as file:
        writer(file)
    return folder / name


def fit(folder, episodes, **options):
    folder.mkdir(exist_ok=True)
    return fit_tokenizer(folder, episodes, ActionTrainOptions(**options), 1)


GOOD = [
    ("a.npy", npy(EPISODES)),
    ("a.NPY", npy(np.asfortranarray(EPISODES).astype(">f4"))),
    ("a.npz", lambda file: np.savez(file, *EPISODES)),
    ("a.npz", lambda file: np.savez_compressed(file, actions=EPISODES, notes=np.array([{}]))),
    ("a.npz", lambda file: np.savez(file, action=ROWS[MIXED], episode_index=np.take(INDEXES, MIXED))),
    ("a.parquet", parquet(episode_index=INDEXES, action=ROWS.tolist(), task=["pour"] * 8)),
    ("a.parquet", parquet(Episode=list("abbaabab"), Action=pa.array(list(ROWS[MIXED]), pa.list_(pa.float64(), 3)))),
    ("a.pq", parquet(episode_index=INDEXES, action=pa.array(ROWS.tolist(), pa.large_list(pa.float32())))),
    ("a.pq", parquet(episode_index=pa.array(list("aaaabbbb")).dictionary_encode(), action=ROWS.tolist())),
]


@pytest.mark.parametrize(("name", "writer"), GOOD)
def test_every_layout_gives_the_same_episodes(name, writer, tmp_path):
    assert [episode.steps.tolist() for episode in read(write(tmp_path, name, writer))] == EPISODES.tolist()


def test_one_dimension_and_named_columns(tmp_path):
    write(tmp_path, "a.parquet", parquet(run=[1, 1], grip=[3, 4]))
    write(tmp_path, "b.npy", npy([3, 4]))
    assert [e.steps.tolist() for e in read(tmp_path, action_column="grip", episode_column="run")] == [[[3], [4]]] * 2


def claims(shape):
    return lambda file: np.lib.format.write_array_header_1_0(
        file, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )


def zipped(writer):
    def write_archive(file):
        with zipfile.ZipFile(file, "w") as archive, archive.open("a.npy", "w") as member:
            writer(member)

    return write_archive


@pytest.mark.parametrize(
    ("name", "writer", "message"),
    [
        ("a.npy", npy(np.where(EPISODES == 19, np.nan, EPISODES)), "episode 1, step 2, dimension 1: the value is NaN"),
        ("a.npy", npy([[0.0], [-np.inf]]), "episode 0, step 1, dimension 0: the value is -inf"),
        ("a.npy", npy([[[0], [1]], [[2], [256]]]), "episode 1, step 1, dimension 0: the cell 256 is out of range"),
        ("a.npy", npy(np.array([[1], [1, 2]], object)), "pickled objects"),
        ("a.npy", npy([["up"]]), "integers or floats"),
        ("a.npy", npy(np.zeros((1, 1, 1, 1))), "its shape"),
        ("a.npy", npy(np.zeros((0, 3))), "its shape"),
        ("a.npy", claims((10**6, 10**6)), "the limit is"),
        ("a.npy", claims((10**12, 0, 1)), "the limit is"),
        ("a.npy", claims((10**8,)), "cut short"),
        ("a.npz", zipped(claims((10**6, 10**6))), "the limit is"),
        ("a.npz", lambda file: np.savez(file, a=np.ones((2, 3)), b=np.ones((2, 2))), "episode b, step 0: 2 values"),
        ("a.npz", lambda file: np.savez(file, a=np.ones((2, 3)), b=np.ones((2, 3), int)), "either integer cells"),
        ("a.npz", lambda file: np.savez(file, action=ROWS, episode=[1]), "one entry for each row"),
        ("a.npz", lambda file: file.write(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        ("a.parquet", parquet(episode=[3, 4, 4], action=[[1, 2], [1, 2], [1]]), "episode 4, step 1: 1 values, where 2"),
        ("a.parquet", parquet(episode=[3, 4, 4], action=[[1, 2], None, [1, 2]]), "episode 4, step 0: 0 values"),
        (
            "a.parquet",
            parquet(episode=[3, 4, 4], action=[[1, 2], [1, 2], [None, 2]]),
            "episode 4, step 1: a value is null",
        ),
        (
            "a.parquet",
            parquet(episode=[3, 3], action=[[1.0], [np.nan]]),
            "episode 3, step 1, dimension 0: the value is NaN",
        ),
        ("a.parquet", parquet(episode=[3, None], action=[[1], [1]]), "row 2"),
        ("a.parquet", parquet(episode=[3], action=["left"]), "list of numbers"),
        ("a.parquet", parquet(episode=[3], action=[[[1]]]), "list of numbers"),
        ("a.parquet", parquet(episode=[3], act=[[1]]), r"found episode, act\). Name it with --action-column"),
        ("a.txt", npy(EPISODES), r"\.npy, \.npz, \.parquet"),
    ],
)
def test_bad_input_is_named(name, writer, message, tmp_path):
    with pytest.raises(InputError, match=message) as refusal:
        fit(tmp_path / "out", read(write(tmp_path, name, writer)))
    assert name in str(refusal.value)


@pytest.mark.parametrize(("name", "writer"), [GOOD[0], GOOD[3], GOOD[5]])
def test_a_damaged_file_is_read_or_refused_but_never_a_crash(name, writer, tmp_path):
    writer(buffer := io.BytesIO())
    whole, rng, refused = buffer.getvalue(), np.random.default_rng(0), 0
    for at in rng.integers(len(whole), size=150):
        (tmp_path / name).write_bytes(whole[:at])
        with pytest.raises(InputError, match=name):
            read(tmp_path / name)
        (tmp_path / name).write_bytes(whole[:at] + rng.bytes(1) + whole[at + 1 :])
        try:
            read(tmp_path / name)
        except InputError:
            refused += 1
    assert refused


def test_uniform_bins_are_off_by_half_a_bin_at_most():
    actions = np.random.default_rng(0).normal(size=(500, 3)) * [1, 100, 0]
    binning = Binning.fit(actions, [4, 16, 8], "uniform")
    errors = np.abs(binning.actions(binning.cells(actions)) - actions).max(axis=0)
    assert errors == pytest.approx(np.ptp(actions, axis=0) / [8, 32, 16])
    assert binning.cells(np.array([[-99, 1e9, 0]])).tolist() == [[0, 15, 7]]


def test_quantile_bins_are_equally_full_and_keep_a_gripper_exact():
    rng = np.random.default_rng(0)
    actions = np.stack([rng.exponential(size=800), rng.integers(2, size=800)], axis=1)
    binning = Binning.fit(actions, [8, 8], "quantile")
    cells = binning.cells(actions)
    assert np.bincount(cells[:, 0]).tolist() == [100] * 8
    assert binning.actions(cells)[:, 1].tolist() == actions[:, 1].tolist()
    assert binning.cells(binning.actions(cells)).tolist() == cells.tolist()


def test_the_files_ignore_the_order_of_episodes_and_the_backend(tmp_path):
    episodes = read(write(tmp_path, "a.npy", npy(np.random.default_rng(0).normal(size=(9, 40, 3)))))
    fit(tmp_path / "one", episodes, bins="4,4,2", binning="quantile")
    fit(tmp_path / "other", episodes[::-1], bins="4,4,2", binning="quantile", backend="python")
    assert hash_folder(tmp_path / "one") == hash_folder(tmp_path / "other")


@pytest.mark.parametrize(("options", "message"), [({"bins": "4,4"}, "Give 1 or 3"), ({"vocab_size": 767}, "768 ids")])
def test_settings_that_do_not_fit_the_episodes(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        fit(tmp_path / "out", read(write(tmp_path, *GOOD[0])), **options)


def test_a_tokenizer_refuses_the_other_kind_of_value_and_damaged_edges(tmp_path):
    fit(tmp_path / "out", read(write(tmp_path, *GOOD[0])))
    with pytest.raises(InputError, match="for float actions"):
        ActionTokenizer.load(tmp_path / "out").encode([[1, 2, 3]])
    path = tmp_path / "out/binning.json"
    path.write_text(path.read_text().replace("21.0", "-21.0"))
    with pytest.raises(InputError, match="rising edges"):
        ActionTokenizer.load(tmp_path / "out")


@pytest.mark.parametrize(("limit", "value"), [("MAX_VALUES", 23), ("MAX_EPISODES", 1)])
@pytest.mark.parametrize(("name", "writer"), [GOOD[0], GOOD[2], GOOD[5]])
def test_a_file_past_a_limit_is_refused(limit, value, name, writer, tmp_path, monkeypatch):
    monkeypatch.setattr(f"tokenmill.actions.episodes.{limit}", value)
    with pytest.raises(InputError, match="Split it into several files"):
        read(write(tmp_path, name, writer))
