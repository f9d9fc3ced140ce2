import gzip
import struct

import h5py
import numpy as np
import pytest

from mpigc.data import PADDING, Description
from mpigc.data.readers import arrays, unpacked
from mpigc.errors import InputError

ALL = slice(None)
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(1e6, 2, (300, 2, 3))
Y = RANDOM.integers(5, 8, 300)


def save(name, storage=None, **named):
    if name.endswith(".npz"):
        np.savez(name, **named)
        return name
    with h5py.File(name, "w") as file:
        for key, array in named.items():
            file.create_dataset(key, data=array, **(storage or {}) if key == "x" else {})
    return name


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def conllu(*sentences):
    blocks = [
        "".join(
            f"{n}\t{word}\t_\t{tag}\t_\t_\t0\t_\t_\t_\n"
            for n, (word, tag) in enumerate((pair.split("/") for pair in sentence.split()), 1)
        )
        for sentence in sentences
    ]
    return "# text\n" + "\n".join(blocks)


def test_libsvm_stays_sparse_and_widens_the_narrower_file(load, write):
    train = write("a9z.gz", gzip.compress(b"# note\n+1 1:0.5 4:2\n\n-1 2:-1 # note\n+1\n"))
    dataset = load(train, test=write("a9z.t", "\ufeff-1 2:3\r\n"))
    features, targets = dataset.train.subset(np.array([1, 0, 2])).batch(ALL)
    assert features.format == "csr"
    assert features.toarray().tolist() == [[0, -1, 0, 0], [0.5, 0, 0, 2], [0, 0, 0, 0]]
    assert (targets.tolist(), dataset.description.classes) == ([0, 1, 1], ["-1", "1"])
    assert dataset.test.batch(ALL)[0].toarray().tolist() == [[0, 3, 0, 0]]
    assert load(train, test=write("wide.t", "1 6:1\n")).train.batch(ALL)[0].shape == (3, 6)


def test_libsvm_files_share_their_first_index(load, write):
    dataset = load(write("train", "1 0:1 2:1\n2 1:1\n"), test=write("test", "1 1:5\n"))
    assert dataset.test.batch(ALL)[0].toarray().tolist() == [[0, 5, 0]]
    kept = Description.from_arrays(dataset.description.to_arrays())
    assert kept.prepare("test").toarray().tolist() == [[0, 5, 0]]
    with pytest.raises(InputError, match="outside 0 to 2"):
        kept.prepare(write("new", "1 3:1\n"))


@pytest.mark.parametrize(
    "line", ["1 2:x", "1 3:1 2:1", "yes 1:1", "1 2:nan", "nan 1:1", "1 2000000000:1", "1 1:0,5"]
)
def test_libsvm_refusals_name_the_line(load, write, line):
    with pytest.raises(InputError, match="line 5"):
        load(write("data.txt", f"1 1:1\n\n# note\n-1 2:1\n{line}\n1 1:1\n"))


def test_sparse_features_are_scaled_but_not_centred(load, write):
    path = write("s.svm", "1 1:2 2:5\n0 2:5 4:1\n1 1:-7 2:5\n")
    plain = load(path).train.batch(ALL)[0].toarray()
    scaled = load(path, standardize=True).train.batch(ALL)[0]
    spread = np.where(plain.std(axis=0) > 0, plain.std(axis=0), 1)
    assert scaled.nnz == 6
    np.testing.assert_allclose(scaled.toarray(), plain / spread)


@pytest.mark.parametrize(
    ("name", "storage"),
    [
        ("d.npz", None),
        ("d.h5", None),
        ("d.h5", {"chunks": (7, 1, 3)}),
        ("d.h5", {"chunks": (1, 2, 3), "compression": "gzip"}),
    ],
)
def test_arrays_keep_their_shape_and_the_order_asked_for(load, monkeypatch, name, storage):
    monkeypatch.setattr(arrays, "SLAB_BYTES", 2000)
    monkeypatch.setattr(arrays, "SEEK_BYTES", 200)
    dataset = load(save(name, storage, x=X, y=Y))
    assert dataset.description.classes == ["5", "6", "7"]
    for count in (0, 1, 20, 900):
        rows = np.random.default_rng(count).integers(300, size=count)
        held = dataset.train.subset(rows)
        assert np.array_equal(held.features, X[rows])
        assert np.array_equal(held.targets, Y[rows] - 5)
    assert np.array_equal(dataset.description.prepare(name), X)


@pytest.mark.parametrize("name", ["d.npz", "d.h5"])
def test_standardisation_uses_only_the_training_rows(load, name):
    x = X.copy()
    x[:, 0, 0] = 0.1
    dataset = load(save(name, x=x, y=Y), dtype=np.float32, standardize=True, test_fraction=0.2)
    train = x[dataset.train.rows]
    spread = train.std(axis=0)
    spread[0, 0] = 1
    expected = (x[dataset.test.rows] - train.mean(axis=0)) / spread
    features = dataset.test.batch(ALL)[0]
    assert features.dtype == np.float32
    np.testing.assert_allclose(features, expected, atol=1e-6)


@pytest.mark.parametrize("name", ["d.npz", "d.h5"])
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e300])
def test_non_finite_features_are_refused_by_whoever_reads_them(load, name, value):
    x = X.copy()
    x[41, 1, 2] = value
    dataset = load(save(name, x=x, y=Y), dtype=np.float32)
    assert len(dataset.train.subset(np.arange(41))) == 41
    with pytest.raises(InputError, match=r"row 41 \(counting from 0\): feature\[1, 2\] is"):
        dataset.train.subset(np.array([50, 41]))
    with pytest.raises(InputError, match="row 41"):
        dataset.check()


def test_hdf5_names_words_and_wide_targets(load):
    words = np.array(["é", "b"], dtype=h5py.string_dtype())[Y % 2]
    path = save("d.hdf5", **{"set/Images": X, "set/kind": words, "next": X[:, 0], "y": Y[1:]})
    dataset = load(path, features="/set/images", target="set/kind")
    assert dataset.description.classes == ["b", "é"]
    assert np.array_equal(dataset.train.batch(ALL)[1], 1 - Y % 2)
    regression = load(path, False, features="set/Images", target="next")
    assert np.array_equal(regression.train.batch(np.array([9, 2]))[1], X[[9, 2], 0])
    with pytest.raises(InputError, match=r"data\.features: .* has no array 'x'"):
        load(path)
    with pytest.raises(InputError, match="300 rows of features but 299 targets"):
        load(path, features="next")


def test_an_hdf5_file_may_be_open_elsewhere_and_hold_tokens(load):
    tokens = np.int16([[3, 1], [2, 0]])
    with h5py.File(save("d.h5", x=tokens, y=[[0, 1], [1, PADDING]])):
        features, targets = load("d.h5", tokens=True).train.batch(ALL)
    assert (features.tolist(), targets.tolist()) == (tokens.tolist(), [[0, 1], [1, PADDING]])


def test_one_hot_labels_and_keras_names(load):
    one_hot = np.eye(3)[Y - 5]
    dataset = load(save("d.npz", x_train=X, y_train=one_hot, x_test=X[:5], y_test=one_hot[:5]))
    assert np.array_equal(dataset.train.batch(ALL)[1], Y - 5)
    assert np.array_equal(dataset.test.batch(ALL)[1], Y[:5] - 5)


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_npz_is_never_unpickled(load, tmp_path):
    with pytest.raises(InputError, match="never unpickled"):
        load(save("d.npz", x=np.array([Trap()]), y=[1]))
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("d.npz", "not a whole .npz"),
        ("d.h5", "cannot be read as HDF5"),
        ("d.bin", "not a whole CIFAR-10 batch"),
        ("train-images-idx3-ubyte", "labels beside it|not an IDX"),
        ("d.xlsx", "Save it as CSV"),
        ("d.pkl", "not read"),
    ],
)
def test_damaged_and_foreign_files(load, write, name, message):
    with pytest.raises(InputError, match=message):
        load(write(name, "something else"))


def test_idx_folder_is_unpacked_once(load, write, monkeypatch, tmp_path):
    monkeypatch.setattr(unpacked, "SMALL_BYTES", 100)
    images = RANDOM.integers(256, size=(6, 5, 4), dtype=np.uint8)
    labels = np.uint8([3, 1, 3, 1, 1, 3])
    write("set/train-images-idx3-ubyte.gz", gzip.compress(idx(images)))
    write("set/train-labels-idx1-ubyte", idx(labels))
    write("set/t10k-images.idx3-ubyte", idx(images[:2]))
    write("set/t10k-labels.idx1-ubyte", idx(labels[:2]))
    for _ in range(2):
        dataset = load("set")
        features, targets = dataset.train.batch(ALL)
        assert np.array_equal(features, images[:, None] / 255)
        assert (targets.tolist(), len(dataset.test)) == ([1, 0, 1, 0, 0, 1], 2)
    assert len([path for path in tmp_path.glob("cache/*/unpacked/*") if not path.suffix]) == 1
    assert np.array_equal(dataset.description.prepare(images.reshape(6, 20)), features)
    monkeypatch.setenv("XDG_CACHE_HOME", write("not-a-folder", ""))
    assert load("set").fingerprint == dataset.fingerprint
    write("set/t10k-images.idx3-ubyte", idx(images)[:-1])
    with pytest.raises(InputError, match="135 bytes, but its header promises 136"):
        load("set")


def test_cifar_layout_and_standardisation_by_channel(load, write):
    records = RANDOM.integers(256, size=(6, 3073), dtype=np.uint8)
    records[:, 0] = [9, 0, 4, 4, 1, 2]
    for name, part in zip(
        ["data_batch_1", "data_batch_2", "test_batch"], np.split(records, 3), strict=True
    ):
        write(f"set/{name}.bin", part.tobytes())
    write("set/batches.meta.txt", "\n".join("abcdefghij") + "\n\n")
    dataset = load("set", standardize=True)
    images = records[:, 1:].reshape(6, 3, 32, 32)
    mean, spread = (f(images[:4], axis=(0, 2, 3), keepdims=True) for f in (np.mean, np.std))
    features, targets = dataset.test.batch(ALL)
    np.testing.assert_allclose(features, (images[4:] - mean) / spread)
    assert (targets.tolist(), dataset.description.classes) == ([1, 2], list("abcdefghij"))


def test_conllu(load, write):
    train = conllu("The/DET cat/NOUN sat/VERB", "the/DET cat/NOUN", "the/DET")
    extras = "1-2\tThecat\t_\t_\n1\tThe\t_\tDET\n1.1\tgone\t_\tX\n"
    write("ud/x-train.conllu", train.replace("1\tThe\t_\tDET\t_\t_\t0\t_\t_\t_\n", extras))
    write("ud/x-test.conllu", conllu("Cat/NOUN ran/VERB"))
    dataset = load("ud")
    description = Description.from_arrays(dataset.description.to_arrays())
    assert description.vocabulary == ["<pad>", "<unk>", "the", "cat"]
    assert description.classes == ["DET", "NOUN", "VERB"]
    features, targets = dataset.train.batch(ALL)
    assert features.tolist() == [[2, 3, 1], [2, 3, 0], [2, 0, 0]]
    assert targets.tolist() == [[0, 1, 2], [0, 1, PADDING], [0, PADDING, PADDING]]
    assert [part.tolist() for part in dataset.test.batch(ALL)] == [[[3, 1]], [[1, 2]]]
    assert description.prepare(["THE dog", ["cat"]]).tolist() == [[2, 1], [3, 0]]
    assert description.prepare("ud/x-test.conllu").tolist() == [[3, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (conllu("a/DET b/_"), "line 3: 'b' has no tag"),
        (conllu("a/DET") + "2\tb\n", "line 3: expected"),
        (conllu("a/DET") + "3\tb\t_\tX\n", "line 3: .* must count"),
    ],
)
def test_conllu_refusals(load, write, text, message):
    with pytest.raises(InputError, match=message):
        load(write("x.conllu", text))
