"""A damaged file gets an error that says how, and a failed save damages nothing."""

import contextlib
import copy
import errno
import os
import pickle
import signal
import warnings
from pathlib import Path

import forgery
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_equal

import nearkin
from nearkin import AutoKNNRegressor, KNeighborsClassifier, KNeighborsRegressor
from nearkin.storage import container
from nearkin.storage.container import ModelFileError

RNG = np.random.default_rng(0)
X, Y = RNG.random((40, 9)), RNG.integers(3, size=40)
MODELS = {
    "scan": lambda: KNeighborsClassifier().fit(X, Y.astype(str), sample_weight=Y + 1),
    "tree": lambda: KNeighborsRegressor(algorithm="kd_tree").fit(X, Y).remove([3, 5]),
    "sparse": lambda: KNeighborsClassifier().fit(scipy.sparse.csr_array(X * (X > 0.5)), Y),
    "repeats": lambda: KNeighborsClassifier().fit(np.tile(X[:4], (160, 1)), np.tile(Y, 16)),
}
WITH_MISSING = np.where(X < 0.9, X, np.nan)
ELABORATE = {
    "ivf": lambda: KNeighborsClassifier(algorithm="ivf").fit(X, Y),
    "graph": lambda: KNeighborsClassifier(algorithm="graph").fit(X, Y),
    "lsh": lambda: KNeighborsClassifier(algorithm="lsh").fit(X, Y),
    "automatic": lambda: AutoKNNRegressor(time_budget=1e-9).fit(WITH_MISSING, X.sum(axis=1)),
}


@pytest.fixture
def data(path):
    nearkin.save(MODELS["scan"](), path)
    return path.read_bytes()


@pytest.fixture
def opened(tmp_path):
    """A function that loads a model from the bytes of its file."""

    def load(data, mmap=False):
        (tmp_path / "odd").write_bytes(data)
        try:
            return nearkin.load(tmp_path / "odd", mmap)
        finally:
            (tmp_path / "odd").unlink()  # Writing over it would pull it from under a mapped model.

    return load


def corrupt(data, rng):
    at, size = rng.integers(rng.choice([40, 2000, len(data)])), rng.integers(1, 70)
    return [
        data[:at] + bytes([data[at] ^ 1 << rng.integers(8)]) + data[at + 1 :],
        data[:at] + rng.bytes(size) + data[at + size :],
        data[:at] + bytes(size) + data[at + size :],
        data[:at] + rng.bytes(size) + data[at:],
        data[:at] + data[at + size :],
        data[:at],
        data + rng.bytes(size),
    ][rng.integers(7)]


@pytest.mark.parametrize("name", MODELS)
def test_every_corruption_is_noticed(name, path, opened):
    nearkin.save(MODELS[name](), path)
    data, rng = path.read_bytes(), np.random.default_rng(1)
    for trial in range(1500):
        if (damaged := corrupt(data, rng)) != data:
            with pytest.raises(ModelFileError, match=r"truncated|altered|not a nearkin|newer"):
                opened(damaged, mmap=trial % 2)


ODD_VALUES = [None, True, -1, 0, 1, 2, 7, 2**31, 2**70, 0.5, "", "auto", [], {}, {"float": ["nan"]}]


def forge(header, arrays, rng, version=forgery.FORMAT):
    """Change one thing in a file, as a faulty writer might, so that no checksum can tell."""
    header, arrays = copy.deepcopy(header), list(arrays)
    slots = list(forgery.slots(header["model"]["fitted"]))
    (node, key), (other, other_key) = (slots[at] for at in rng.integers(len(slots), size=2))
    number = rng.integers(len(arrays))
    array = arrays[number] = arrays[number].copy()
    match rng.integers(7):
        case 0:
            node[key] = ODD_VALUES[rng.integers(len(ODD_VALUES))]
        case 1:
            node[key] = copy.deepcopy(other[other_key])
        case 2:
            del node[key]
        case 3:
            arrays[number] = array[: rng.integers(len(array))]
        case 4:
            arrays[number] = [array.T, array[..., :-1], array.view(np.uint8)][rng.integers(3)]
        case _:
            extreme = np.array(rng.choice([-1, -(2**30), 2**30, len(X), 2**62]))
            array.flat[rng.integers(array.size)] = extreme.astype(array.dtype)
    return forgery.put_together(header, arrays, version)


@pytest.mark.parametrize(
    ("name", "rebuilt"),
    [*((name, False) for name in MODELS | ELABORATE), *((name, True) for name in MODELS)],
)
def test_no_file_with_right_checksums_can_crash_a_query(name, rebuilt, path, opened):
    nearkin.save((MODELS | ELABORATE)[name](), path)
    parts, rng, refused = forgery.take_apart(path.read_bytes()), np.random.default_rng(2), 0
    if rebuilt:
        for index in forgery.indexes(parts[0]):
            del index["cache"]
    for _ in range(400):
        with warnings.catch_warnings(action="ignore"):
            try:
                model = opened(forge(*parts, rng))
            except ModelFileError:
                refused += 1
                continue
            with contextlib.suppress(ValueError):
                assert len(model.predict(X[:7])) == 7
                assert np.isin(model.kneighbors(X[:7])[1], model.row_numbers_).all()
    assert 0 < refused < 400


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_file_that_cannot_be_migrated_is_refused(version, opened):
    data = Path(__file__).with_name(f"format{version}").joinpath("updated.nearkin").read_bytes()
    parts, rng, refused = forgery.take_apart(data), np.random.default_rng(3), 0
    for _ in range(100):
        try:
            with warnings.catch_warnings(action="ignore"):
                opened(forge(*parts, rng, version))
        except ModelFileError:
            refused += 1
    assert 0 < refused < 100


@pytest.mark.parametrize("name", ["tree", "automatic"])
def test_a_quantizer_that_hides_every_row_gets_an_error(name, path, opened):
    # A search for every row prunes nothing, so the ensemble gets more rows than it asks for.
    many = np.random.default_rng(0).random((300, X.shape[1]))
    automatic = AutoKNNRegressor(time_budget=1e-9)
    nearkin.save(MODELS[name]() if name in MODELS else automatic.fit(many, many.sum(axis=1)), path)
    header, arrays = forgery.take_apart(path.read_bytes())
    for node, key in forgery.slots(header):
        if key == "blur":
            node[key] = -1e300

    with pytest.raises(ValueError, match="index is damaged"), np.errstate(all="ignore"):
        opened(forgery.put_together(header, arrays)).predict(np.tile(X, (200, 1)))


@pytest.mark.parametrize("mmap", [False, True])
def test_the_error_says_what_is_wrong(data, opened, mmap):
    for damaged, complaint in [
        (b"", "is truncated: it has only 0 bytes"),
        (data[:100], "is truncated: it has 100 of its"),
        (data[:-1], "is truncated"),
        (data.replace(b"uniform", b"unicorn"), "was altered .* header does not match"),
        (data.replace(X[9].tobytes(), X[8].tobytes()), "was altered .* array .* does not match"),
        (data + b"\n", "was altered"),
        (b"a,b\n1,2\n", "is not a nearkin model file"),
        (pickle.dumps(MODELS["scan"]()), "never a pickle"),
        (forgery.put_together(*forgery.take_apart(data), version=99), "format 99, .* Upgrade"),
        (forgery.put_together(*forgery.take_apart(data), version=0), "there is no format 0"),
    ]:
        with pytest.raises(ModelFileError, match=f"odd' .*{complaint}"):
            opened(damaged, mmap)


@pytest.mark.parametrize(
    "lie", [{"shape": [2**40]}, {"shape": [2**60, 0]}, {"shape": [-1]}, {"dtype": "|O"}]
)
def test_an_array_cannot_claim_what_the_file_lacks(lie, data, opened):
    with pytest.raises(ModelFileError, match="an array has the"):
        opened(forgery.put_together(*forgery.take_apart(data), **lie))


@pytest.mark.parametrize(
    "change",
    [
        {"name": "save"},
        {"name": "os.system"},
        {"name": "ModelFileError"},
        {"name": "VALID_METRICS"},
        {"params": {"future": 1}},
        {"fitted": {"record": ["Function", {}]}},
        {"fitted": {"record": ["Fitted", {"future": 1}]}},
        {"fitted": {"eval": ["1"]}},
    ],
)
def test_a_file_can_name_only_what_is_listed(change, data, opened):
    header, arrays = forgery.take_apart(data)
    header["model"] |= change

    with pytest.raises(ModelFileError, match=r"saved by a newer nearkin .* called"):
        opened(forgery.put_together(header, arrays))


@pytest.mark.parametrize(
    ("record", "field", "value"),
    [
        ("Fitted", "names", "abc"),
        ("Fitted", "index", None),
        ("Recipe", "k", True),
        ("Recipe", "k", 2**70),
        ("Labels", "codes", [0, 1]),
    ],
)
def test_a_field_of_the_wrong_type_is_refused(record, field, value, data, opened):
    header, arrays = forgery.take_apart(data)
    next(each for each in forgery.records(header) if each[0] == record)[1][field] = value

    with pytest.raises(ModelFileError, match=f"altered .* is a {type(value).__name__}, not"):
        opened(forgery.put_together(header, arrays))


def test_a_tree_without_rows_is_refused(path, opened):
    nearkin.save(nearkin.KDTree(X), path)
    header, arrays = forgery.take_apart(path.read_bytes())
    header["model"]["fitted"]["model"]["fitted"] = None

    with pytest.raises(ModelFileError, match="a tree has no rows"):
        opened(forgery.put_together(header, arrays))


def test_a_parameter_that_a_file_lacks_takes_its_default(data, opened):
    header, arrays = forgery.take_apart(data)
    del header["model"]["params"]["ties"]

    assert opened(forgery.put_together(header, arrays)).ties == "first"


@pytest.mark.parametrize(
    "change", ["layout", "quantizer's layout", "no layout", "name", "more fields", "fewer fields"]
)
def test_an_index_in_another_layout_is_rebuilt(change, data, opened):
    header, arrays = forgery.take_apart(data)
    (index,) = forgery.indexes(header)
    cache = index["cache"]["record"]
    arrays[cache[1]["panels"]["array"]][:] = 0  # The answers would be wrong if it were used.
    if change == "layout":
        cache[2] += 1
    elif change == "quantizer's layout":
        cache[1]["coding"]["record"][2] += 1
    elif change == "no layout":
        del cache[2]
    elif change == "name":
        cache[0] = "Future"
    elif change == "more fields":
        cache[1]["future"] = 1
    else:
        del cache[1]["coding"]["record"][1]["blur"]  # Its default must not stand in for it.

    assert_equal(
        opened(forgery.put_together(header, arrays)).kneighbors(X), opened(data).kneighbors(X)
    )


def test_a_full_disk_leaves_the_previous_file(data, path):
    resource = pytest.importorskip("resource")
    model, limits = MODELS["scan"](), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=path.name) as caught:
            nearkin.save(model, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert caught.value.errno == errno.EFBIG
    assert [each.read_bytes() for each in path.parent.iterdir()] == [data]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kill_leaves_the_previous_file(data, path):
    def die_half_way(file, *_):
        file.write(b"half a model")
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)

    model = MODELS["tree"]()
    if not (child := os.fork()):
        try:
            container.write = die_half_way
            nearkin.save(model, path)
        finally:
            os._exit(1)

    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert path.read_bytes() == data


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_saving_keeps_a_link_and_private_permissions(data, path):
    link = path.with_name("latest")
    link.symlink_to(path)
    path.chmod(0o600)

    nearkin.save(MODELS["tree"](), link)

    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert isinstance(nearkin.load(path), KNeighborsRegressor)


def test_a_path_that_cannot_be_a_file_is_named(tmp_path):
    with pytest.raises(ValueError, match="is a folder"):
        nearkin.save(MODELS["scan"](), tmp_path)
    with pytest.raises(FileNotFoundError, match=r"absent.model'"):
        nearkin.save(MODELS["scan"](), tmp_path / "absent" / "model")
